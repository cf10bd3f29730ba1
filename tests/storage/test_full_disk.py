"""RLIMIT_FSIZE simulates a full disk: writes fail, while files can still be created and deleted."""

import resource
from contextlib import contextmanager

import pytest

from distractor.pipelines.audit.report.review import review_run
from distractor.storage.lease import acquire_lease, find_live_holder
from distractor.storage.locations import open_store
from support.scripted import build_scripted_record, run_scripted_audit


@contextmanager
def limit_file_size(byte_count):
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def test_failed_lease_write_leaves_no_holder(tmp_path):
    store = open_store(str(tmp_path))
    with pytest.raises(OSError, match="too large"), limit_file_size(0), acquire_lease(store):
        pass
    assert find_live_holder(store) is None


def test_lease_is_released_when_disk_is_full(tmp_path):
    store = open_store(str(tmp_path))
    (lease := acquire_lease(store)).__enter__()
    with limit_file_size(0):
        lease.__exit__(None, None, None)
    assert find_live_holder(store) is None


def test_failed_write_leaves_no_partial_review_sheet(tmp_path):
    store = run_scripted_audit(
        tmp_path / "run", [build_scripted_record(number, [9]) for number in range(12)], experiments="scores"
    )
    with pytest.raises(OSError, match="too large"), limit_file_size(300):
        review_run(store.location)
    assert review_run(store.location)[0].startswith("Wrote 12 changed answers")
