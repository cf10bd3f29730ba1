import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from distractor.errors import WorkFailedError
from distractor.storage import lease
from distractor.storage.lease import Lease, acquire_lease, find_live_holder
from distractor.storage.locations import open_store
from support.runs import wait_until

REMOTE_CLAIM = json.dumps({"host": "elsewhere", "pid": 1, "started": 0}).encode()
HOLDER_SCRIPT = """
import sys
from distractor.storage.locations import open_store
from distractor.storage.lease import Lease
Lease(open_store(sys.argv[1]))
print(flush=True)
input()
"""


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


def expire_lease(store, key):
    os.utime(store.locate(key), (time.time() - lease.EXPIRY_SECONDS - 1,) * 2)


def test_live_holder_is_reported_and_killed_holder_is_replaced_immediately(store):
    command = [sys.executable, "-c", HOLDER_SCRIPT, store.location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(WorkFailedError, match=f"process {holder.pid}"):
            Lease(store)
        holder.kill()
        wait_until(lambda: find_live_holder(store) is None, 10)  # not yet reaped: a zombie counts as dead
        Lease(store).check()


def test_remote_lease_is_acquired_after_expiry(store, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 2)
    store.write(".lease/4", REMOTE_CLAIM)
    write_time = store.fetch(".lease/4").stat().st_mtime
    Lease(store).check()
    assert store.fetch(".lease/5").stat().st_mtime - write_time >= 2


def test_remote_holder_that_renews_is_reported(store):
    store.write(".lease/4", REMOTE_CLAIM)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(Lease, store)
        wait_until(lambda: store.write(".lease/4", REMOTE_CLAIM) or future.done(), 30)
    assert "process 1 on elsewhere" in str(future.exception())


def test_contender_with_timeout_acquires_after_release(store):
    with ThreadPoolExecutor(1) as pool:
        with acquire_lease(store):
            future = pool.submit(Lease, store, timeout=30)
            time.sleep(0.3)
            assert not future.done()
        future.result().check()


def test_replaced_holder_fails_check(store):
    stale_lease = Lease(store)
    expire_lease(store, ".lease/1")
    Lease(store)
    with pytest.raises(WorkFailedError, match="took over"):
        stale_lease.check()


def test_exactly_one_concurrent_contender_acquires(store):
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(Lease, store) for _ in range(8)]
    assert [type(future.exception()) for future in futures].count(WorkFailedError) == 7


def test_lease_is_renewed_shared_with_subflows_and_released(store, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 0.01)
    with acquire_lease(store) as outer:
        with acquire_lease(store) as inner:
            assert inner is outer
        expire_lease(store, ".lease/1")
        wait_until(lambda: find_live_holder(store), 10)
    assert find_live_holder(store) is None


def test_holder_fails_check_after_directory_is_recreated(tmp_path):
    stale_lease = Lease(open_store(str(tmp_path / "run")))
    shutil.rmtree(tmp_path / "run")
    Lease(stale_lease.store).check()
    with pytest.raises(WorkFailedError, match="took over"):
        stale_lease.check()
