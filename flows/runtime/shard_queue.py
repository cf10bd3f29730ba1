"""The queue of a dispatch: which jobs to submit next, and the outcome of each."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from distributed import KilledWorker

from distractor.errors import MAX_CONSECUTIVE_FAILURES, DistractorError, NotAttemptedError, RunAbortedError
from distractor.runs.shards import ShardResult

# A Prefect task costs about 0.2 s, and an interrupted run loses the shards in flight.
_TARGET_SHARD_SECONDS = 30.0
_MIN_SHARD_SECONDS = 3.0  # a GPU idles while a shard's first batch is prepared and its last is written
_RETRY_SPLIT_COUNT = 32
_MAX_GROWTH_FACTOR = 4  # of a shard's size over the number of jobs that have been timed


@dataclass(frozen=True)
class JobFailure[Job]:
    job: Job
    error: Exception

    @property
    def has_killed_worker(self) -> bool:
        return isinstance(self.error, KilledWorker)

    @property
    def cause(self) -> str:
        if self.has_killed_worker:
            return "Its worker died each time, most likely out of memory."
        if str(self.error).startswith("Failed to reach API"):  # Prefect raises a plain RuntimeError for this
            return (
                f"{self.error} from a worker. Workers use the flow's PREFECT_API_URL: set it to a URL they can reach."
            )
        is_expected = isinstance(self.error, DistractorError)
        return str(self.error) if is_expected else f"{type(self.error).__name__}: {self.error}"


class ShardQueue[Job]:
    """A shard that raises is split and retried, down to single jobs, so that one failing job fails no other."""

    def __init__(self, jobs: Sequence[Job], shard_size: int | None, is_serial: bool) -> None:
        self._is_serial = is_serial
        self._shard_size = shard_size
        self._retried_shards: deque[list[Job]] = deque()
        self._consecutive_failures = 0
        self._is_aborted = False
        self.pending_jobs = deque(jobs)
        # Dask attributes a worker's crash to every task assigned to it, so these run last, and one at a time.
        self.isolated_shards: deque[list[Job]] = deque()
        self.failures: list[JobFailure[Job]] = []
        self.finished_count, self.seconds = 0, 0.0

    @property
    def has_jobs(self) -> bool:
        return bool(self.pending_jobs or self._retried_shards or self.isolated_shards)

    @property
    def is_failure_limit_reached(self) -> bool:
        return self._is_aborted or self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES

    def pop_shard(self, worker_count: int) -> list[Job]:
        if self._retried_shards:
            return self._retried_shards.popleft()
        size = self._shard_size or self._choose_shard_size(worker_count)
        return [self.pending_jobs.popleft() for _ in range(min(size, len(self.pending_jobs)))]

    def record_result(self, shard: list[Job], result: ShardResult) -> None:
        self.seconds += result.seconds
        for index, job in enumerate(shard):
            if (error := result.errors.get(index)) is None:
                self.finished_count += 1
                self._consecutive_failures = 0
            elif isinstance(error, NotAttemptedError):
                self.pending_jobs.append(job)
            else:
                self.record_error([job], error, is_isolated=False)

    def record_error(self, shard: list[Job], error: Exception, is_isolated: bool) -> None:
        if isinstance(error, RunAbortedError):
            self.failures.insert(0, JobFailure(shard[0], error))
            self._is_aborted = True
        elif isinstance(error, KilledWorker) and (len(shard) > 1 or not is_isolated):
            self.isolated_shards.extend(_split_shard(shard))
        elif len(shard) > 1:
            self._retried_shards.extend(_split_shard(shard))
        else:
            self.failures.append(JobFailure(shard[0], error))
        if not self.finished_count or self._is_serial:
            # The cause may be the model rather than the job, so sample jobs from the whole list before stopping.
            self.pending_jobs.rotate(random.randrange(len(self.pending_jobs) + 1))
            self._consecutive_failures += 1
            if self.is_failure_limit_reached and not self.failures:
                self.failures = [JobFailure(job, error) for job in shard]

    def _choose_shard_size(self, worker_count: int) -> int:
        jobs_per_second = self.finished_count / self.seconds if self.seconds else 0
        size = min(_TARGET_SHARD_SECONDS * jobs_per_second, _MAX_GROWTH_FACTOR * self.finished_count)
        if worker_count > 1 and not self._is_serial:
            # Shards shrink toward the end, so that parallel workers finish together.
            size = min(size, max(len(self.pending_jobs) / worker_count / 2, _MIN_SHARD_SECONDS * jobs_per_second))
        return max(1, round(size))


def _split_shard[Job](shard: list[Job]) -> list[list[Job]]:
    size = -(-len(shard) // _RETRY_SPLIT_COUNT)
    return [shard[start : start + size] for start in range(0, len(shard), size)]
