"""Measure the wall time and peak memory of a subprocess."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

COMMAND = Path(sys.executable).with_name("distractor")


@contextmanager
def monitor_process(pid):
    """Yield an object that has, on exit, `seconds` and `peak_bytes`: the sampled peak RSS of the process tree."""
    usage, stopped, start = SimpleNamespace(peak_bytes=0), threading.Event(), time.perf_counter()

    def sample_memory():
        while not stopped.wait(0.02 if time.perf_counter() - start < 2 else 0.25):
            with suppress(psutil.NoSuchProcess):
                tree = [root := psutil.Process(pid), *root.children(recursive=True)]
                usage.peak_bytes = max(usage.peak_bytes, sum(process.memory_info().rss for process in tree))

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - start
        stopped.set()


def measure_command(*command):
    """Return (seconds, peak bytes, stdout)."""
    with tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=stderr, text=True)
        with monitor_process(process.pid) as usage:
            output, _ = process.communicate()
        if process.returncode:
            stderr.seek(0)
            raise SystemExit(f"{stderr.read()}\n{command[:3]} failed with code {process.returncode}")
    return usage.seconds, usage.peak_bytes, output


def measure_audit(records, *options):
    """Return (total seconds, seconds in shards, peak bytes)."""
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "data.json"), Path(scratch, "run")
        data.write_text(json.dumps(list(records)))
        seconds, peak, _ = measure_command(COMMAND, "audit", data, "--out", out, *options)
        return seconds, json.loads((out / "run.json").read_text())["worker_seconds"], peak
