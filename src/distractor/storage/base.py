"""The interface of a key-addressed file store under one root, on disk or on S3. Writes are atomic."""

import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path


class Store(ABC):
    """Reading a missing key raises FileNotFoundError."""

    location: str

    def locate(self, key: str) -> str:
        return f"{self.location}/{key}"

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def fetch(self, key: str) -> Path:
        """Return a local path for reading a possibly large file. The path is valid for the lifetime of this store."""

    @abstractmethod
    def get_age(self, key: str) -> float:
        """Return the seconds since the key was written."""

    @abstractmethod
    def get_size(self, key: str) -> int:
        """Return the size in bytes."""

    def exists(self, key: str) -> bool:
        try:
            self.get_age(key)
        except FileNotFoundError, NotADirectoryError:
            return False
        return True

    @abstractmethod
    def list_names(self, directory: str = "") -> list[str]:
        """Return the sorted names of the direct children of `directory`, excluding hidden files."""

    @abstractmethod
    def open_atomic_write(self, key: str) -> AbstractContextManager[Path]:
        """Yield a temporary local path, which atomically replaces `key` if the block exits without an exception."""

    def write(self, key: str, content: bytes) -> None:
        with self.open_atomic_write(key) as temporary_path:
            temporary_path.write_bytes(content)

    def upload(self, key: str, source: Path) -> None:
        with self.open_atomic_write(key) as temporary_path:
            shutil.copyfile(source, temporary_path)

    def download(self, key: str, destination: Path) -> None:
        shutil.copyfile(self.fetch(key), destination)

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write unless `key` exists. Exactly one concurrent caller gets True; others may briefly read an empty file."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def remove_temporary_files(self) -> None:  # noqa: B027 - only some stores keep temporary files under their root
        """Remove the temporary files of killed writers."""
