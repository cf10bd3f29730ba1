"""A local cache for files that are slow to download or to build."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

lazy from huggingface_hub import cached_assets_path

from distractor.hashing import hash_content


def get_cache_directory(location: str, version: str) -> Path:
    """Return the directory for this version of `location`, in the Hugging Face assets cache. It exists if complete."""
    return cached_assets_path("distractor", subfolder=hash_content(location)) / hash_content(version)


def get_or_create_cached(location: str, version: str, populate: Callable[[Path], object]) -> Path:
    """Return the cache directory, calling `populate` on a cache miss. Other versions are then removed."""
    directory = get_cache_directory(location, version)
    parent = directory.parent
    if not directory.exists():
        with tempfile.TemporaryDirectory(prefix=".", dir=parent) as temporary_directory:
            (staging := Path(temporary_directory, "partial")).mkdir()
            populate(staging)
            try:
                staging.rename(directory)
            except OSError:
                if not directory.exists():  # otherwise another worker created it first
                    raise
        for stale in set(parent.glob("[!.]*")) - {directory}:
            shutil.rmtree(stale, ignore_errors=True)
    return directory
