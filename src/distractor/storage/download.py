"""Download a data file over HTTP, and cache it until its ETag or Last-Modified header changes."""

import uuid
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from distractor.errors import BadInputError
from distractor.storage.cache import get_or_create_cached

ProgressCallback = Callable[[int, int | None], None]
"""Called with the downloaded byte count, and the total size if it is known."""


def download_file(url: str, on_bytes: ProgressCallback | None = None) -> Path:
    try:
        with urlopen(url, timeout=30) as response:
            total = response.length
            version = response.headers["ETag"] or response.headers["Last-Modified"] or uuid.uuid4().hex

            def write_body(directory: Path) -> None:
                with (directory / "file").open("wb") as file:
                    while chunk := response.read(1 << 20):
                        file.write(chunk)
                        if on_bytes:
                            on_bytes(file.tell(), total)
                    if total is not None and file.tell() != total:  # urllib treats a dropped connection as EOF
                        raise BadInputError(f"{url}: download interrupted at {file.tell():,} of {total:,} bytes.")

            return get_or_create_cached(url, f"{version} {total}", write_body) / "file"
    except HTTPError as error:
        raise BadInputError(f"{url}: the server returned {error.code} {error.reason}.") from None
    except (HTTPException, OSError, ValueError) as error:
        raise BadInputError(f"{url} cannot be downloaded: {getattr(error, 'reason', error)}.") from None
