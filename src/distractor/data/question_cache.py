"""Keep parsed and labelled questions in a temporary file, so that staging does not repeat the work of indexing."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import IO

from distractor.data.questions import DataFile, ReadStats
from distractor.data.records import Question

MAX_CACHE_BYTES = 1 << 29  # the temporary directory may be in memory


@dataclass(frozen=True, kw_only=True)
class _CachedDataFile(DataFile):
    """Caches a prefix of the questions. It ends at MAX_CACHE_BYTES, or where the disk is full."""

    file: IO[bytes]
    offsets: list[int] = field(default_factory=lambda: [0])  # question i is at offsets[i]:offsets[i + 1]

    def read_questions(self, stats: ReadStats | None = None) -> Iterator[Question]:
        cached_count = 0 if stats else len(self.offsets) - 1  # only parsing collects `stats`
        for index in range(cached_count):
            self.file.seek(self.offsets[index])
            yield pickle.loads(self.file.read(self.offsets[index + 1] - self.offsets[index]))
        for index, question in islice(enumerate(super().read_questions(stats)), cached_count, None):
            if index == len(self.offsets) - 1 and self.offsets[-1] < MAX_CACHE_BYTES:
                with suppress(OSError):
                    self.file.seek(self.offsets[-1])
                    if self.file.write(content := pickle.dumps(question)) == len(content):
                        self.offsets.append(self.file.tell())
            yield question


@contextmanager
def cache_questions(data: DataFile) -> Iterator[DataFile]:
    """Yield a copy of `data` whose later reads take the questions from a temporary file."""
    with tempfile.TemporaryFile(buffering=0) as file:
        yield _CachedDataFile(**vars(data), file=file)
