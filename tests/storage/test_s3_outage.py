"""Retry backoff against a closed local port. Delays are recorded instead of slept."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from distractor.errors import WorkFailedError
from distractor.flows.runtime.server import find_free_port
from distractor.models.checkpoint import Checkpoint
from distractor.models.locations import make_fetchable
from distractor.storage.locations import open_store


@pytest.fixture
def sleep_seconds(monkeypatch):
    seconds = Counter()
    for name, value in {"ENDPOINT_URL": f"http://127.0.0.1:{find_free_port()}", "ACCESS_KEY_ID": "a"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "b")
    monkeypatch.delenv("AWS_MAX_ATTEMPTS", raising=False)
    clock = SimpleNamespace(sleep=lambda delay: seconds.update({threading.get_ident(): delay}))
    monkeypatch.setattr("botocore.endpoint.time", clock)
    return seconds


def test_each_thread_retries_for_one_minute(sleep_seconds):
    store, barrier = open_store("s3://bucket/run", check=False), threading.Barrier(8, timeout=60)

    def read_key(_):
        barrier.wait()
        with pytest.raises(WorkFailedError, match="cannot be reached"):
            store.read("key")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read_key, range(8)))
    assert list(sleep_seconds.values()) == pytest.approx([65] * 8, abs=1)


def test_checkpoint_download_retries_for_one_minute(sleep_seconds):
    with pytest.raises(WorkFailedError):
        make_fetchable(Checkpoint("s3://bucket/reader", None, "digest")).fetch_directory()
    assert sleep_seconds.total() > 60
