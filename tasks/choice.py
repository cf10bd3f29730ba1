"""The multiple-choice tasks that Dask workers run. Imports are deferred, so that only workers load torch."""

import time

from prefect import task

from distractor.models.checkpoint import Checkpoint
from distractor.pipelines.choice.manifest import StudyManifest
from distractor.runs.shards import ShardResult
from distractor.settings.choice import PredictSettings
from distractor.storage.locations import open_store


@task(name="train-setting", task_run_name="setting {jobs[0]}", persist_result=False)
def train_settings(jobs: list[str], out: str, study: StudyManifest) -> ShardResult:
    from distractor.pipelines.choice.trainer import train_setting

    start_time, planned = time.perf_counter(), {setting.key: setting for setting in study.planned}
    for key in jobs:
        train_setting(open_store(out, check=False), planned[key], study.settings.device)
    return ShardResult(time.perf_counter() - start_time)


@task(name="predict-items", task_run_name="predict", persist_result=False)
def predict_parts(jobs: list[tuple[str, str]], out: str, model: Checkpoint, settings: PredictSettings) -> ShardResult:
    """Write predictions for each job, a pair of store keys: the staged items and the output part."""
    from distractor.pipelines.choice.prediction import predict_part

    start_time = time.perf_counter()
    for input_key, output_key in jobs:
        predict_part(open_store(out, check=False), input_key, output_key, model, settings.precision, settings.device)
    return ShardResult(time.perf_counter() - start_time)
