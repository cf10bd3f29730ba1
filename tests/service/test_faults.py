"""After each injected fault, the tables equal those of an uninterrupted run, either directly or after one rerun."""

import json
import time

import pytest
from prefect.client.schemas.filters import FlowRunFilter

from distractor.api import open_run
from distractor.storage.locations import open_store
from support import runs

pytestmark = pytest.mark.service


@pytest.fixture
def out(request):
    return f"s3://bucket/{request.node.name}"


def start_partial_run(infra, out):
    process, store = infra.start_audit(out), open_store(out)
    runs.wait_until(lambda: len(store.list_names("parts")) >= 3 or process.poll() is not None)
    assert len(store.list_names("parts")) < len(infra.records)
    assert process.poll() is None, process.communicate()
    return process


def assert_exit_code(process, expected_code):
    _, stderr = process.communicate(timeout=400)
    assert process.returncode == expected_code, stderr
    assert "Traceback" not in stderr
    return stderr


def find_flow_run(infra, out):
    audits = [run for run in infra.api.read_flow_runs() if (run.parameters.get("settings") or {}).get("out") == out]
    return min(audits, key=lambda run: run.created)


def test_run_completes_after_workers_are_killed_and_one_restarts(infra, out):
    process = start_partial_run(infra, out)
    for worker in infra.workers:
        worker.kill()
    infra.workers[0].start()
    assert_exit_code(process, 0)
    infra.assert_equals_local_run(out)
    infra.workers[1].start()
    infra.wait_for_workers()


def test_killed_flow_is_marked_crashed_and_the_rerun_completes(infra, out):
    process = start_partial_run(infra, out)
    process.kill()
    process.communicate()
    assert_exit_code(infra.start_audit(out), 0)
    infra.assert_equals_local_run(out)
    runs.wait_until(lambda: find_flow_run(infra, out).state_name == "Crashed", timeout=240, interval=2)
    assert [run.name for run in infra.api.read_flow_runs() if run.state_name == "Crashed"] == ["reader on data.jsonl"]


def test_killed_scheduler_fails_the_flow_and_the_rerun_completes(infra, out):
    process = start_partial_run(infra, out)
    infra.scheduler.kill()
    assert "scheduler no longer answers" in assert_exit_code(process, 1)
    assert find_flow_run(infra, out).state_name == "Failed"
    infra.scheduler.start().wait_until_ready()
    for worker in infra.workers:
        worker.kill()
        worker.start()
    assert_exit_code(infra.start_audit(out), 0)
    infra.assert_equals_local_run(out)
    infra.wait_for_workers()


def test_run_survives_a_twenty_second_s3_outage(infra, minio, out):
    process = start_partial_run(infra, out)
    minio.kill()
    time.sleep(20)
    minio.start().wait_until_ready()
    assert_exit_code(process, 0)
    infra.assert_equals_local_run(out)


def test_truncated_part_is_recomputed(infra, out):
    assert_exit_code(infra.start_audit(out, "--limit", 5), 0)
    store = open_store(out)
    part = f"parts/{store.list_names('parts')[0]}"
    store.write(part, store.read(part)[:1000])
    assert_exit_code(infra.start_audit(out), 0)
    infra.assert_equals_local_run(out)


def test_only_one_of_two_concurrent_runs_acquires_the_lease(infra, out):
    processes = [infra.start_audit(out), infra.start_audit(out)]
    errors = [process.communicate(timeout=400)[1] for process in processes]
    assert sorted(process.returncode for process in processes) == [0, 1]
    assert sum("is being written by process" in error for error in errors) == 1
    assert len(open_store(out).list_names("parts")) == len(infra.records)
    infra.assert_equals_local_run(out)


def test_question_that_crashes_its_worker_is_named_and_the_others_finish(infra, out):
    records = [record | {"question": "fatal"} if record["id"] == "q4" else record for record in infra.records[:10]]
    open_store("s3://bucket").write("fatal.json", json.dumps(records).encode())
    process = infra.start_audit(out, "--shard-size", 3, data="s3://bucket/fatal.json")
    assert "q4: Its worker died each time" in assert_exit_code(process, 1)
    run = open_run(out)
    assert (list(run.manifest.failures), run.questions().height, run.scores().height) == (["q4"], 9, 45)
    flow_run = find_flow_run(infra, out)
    tasks = infra.api.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))
    assert (flow_run.state_name, {task.state_name for task in tasks}) == ("Failed", {"Completed", "Crashed"})
    infra.wait_for_workers()
