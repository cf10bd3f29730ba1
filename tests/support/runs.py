"""Run the CLI, and inspect run directories."""

import os
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

COMMAND = str(Path(sys.executable).with_name("distractor"))


def start_command(*arguments, env=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([COMMAND, *map(str, arguments)], env=os.environ | (env or {}), **pipes | options)


def run_command(*arguments, **options):
    process = start_command(*arguments, **options)
    stdout, stderr = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def wait_until(condition, timeout=180, interval=0.05):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met within {timeout} s."
        time.sleep(interval)


def list_parts(out):
    """Map each part file to its modification time, which changes if its shard is recomputed."""
    return {path: path.stat().st_mtime_ns for path in Path(out).glob("parts/*")}


def list_evaluated_hashes(paths):
    """Return the question hashes in the part files `paths`, one for each evaluation."""
    return [digest for path in paths for digest in pl.read_parquet(path.read_bytes())["question_hash"]]


def read_public_files(out):
    paths = [path for path in Path(out).rglob("*.parquet") if path.parent.name not in ("parts", "inputs")]
    return {path.relative_to(out): pl.read_parquet(path.read_bytes()) for path in paths}


def assert_same_results(first, second):
    first, second = read_public_files(first), read_public_files(second)
    assert first.keys() == second.keys()
    assert Path("tables/copies.parquet") in first
    for name, frame in first.items():
        assert_frame_equal(frame, second[name], abs_tol=1e-4, rel_tol=0)
