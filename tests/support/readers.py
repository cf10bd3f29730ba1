"""Load and query readers through their public protocol."""

from distractor.errors import WorkFailedError
from distractor.readers.backend import ReaderReference
from distractor.readers.protocol import RequestGroup
from distractor.readers.registry import find_backend


def load_reader(name, options):
    backend = find_backend(reference := ReaderReference(str(name)))
    return backend.load_reader(backend.resolve_checkpoint(reference), options)


def evaluate_question(reader, question, requests):
    """Return one question's responses, or raise its error."""
    (result,) = reader.evaluate_requests([RequestGroup(question, requests)])
    if isinstance(result, WorkFailedError):
        raise result
    return result
