"""Host-side arrays that describe a ragged batch. Imports no torch.

The passages of all questions are concatenated without padding. To FiD a context is a vector with the number of copies
of each passage of its question.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distractor.readers.protocol import Context

Ints = NDArray[np.signedinteger[Any]]

_HASH_MULTIPLIER = 1_000_003


@dataclass(frozen=True)
class PassageLayout:
    token_offsets: Ints  # [passage + 1]
    passage_offsets: Ints  # [question + 1]


@dataclass(frozen=True)
class ContextTable:
    """The count vectors of many contexts, concatenated. The contexts of a question are adjacent."""

    counts: Ints
    offsets: Ints  # [context + 1], into `counts`
    questions: Ints  # [context]

    @classmethod
    def from_matrices(cls, questions: Sequence[int], matrices: Sequence[Ints]) -> "ContextTable":
        """Each of `matrices` has the counts [context, passage] of one of `questions`."""
        heights, widths = np.transpose([matrix.shape for matrix in matrices])
        offsets = compute_offsets(np.repeat(widths, heights))
        return cls(np.concatenate(matrices, axis=None), offsets, np.repeat(questions, heights))

    def split_rows(self, row_contexts: Ints) -> tuple[Ints, Ints]:
        """Return the question of each run of rows with the same question, and the runs' offsets."""
        row_questions = self.questions[row_contexts]
        offsets = np.flatnonzero(np.diff(row_questions, prepend=-1, append=-1))
        return row_questions[offsets[:-1]], offsets


def compute_offsets(lengths: Ints | Sequence[int]) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def split_ranges(offsets: Ints, size: int) -> tuple[Ints, Ints]:
    """Split each range between `offsets` into blocks of at most `size`. Return each block's range and start."""
    block_counts = -(-np.diff(offsets) // size)
    owners = np.repeat(np.arange(len(block_counts)), block_counts)
    return owners, offsets[owners] + size * (np.arange(len(owners)) - compute_offsets(block_counts)[owners])


def pack_items(sizes: Iterable[int], budget: int) -> Iterator[slice]:
    """Yield ranges of consecutive items whose `sizes` sum to at most `budget`. A larger item has its own range."""
    offsets, start = compute_offsets(list(sizes)), 0
    while start < len(offsets) - 1:
        end = max(start + 1, int(np.searchsorted(offsets, offsets[start] + budget, "right")) - 1)
        yield slice(start, end)
        start = end


def count_copies(contexts: Sequence[Context], columns: Ints) -> tuple[Ints, Ints]:
    """Return the distinct count vectors [vector, passage], and each context's vector. `columns` maps input to passage.

    The vectors are sorted so that neighbors read nearly the same passages, which attention then loads once for both.
    """
    width, lengths = int(columns.max()) + 1, list(map(len, contexts))
    cells = columns[np.fromiter(chain.from_iterable(contexts), np.int64, sum(lengths))]
    cells += np.repeat(np.arange(len(contexts)) * width, lengths)
    counts = np.bincount(cells, minlength=len(contexts) * width).reshape(-1, width)
    is_read = counts > 0
    hashes = counts @ np.cumprod(np.full(width, _HASH_MULTIPLIER))  # makes equal vectors adjacent
    order = np.lexsort([hashes, -is_read[:, ::-1].argmax(1), np.count_nonzero(is_read, axis=1)])
    ordered = counts.astype(np.int32)[order]
    is_first = np.append(True, (ordered[1:] != ordered[:-1]).any(1))
    return ordered[is_first], (is_first.cumsum() - 1)[order.argsort()]
