"""A lease that allows one writer at a time per run directory.

Leases are numbered files, and the highest number is the current one. Acquiring means atomically creating the next
number, which only one contender can do. The holder rewrites its file as a heartbeat.
"""

import json
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import psutil

from distractor.errors import BadInputError, WorkFailedError
from distractor.storage.base import Store

LEASE_DIRECTORY = ".lease"
EXPIRY_SECONDS = 90.0
RENEWAL_INTERVAL_SECONDS = 10.0
_CLOCK_MARGIN_SECONDS = 1.5  # S3 timestamps have one-second resolution


@dataclass(frozen=True)
class Holder:
    name: str
    is_local: bool  # on this host, where its process is confirmed to be running
    age: float  # seconds since the last renewal


class Lease:
    def __init__(self, store: Store, timeout: float = 0) -> None:
        """Wait up to `timeout` seconds for a live holder. A possibly dead one is polled until it renews or expires."""
        self.store = store
        process, start_time = psutil.Process(), time.monotonic()
        self._claim = {"host": socket.gethostname(), "pid": process.pid, "started": process.create_time()}
        self._claim["token"] = self._token = uuid.uuid4().hex
        while True:
            previous_numbers = _list_numbers(store)
            self._number = max(previous_numbers, default=0) + 1
            if holder := _find_holder(store, previous_numbers):
                elapsed = time.monotonic() - start_time
                is_alive = holder.is_local or holder.age < elapsed - _CLOCK_MARGIN_SECONDS  # renewed during the wait
                if is_alive and elapsed >= timeout:
                    raise WorkFailedError(
                        f"{store.location} is being written by {holder.name}. Wait for it, or stop it."
                    )
                time.sleep(min(1, RENEWAL_INTERVAL_SECONDS))
            elif store.create(_format_key(self._number), json.dumps(self._claim).encode()):
                break
        self.check()
        for number in previous_numbers:
            store.delete(_format_key(number))

    def check(self) -> None:
        """Raise if the lease was lost. Call before replacing a shared file: a suspended holder may have expired."""
        # Numbering restarts if the directory is deleted, so the token is compared too.
        is_latest = max(_list_numbers(self.store), default=0) == self._number
        if not is_latest or self._token.encode() not in self.store.read(_format_key(self._number)):
            raise WorkFailedError(f"Another run took over {self.store.location}.")

    def write(self, key: str, text: str) -> None:
        self.check()
        self.store.write(key, text.encode())

    def renew(self, **extra: bool) -> None:
        self.write(_format_key(self._number), json.dumps(self._claim | extra))

    def release(self) -> None:
        try:
            self.renew(released=True)
        except OSError, BadInputError:  # a full disk rejects writes but allows deletion
            self.check()
            self.store.delete(_format_key(self._number))


_current_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


@contextmanager
def acquire_lease(store: Store, timeout: float = 0) -> Iterator[Lease]:
    """Hold the store's lease for the duration of the block. A subflow shares its parent's lease."""
    if (outer := _current_lease.get()) and outer.store.location == store.location:
        outer.check()
        yield outer
        return
    lease, stop_event = Lease(store, timeout), threading.Event()
    store.remove_temporary_files()

    def renew_periodically() -> None:
        while not stop_event.wait(RENEWAL_INTERVAL_SECONDS):
            with suppress(Exception):  # the next renewal may succeed, and the holder checks before it writes
                lease.renew()

    renewal_thread = threading.Thread(target=renew_periodically, daemon=True)
    renewal_thread.start()
    try:
        with _current_lease.set(lease):
            yield lease
    finally:
        stop_event.set()
        renewal_thread.join()
        with suppress(Exception):  # the lease expires anyway, and the block's exception takes precedence
            lease.release()


def find_live_holder(store: Store) -> str | None:
    """Return a description of the current lease holder, or None if there is none."""
    holder = _find_holder(store, _list_numbers(store))
    return holder.name if holder else None


def _find_holder(store: Store, numbers: list[int]) -> Holder | None:
    if not numbers:
        return None
    key, age = _format_key(max(numbers)), 0.0
    try:
        if (age := store.get_age(key)) > EXPIRY_SECONDS:
            return None
        claim = json.loads(store.read(key))
    except FileNotFoundError, ValueError:
        return Holder("a run that is just starting", False, age)
    is_local = claim["host"] == socket.gethostname()
    if claim.get("released") or (is_local and not _is_running(claim)):
        return None
    return Holder(f"process {claim['pid']} on {claim['host']}", is_local, age)


def _is_running(claim: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(claim["pid"])
        # Process ids are reused. Start times are relative to the boot time, which clock adjustments shift slightly.
        return process.status() != psutil.STATUS_ZOMBIE and bool(abs(process.create_time() - claim["started"]) < 2)
    except psutil.NoSuchProcess:
        return False


def _list_numbers(store: Store) -> list[int]:
    return [int(name) for name in store.list_names(LEASE_DIRECTORY) if name.isdigit()]


def _format_key(number: int) -> str:
    return f"{LEASE_DIRECTORY}/{number}"
