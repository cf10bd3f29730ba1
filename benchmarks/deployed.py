"""A Prefect server and `distractor serve` on loopback, for timing deployments."""

import os
import secrets
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.objects import StateType
from processes import monitor_process

from distractor.flows.runtime.server import find_free_port
from distractor.flows.runtime.subprocesses import start_subprocess


def wait_until(condition, timeout=900):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if condition():
            return
        time.sleep(1)
    raise SystemExit(f"Prefect did not reach the expected state within {timeout} s.")


@contextmanager
def serve_deployments():
    """Yield `run_deployment(name, parameters)`, which returns the seconds until its last flow ends and peak bytes."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, password = find_free_port(), secrets.token_hex()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
            "PREFECT_API_AUTH_STRING": f"admin:{password}",
            "PREFECT_SERVER_API_AUTH_STRING": f"admin:{password}",
        }
        api = stack.enter_context(SyncPrefectClient(environment["PREFECT_API_URL"], auth_string=f"admin:{password}"))

        def build_filter(name):
            return DeploymentFilter(name={"any_": [name]})

        def count_completed(name):
            states = [run.state_type for run in api.read_flow_runs(deployment_filter=build_filter(name))]
            if {StateType.FAILED, StateType.CRASHED} & set(states):
                raise SystemExit(runner.log.read_text())
            return states.count(StateType.COMPLETED)

        def run_deployment(name, parameters):
            chain = ["audit", "statistics", "figures"] if name == "audit" else [name]  # linked by events
            initial_count = sum(map(count_completed, chain))
            (deployment,) = api.read_deployments(deployment_filter=build_filter(name))
            with monitor_process(runner.process.pid) as usage:
                api.create_flow_run_from_deployment(deployment.id, parameters=parameters)
                wait_until(lambda: sum(map(count_completed, chain)) == initial_count + len(chain))
            return usage.seconds, usage.peak_bytes

        server = f"prefect server start --host 127.0.0.1 --port {port} --no-ui --analytics-off".split()
        stack.enter_context(start_subprocess("server", server, environment, home))
        wait_until(lambda: api.api_healthcheck() is None)
        runner = stack.enter_context(start_subprocess("runner", ["distractor", "serve"], environment, home))
        wait_until(lambda: api.read_deployments(deployment_filter=build_filter("choice-predict")))
        yield run_deployment
