"""A store in a local directory."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distractor.errors import BadInputError
from distractor.storage.base import Store

_TEMP_PREFIX = ".scratch"


def create_file(path: Path, content: bytes) -> bool:
    """Write `path` unless it exists. A failed write, as on a full disk, leaves no file."""
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise
    return True


class LocalStore(Store):
    def __init__(self, location: str) -> None:
        self._root = Path(location).expanduser().resolve()
        self.location = str(self._root)

    def fetch(self, key: str) -> Path:
        return (self._root / key).resolve(strict=True)

    def read(self, key: str) -> bytes:
        return self.fetch(key).read_bytes()

    def list_names(self, directory: str = "") -> list[str]:
        return sorted(path.name for path in (self._root / directory).glob("[!.]*"))

    @contextmanager
    def open_atomic_write(self, key: str) -> Iterator[Path]:
        # A top-level key needs no subdirectory, and an export must not leave one in the user's directory.
        name = f"{_TEMP_PREFIX}{'/' if '/' in key else '-'}{uuid.uuid4().hex}"
        temporary_path, destination = self._prepare_path(name), self._prepare_path(key)
        try:
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(destination)
        finally:
            temporary_path.unlink(missing_ok=True)

    def create(self, key: str, content: bytes) -> bool:
        return create_file(self._prepare_path(key), content)

    def get_age(self, key: str) -> float:
        return time.time() - self.fetch(key).stat().st_mtime

    def get_size(self, key: str) -> int:
        return self.fetch(key).stat().st_size

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def remove_temporary_files(self) -> None:
        shutil.rmtree(self._root / _TEMP_PREFIX, ignore_errors=True)
        for temporary_path in self._root.glob(f"{_TEMP_PREFIX}-*"):
            temporary_path.unlink(missing_ok=True)

    def _prepare_path(self, key: str) -> Path:
        path = self._root / key
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInputError(f"Cannot write to {path.parent}: {error.strerror}.") from error
        return path
