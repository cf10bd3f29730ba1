"""Base class of the backends that load a checkpoint on a worker."""

from abc import abstractmethod
from pathlib import Path

from distractor.models.checkpoint import Checkpoint
from distractor.readers.backend import ReaderBackend, ReaderReference
from distractor.readers.protocol import Reader, ReaderOptions


class LocalBackend(ReaderBackend):
    def resolve_checkpoint(self, reference: ReaderReference) -> Checkpoint:
        from distractor.models.tokenizers import find_tokenizer_directory

        find_tokenizer_directory(reference.source.directory, reference.source.name)  # fails before the weights download
        return reference.source.resolve_checkpoint()

    def load_reader(self, checkpoint: Checkpoint, options: ReaderOptions) -> Reader:
        directory = checkpoint.fetch_directory()
        reader = self.load_from_directory(directory, checkpoint.name, options)
        checkpoint.check_unchanged(directory)
        return reader

    @abstractmethod
    def load_from_directory(self, directory: Path, name: str, options: ReaderOptions) -> Reader: ...
