"""Run jobs on a Dask cluster in shards, with a bounded number in flight, and record each job's outcome."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any
from uuid import UUID

from distributed import KilledWorker
from prefect import Task, get_client
from prefect.states import Crashed

from distractor.errors import BadInputError
from distractor.flows.runtime.cluster import Cluster
from distractor.flows.runtime.shard_queue import JobFailure, ShardQueue
from distractor.runs.shards import ShardResult

_IN_FLIGHT_PER_WORKER = 2
_POLL_SECONDS = 2
_FETCH_TIMEOUT_SECONDS = 30


def dispatch_shards[Job](
    cluster: Cluster,
    task: Task[..., ShardResult],
    parameters: Mapping[str, Any],
    jobs: Sequence[Job],
    shard_size: int | None,
    on_progress: Callable[[int, int], None],
    is_serial: bool = False,
    on_idle: Callable[[], None] = lambda: None,
    on_warning: Callable[[str], None] = lambda _: None,
) -> tuple[list[JobFailure[Job]], float]:
    """Call `task(jobs=shard, **parameters)`, which stores its work. Return the failures and the shards' seconds.

    BadInputError concerns every job, and is raised. RunAbortedError, or MAX_CONSECUTIVE_FAILURES failures before any
    success, stops the dispatch. With `is_serial`, shards run one at a time to bound the load on a shared service, and
    that many consecutive failures stop it at any point.
    """
    queue = ShardQueue(jobs, shard_size, is_serial)
    in_flight: dict[str, tuple[Any, list[Job], bool]] = {}
    completed: SimpleQueue[Any] = SimpleQueue()

    def track_future(future: Any, shard: list[Job], is_isolated: bool) -> None:
        in_flight[future.wrapped_future.key] = future, shard, is_isolated
        future.wrapped_future.add_done_callback(completed.put)

    while (queue.has_jobs or in_flight) and not queue.is_failure_limit_reached:
        worker_count = cluster.count_workers()
        max_in_flight = min(worker_count, 1) if is_serial else _IN_FLIGHT_PER_WORKER * worker_count
        while len(in_flight) < max_in_flight and (shard := queue.pop_shard(worker_count)):
            track_future(cluster.submit(task, {"jobs": shard, **parameters}), shard, is_isolated=False)
        if worker_count and not in_flight:
            shard = queue.isolated_shards.popleft()
            track_future(cluster.submit(task, {"jobs": shard, **parameters}), shard, is_isolated=True)
        try:
            future, shard, is_isolated = in_flight.pop(
                completed.get(timeout=_POLL_SECONDS if worker_count else 0.2).key
            )
        except Empty:
            on_idle()
            continue
        try:
            result = future.result(timeout=_FETCH_TIMEOUT_SECONDS)  # raises if the task failed
        except BadInputError:
            raise
        except CancelledError:  # Dask cancels every future when its connection breaks, and then reconnects
            queue.pending_jobs.extendleft(reversed(shard))
        except Exception as error:
            if not future.wrapped_future.done():  # the result was lost with its worker, and Dask recomputes it
                track_future(future, shard, is_isolated)
                continue
            if isinstance(error, KilledWorker):
                _mark_crashed(future.task_run_id)
            queue.record_error(shard, error, is_isolated)
        else:
            queue.record_result(shard, result)
            for warning in result.warnings:
                on_warning(warning)
        on_progress(queue.finished_count, len(queue.failures))
    cluster.check_devices()
    return queue.failures, queue.seconds


def _mark_crashed(task_run_id: UUID) -> None:
    """Set the state to Crashed. Prefect is not notified of a killed worker, and would show the task as running."""
    with suppress(Exception), get_client(sync_client=True) as client:
        client.set_task_run_state(task_run_id, Crashed(message="Its worker died."), force=True)
