"""Shards on real Dask workers, with a task that only logs its jobs and its worker's resources."""

from pathlib import Path
from unittest.mock import Mock

import dask
import pytest
from distributed import Client, KilledWorker, get_worker
from prefect import flow, get_client, task
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from distractor.errors import BadInputError, WorkFailedError
from distractor.flows.runtime import training_dispatch
from distractor.flows.runtime.artifacts import ProgressArtifact, escape_markdown
from distractor.flows.runtime.cluster import Cluster, connect_cluster
from distractor.flows.runtime.server import ensure_prefect_api, find_free_port
from distractor.flows.runtime.shard_dispatch import dispatch_shards
from distractor.flows.runtime.shard_queue import JobFailure
from distractor.runs.shards import ShardResult
from distractor.settings import ClusterSettings
from distractor.storage.locations import open_store
from distractor.training.progress import TrainingProgress
from support import runs
from support.cluster import start_cluster


def run_dispatch(address, jobs, shard_size=None, on_progress=lambda *_: None, **settings):
    @task
    def log_shard(jobs: list[int]) -> ShardResult:
        worker = get_worker()
        worker.log_event("shards", {"jobs": jobs, "gpu": "GPU" in worker.state.total_resources})
        return ShardResult(5.0 * len(jobs))

    @flow
    def dispatch_flow():
        with connect_cluster(ClusterSettings(scheduler=address, **settings)) as cluster:
            client = cluster.client
            event_count = len(client.get_events("shards"))
            result = dispatch_shards(cluster, log_shard, {}, jobs, shard_size, lambda *_: on_progress(client))
            assert result == ([], 5 * len(jobs))
            return [message for _, message in client.get_events("shards")[event_count:]]

    return dispatch_flow()


def test_shards_grow_to_the_target_duration_and_at_most_two_are_in_flight(scheduler):
    in_flight = []

    def record_in_flight(client):
        in_flight.append(sum(map(len, client.processing().values())))

    shards = [shard["jobs"] for shard in run_dispatch(scheduler, list(range(30)), on_progress=record_in_flight)]
    assert sorted(job for shard in shards for job in shard) == list(range(30))
    assert (len(shards[0]), max(map(len, shards))) == (1, 30 / 5)
    assert max(in_flight) <= 2


def test_default_dask_client_does_not_override_the_scheduler_setting(scheduler):
    with start_cluster(workers=0) as other_cluster, Client(other_cluster):
        assert [shard["jobs"] for shard in run_dispatch(scheduler, [0], worker_wait=5)] == [(0,)]


def test_cancelled_shards_are_resubmitted(scheduler, monkeypatch):
    submit, submitted = Cluster.submit, []

    def submit_and_cancel_first(self, *arguments):
        submitted.append(future := submit(self, *arguments))
        if len(submitted) == 1:
            future.wrapped_future.cancel()
        return future

    monkeypatch.setattr(Cluster, "submit", submit_and_cancel_first)
    assert {job for shard in run_dispatch(scheduler, [0, 1], 1) for job in shard["jobs"]} == {0, 1}
    assert len(submitted) == 3


def test_worker_paused_at_its_memory_limit_causes_a_timeout(prefect_server):
    with dask.config.set({"distributed.worker.memory.pause": 1e-6}), start_cluster(workers=1) as cluster:
        runs.wait_until(lambda: not cluster.scheduler.running)
        with pytest.raises(WorkFailedError, match="paused: start them with --memory-limit 0"):
            run_dispatch(cluster.scheduler_address, [0], worker_wait=0.5)


def test_training_is_resubmitted_if_it_progressed_between_worker_crashes(scheduler, tmp_path, monkeypatch):
    saved_steps, attempts = {"advancing": 0, "stuck": 0}, []

    def kill_workers(cluster, task, parameters, jobs, *_, **__):
        attempts.append(jobs)
        saved_steps["advancing"] += 1
        return [JobFailure(job, KilledWorker("task", Mock(), 3)) for job in jobs if len(attempts) < 3], 0

    def read_progress(store):
        return TrainingProgress(saved_step=saved_steps[Path(store.location).name])

    monkeypatch.setattr(training_dispatch, "dispatch_shards", kill_workers)
    monkeypatch.setattr(training_dispatch, "read_progress", read_progress)
    stores = {name: open_store(str(tmp_path / name)) for name in saved_steps}
    failures = training_dispatch.run_trainings(ClusterSettings(scheduler=scheduler), None, {}, stores, 9)
    assert [failure.job for failure in failures] == ["stuck"]
    assert attempts == [[*saved_steps], ["advancing"], ["advancing"]]


def test_progress_artifact_backs_off_after_a_failed_update(monkeypatch):
    create_artifact = Mock(side_effect=ConnectionError)
    monkeypatch.setattr("distractor.flows.runtime.artifacts.is_private_api", lambda: False)
    monkeypatch.setattr("prefect.artifacts.create_progress_artifact", create_artifact)
    artifact = ProgressArtifact()
    for finished_count in range(3):
        artifact.on_question_progress(finished_count, 0, 3)
    assert create_artifact.call_count == 1


def test_invalid_prefect_url_or_password_is_named_in_the_error(prefect_server):
    closed_port = {PREFECT_API_URL: f"http://127.0.0.1:{find_free_port()}/api"}
    wrong_password = {PREFECT_API_AUTH_STRING: "a:b"}
    for overrides, message in ((closed_port, "No Prefect server answers"), (wrong_password, "AUTH_STRING")):
        with temporary_settings(overrides), pytest.raises(BadInputError, match=message), ensure_prefect_api():
            pass


@pytest.mark.slow
def test_tasks_require_a_gpu_if_a_worker_has_one(prefect_server, monkeypatch):
    monkeypatch.setattr("distractor.flows.runtime.cluster.describe_worker_device", lambda device: device)
    with start_cluster(workers=1) as cluster:
        cluster.worker_spec["gpu"] = {
            **cluster.new_spec,
            "options": cluster.new_spec["options"] | {"resources": {"GPU": 1}},
        }
        cluster.scale(2)
        cluster.wait_for_workers(2)

        for device, expected in (("cuda", {True}), ("auto", {True}), ("cpu", {True, False})):
            shards = run_dispatch(cluster.scheduler_address, list(range(12)), 1, device=device)
            assert {shard["gpu"] for shard in shards} == expected


@pytest.mark.slow
def test_worker_that_declares_a_missing_gpu_is_rejected(prefect_server):
    with (
        start_cluster(workers=1, resources={"GPU": 1}, env={"CUDA_VISIBLE_DEVICES": ""}) as cluster,
        pytest.raises(BadInputError, match="should use a GPU"),
    ):
        run_dispatch(cluster.scheduler_address, [0])


@pytest.mark.slow
def test_local_worker_with_a_gpu_declares_the_resource(prefect_server, monkeypatch):
    monkeypatch.setattr("distractor.flows.runtime.workers._list_visible_gpus", lambda: ["0"])
    monkeypatch.setattr("distractor.flows.runtime.cluster.describe_worker_device", lambda device: device)
    assert [shard["gpu"] for shard in run_dispatch(None, [0], device="cuda", worker_wait=60)] == [True]


def test_escape_markdown_escapes_images_headings_and_html():
    assert escape_markdown("![x](http://h)\n# <b>") == r"\!\[x\](http\://h) \# \<b\>"


@pytest.mark.slow
def test_private_server_reuses_the_cached_schema_without_previous_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path)
    monkeypatch.setattr("distractor.flows.runtime.server.get_current_settings", lambda: Mock(api=Mock(url=None)))
    for cached_count in (0, 1):
        assert len(list(tmp_path.rglob("prefect.db"))) == cached_count
        with ensure_prefect_api() as wait_until_ready:
            wait_until_ready()
            with get_client(sync_client=True) as client:
                assert client.read_flow_runs() == []
                client.create_flow_run(flow(lambda: None, name="private"))
                assert len(client.read_flow_runs()) == 1
