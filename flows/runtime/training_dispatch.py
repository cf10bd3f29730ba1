"""Dispatch one task per training job, and poll the store for their progress."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from prefect import Task

from distractor.errors import WorkFailedError
from distractor.flows.runtime.artifacts import ProgressArtifact
from distractor.flows.runtime.cluster import connect_cluster
from distractor.flows.runtime.progress import get_listener
from distractor.flows.runtime.shard_dispatch import dispatch_shards
from distractor.flows.runtime.shard_queue import JobFailure
from distractor.runs.shards import ShardResult
from distractor.settings import ClusterSettings
from distractor.storage.base import Store
from distractor.training.progress import has_pending_work, read_progress


def run_trainings[Job](
    cluster_settings: ClusterSettings,
    task: Task[..., ShardResult],
    parameters: Mapping[str, Any],
    stores: Mapping[Job, Store],
    total_steps: int,
) -> list[JobFailure[Job]]:
    """Run the unfinished jobs and return the failures. `stores` maps each job to its output directory."""
    artifact = ProgressArtifact()

    def poll_progress(*_: int) -> None:
        with suppress(WorkFailedError):  # workers continue training during a store outage
            step_count = sum(read_progress(store).step for store in stores.values())
            for listener in (get_listener(), artifact):
                listener.on_training_progress(step_count, total_steps)

    if not (jobs := [job for job, store in stores.items() if has_pending_work(store)]):
        return []
    failures: list[JobFailure[Job]] = []
    with connect_cluster(cluster_settings) as cluster:
        while jobs:
            saved_steps = {job: read_progress(stores[job]).saved_step for job in jobs}
            new_failures, _ = dispatch_shards(cluster, task, parameters, jobs, 1, poll_progress, on_idle=poll_progress)
            jobs = []
            for failure in new_failures:
                job = failure.job
                # Dask limits worker crashes over a task's lifetime. Long training on preemptible workers exceeds that.
                if failure.has_killed_worker and read_progress(stores[job]).saved_step > saved_steps[job]:
                    jobs.append(job)
                else:
                    failures.append(failure)
    return failures
