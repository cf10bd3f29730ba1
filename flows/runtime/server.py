"""A Prefect API for the duration of one call, if none is configured.

Prefect's ephemeral server is unsuitable: every Dask worker starts another, and they outlive a killed flow.
"""

import os
import secrets
import shutil
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import psutil
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.exceptions import PrefectHTTPStatusError
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

from distractor.errors import BadInputError, WorkFailedError
from distractor.flows.runtime.subprocesses import Subprocess, create_temp_directory, start_subprocess
from distractor.storage.cache import get_cache_directory, get_or_create_cached

TAG = "distractor"  # on all our flow runs and deployments

_STARTUP_TIMEOUT_SECONDS = 180.0
_PRIVATE_USER = "distractor-private"
_DATABASE = "prefect.db"
_CACHE_KEY = ("an empty Prefect database", version("prefect"))


@contextmanager
def ensure_prefect_api() -> Iterator[Callable[[], None]]:
    """Use the configured API, or start a private one. Yields a function that waits until it is ready."""
    if get_current_settings().api.url:
        check_api()
        yield lambda: None
        return
    port, password = find_free_port(), f"{_PRIVATE_USER}:{secrets.token_hex(16)}"
    _exempt_loopback_from_proxies()
    with create_temp_directory() as prefect_home:
        database = Path(prefect_home, _DATABASE)
        is_migrated = _restore_empty_database(database)
        # Drop the user's Prefect configuration, in particular their database URL.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
            "PREFECT_HOME": prefect_home,
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(not is_migrated),
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT__SERVER_EPHEMERAL": "1",
            "PREFECT__SERVER_FINAL": "1",
            "PREFECT__SERVER_WEBSERVER_ONLY": "1",  # nothing reads what its background services record
        }
        command = ["uvicorn", "--factory", "prefect.server.api.server:create_app", "--log-level", "warning"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        with (
            # uvicorn and the migrations both add the working directory to sys.path, so it must not be the user's.
            start_subprocess("Prefect server", command, environment, Path(prefect_home), cwd=prefect_home) as server,
            temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{port}/api", PREFECT_API_AUTH_STRING: password}),
        ):

            def wait_until_ready() -> None:
                _wait_until_listening(server, port)
                if not is_migrated:
                    _cache_empty_database(database)

            try:
                yield wait_until_ready
            finally:
                # Drain now: at interpreter exit, these would retry against a stopped server.
                # Use a thread, because under a notebook's event loop they would only return coroutines.
                with ThreadPoolExecutor(1) as executor:
                    for service in (APILogWorker, EventsWorker):
                        executor.submit(service.drain_all, timeout=5)


def _restore_empty_database(database: Path) -> bool:
    """Copy the cached schema to `database`, and return True on success. Its 100 migrations dominate startup."""
    with suppress(OSError):
        shutil.copyfile(get_cache_directory(*_CACHE_KEY) / _DATABASE, database)
        return True
    database.unlink(missing_ok=True)
    return False


def _cache_empty_database(database: Path) -> None:
    """Cache `database` before the first flow runs. If the cache is not writable, the next start migrates again."""
    with suppress(OSError, sqlite3.OperationalError), closing(sqlite3.connect(database)) as source:
        get_or_create_cached(*_CACHE_KEY, lambda path: source.execute("VACUUM INTO ?", [str(path / _DATABASE)]))


def check_api() -> None:
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except PrefectHTTPStatusError as error:
        status = error.response.status_code
        setting = "PREFECT_API_AUTH_STRING or PREFECT_API_KEY" if status in (401, 403) else "PREFECT_API_URL"
        raise BadInputError(f"The Prefect server returned HTTP {status}. Check {setting}.") from None
    except Exception as error:
        raise BadInputError(
            f"No Prefect server answers at the PREFECT_API_URL of your environment or profile ({type(error).__name__})."
        ) from None


def is_private_api() -> bool:
    """Return True if the current API is a private server, which has no UI and stops after the call."""
    password = get_current_settings().api.auth_string
    return password is not None and password.get_secret_value().startswith(f"{_PRIVATE_USER}:")


def _exempt_loopback_from_proxies() -> None:
    exempt_hosts = os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).split(",")
    if not {"127.0.0.1", "*"} & set(exempt_hosts):
        os.environ["no_proxy"] = ",".join(filter(None, [*exempt_hosts, "127.0.0.1"]))


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _wait_until_listening(server: Subprocess, port: int) -> None:
    """uvicorn binds its port only once the application has started."""
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        server.check_alive()
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                if os.name == "posix":
                    psutil.Process(server.process.pid).nice(19)  # its idle loops must not take a core from a worker
                return
        time.sleep(0.05)
    raise WorkFailedError(f"The temporary Prefect server did not start within {_STARTUP_TIMEOUT_SECONDS:.0f} seconds.")
