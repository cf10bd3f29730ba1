from unittest.mock import Mock

import pytest
from distributed import KilledWorker

from distractor.flows.runtime.shard_queue import ShardQueue
from distractor.runs.shards import ShardResult

SECONDS_PER_JOB = 0.03


def drain_queue(worker_count, failing_job=None, error=None):
    """Run 2,898 jobs, and return the queue and the size of each shard."""
    queue, sizes = ShardQueue(range(2898), None, is_serial=False), []
    while queue.has_jobs:
        shard = (regular := queue.pop_shard(worker_count)) or queue.isolated_shards.popleft()
        sizes.append(len(shard))
        if failing_job in shard:
            queue.record_error(shard, error, is_isolated=not regular)
        else:
            queue.record_result(shard, ShardResult(SECONDS_PER_JOB * len(shard)))
    return queue, sizes


def test_shards_of_fast_jobs_are_sized_by_time():
    assert drain_queue(worker_count=1)[1] == [1, 4, 20, 100, 500, 1000, 1000, 273]


def test_shards_shrink_toward_the_end_for_parallel_workers_but_stay_worth_a_task():
    sizes = drain_queue(worker_count=4)[1]
    assert max(sizes) > sizes[-2] == 3 / SECONDS_PER_JOB


@pytest.mark.parametrize("error", [ValueError("bad job"), KilledWorker("task", Mock(), 3)])
def test_failing_job_in_a_large_shard_is_isolated_in_few_tasks(error):
    queue, sizes = drain_queue(1, failing_job=1234, error=error)
    assert ([failure.job for failure in queue.failures], queue.finished_count) == ([1234], 2897)
    assert len(sizes) < 80
