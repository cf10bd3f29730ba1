"""Interruption of the command, with the private Prefect server and local Dask cluster that it starts."""

import os
import signal

import psutil
import pytest

from support import runs
from support.questions import build_record, write_lines

pytestmark = pytest.mark.slow

QUESTION_COUNT = 40


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, tiny_reader):
    directory = tmp_path_factory.mktemp("input")
    (directory / "settings.toml").write_text('sentence_model = ""\nanswer_tokens = 5\n')
    records = [build_record(number, negatives=9) for number in range(QUESTION_COUNT)]
    data = write_lines(directory / "data.jsonl", records)
    return ["audit", data, "--reader", tiny_reader, "--config", directory / "settings.toml"]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory, arguments):
    out = tmp_path_factory.mktemp("baseline")
    return out, runs.run_command(*arguments, "--out", out, "--shard-size", 7, "--workers", 2)


def start_partial_run(arguments, out, **options):
    process = runs.start_command(*arguments, "--out", out, "--shard-size", 1, start_new_session=True, **options)
    runs.wait_until(lambda: len(runs.list_parts(out)) >= 3 or process.poll() is not None)
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) >= 3
    return process, children


def wait_until_exited(children):
    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    runs.wait_until(lambda: all(map(has_exited, children)), timeout=20)


def test_complete_run_prints_only_progress_findings_and_report_path(baseline):
    out, result = baseline
    assert result.returncode == 0, result.stderr
    messages = [line for line in result.stderr.splitlines() if f"/{QUESTION_COUNT} questions" not in line]
    assert messages == ["Device: cpu"]
    assert "Nothing could be measured" in " ".join(result.stdout.split())
    assert result.stdout.endswith(f"Report: {out}/report.html\n")


def test_killed_run_resumes_to_same_tables_with_other_shard_size_and_worker_count(arguments, baseline, tmp_path):
    out, scratch = tmp_path / "run", tmp_path / "scratch"
    scratch.mkdir()
    process, children = start_partial_run(arguments, out, env={"TMPDIR": str(scratch)})
    process.kill()
    process.communicate()
    wait_until_exited(children)
    assert list(scratch.glob("distractor-*")) == []
    before = runs.list_parts(out)
    assert len(before) < QUESTION_COUNT
    status = runs.run_command("status", out).stdout
    assert "interrupted" in status
    assert f"{len(before)} of {QUESTION_COUNT} requested" in status

    assert runs.run_command(*arguments, "--out", out).returncode == 0
    assert before.items() <= runs.list_parts(out).items()
    assert len(runs.list_evaluated_hashes(runs.list_parts(out))) == QUESTION_COUNT
    runs.assert_same_results(out, baseline[0])


def test_sigint_prints_resume_message_and_leaves_no_subprocess(arguments, tmp_path):
    process, children = start_partial_run(arguments, tmp_path)
    sockets = [c for p in [psutil.Process(process.pid), *children] for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}

    os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
    stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (130, "")
    assert [line for line in stderr.splitlines() if f"/{QUESTION_COUNT} questions" not in line] == [
        "Device: cpu",
        "Stopped. Finished questions are kept: run the same command again to resume.",
    ]
    wait_until_exited(children)
