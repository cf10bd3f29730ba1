"""Resolve a model's name to its files: a directory, the Hub or S3."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from distractor.errors import BadInputError
from distractor.hashing import hash_content
from distractor.models.checkpoint import Checkpoint, ModelSource, find_model, select_model_files
from distractor.storage.cache import get_or_create_cached
from distractor.storage.locations import S3_SCHEME


def locate_model(name: str, with_weights: bool = True) -> ModelSource:
    """Resolve a directory, a Hub name or an S3 prefix. The result can be pinned only if `with_weights` is True."""
    return find_model(name.rstrip("/"), _mirror_from_s3(name, with_weights) if name.startswith(S3_SCHEME) else None)


def resolve_model(name: str) -> Checkpoint:
    return locate_model(name).resolve_checkpoint()


@dataclass(frozen=True)
class _S3Checkpoint(Checkpoint):
    def fetch_directory(self) -> Path:
        return _mirror_from_s3(self.name, check=False)


def make_fetchable(checkpoint: Checkpoint) -> Checkpoint:
    """Return an equivalent checkpoint whose `fetch_directory` also supports S3."""
    return _S3Checkpoint(**vars(checkpoint)) if checkpoint.name.startswith(S3_SCHEME) else checkpoint


def _mirror_from_s3(location: str, with_weights: bool = True, check: bool = True) -> Path:
    from distractor.storage.s3 import S3Store  # boto3 is slow to import

    store = S3Store(location, check)
    versions = store.list_versions()
    if not versions:
        raise BadInputError(f"The S3 prefix {location} contains no objects.")

    def matches_pattern(name: str, pattern: str) -> bool:
        return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern) and ".." not in name

    model_files = select_model_files(
        lambda patterns: [name for name in versions if any(matches_pattern(name, p) for p in patterns)], with_weights
    )

    def download_files(directory: Path) -> None:
        for name in model_files:
            store.download(name, directory / name)

    return get_or_create_cached(
        f"{store.location} {with_weights}", hash_content({name: versions[name] for name in model_files}), download_files
    )
