"""The task that trains on a Dask worker."""

import time

from prefect import task

from distractor.pipelines.fid_training.manifest import TrainingManifest
from distractor.runs.shards import ShardResult
from distractor.storage.locations import open_store


@task(name="train-seed", task_run_name="seed {jobs[0]}", persist_result=False)
def train_seeds(jobs: list[int], training: TrainingManifest) -> ShardResult:
    from distractor.pipelines.fid_training.trainer import train_seed  # only workers load torch

    start_time = time.perf_counter()
    for seed in jobs:
        train_seed(open_store(training.settings.out, check=False), training, seed)
    return ShardResult(time.perf_counter() - start_time)
