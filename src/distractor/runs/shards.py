"""The result that a worker returns for a shard of jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from distractor.errors import WorkFailedError


@dataclass(frozen=True)
class ShardResult:
    seconds: float  # excluding model loading
    errors: dict[int, WorkFailedError] = field(default_factory=dict)  # by job index; the other jobs are stored
    warnings: Sequence[str] = ()  # about how the worker computed, for the user
