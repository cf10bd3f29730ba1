"""Training on S3, by workers that share no disk with the flow."""

import json

import pytest

from distractor.api import open_run
from distractor.storage.locations import open_store
from distractor.training.progress import read_progress
from support import runs

pytestmark = pytest.mark.service


def test_training_resumes_after_flow_and_workers_are_killed_and_publishes_a_reader(infra):
    out = "s3://bucket/trained"
    command = ["train", "s3://bucket/data.jsonl", "--model", "s3://bucket/reader", "--out", out, "--seeds", "1,2"]
    command += ["--steps", 60, "--batch-size", 2, "--validate-every", 10, "--learning-rate", 0.003]
    seeds = [open_store(f"{out}/seeds/{seed}") for seed in (1, 2)]
    infra.audits.append(process := runs.start_command(*command, env=infra.env))
    runs.wait_until(lambda: any(read_progress(seed).saved_step for seed in seeds) or process.poll() is not None)
    for target in (*infra.workers, process):
        target.kill()
    assert not process.communicate()[0]
    before = [read_progress(seed) for seed in seeds]
    assert not all(progress.finished for progress in before)
    for worker in infra.workers:
        worker.start()

    result = runs.run_command(*command, env=infra.env)
    assert result.returncode == 0, result.stderr
    for seed, previous in zip(seeds, before, strict=True):
        assert [point.step for point in read_progress(seed).curve] == list(range(1, 61))
        assert read_progress(seed).curve[: previous.saved_step] == previous.curve[: previous.saved_step]
    assert json.loads(open_store(out).read("train.json"))["state"] == "complete"
    assert {"figure-curves", "table-seeds"} <= {artifact.key for artifact in infra.api.read_artifacts()}

    audit = infra.start_audit(f"{out}-audit", "--reader", out, "--limit", 2, "--experiments", "scores")
    assert not audit.wait(400), audit.communicate()
    assert open_run(f"{out}-audit").scores().height == 10
    infra.wait_for_workers()
