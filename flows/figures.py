"""The flow that draws an audit's figures and page from its tables."""

from prefect import flow
from prefect.runtime import flow_run

from distractor.flows.runtime import artifacts
from distractor.flows.runtime.events import LEASE_TIMEOUT_SECONDS
from distractor.flows.runtime.outcome import Outcome
from distractor.flows.runtime.progress import get_listener
from distractor.flows.runtime.run_names import name_run_by_directory
from distractor.flows.statistics import statistics_flow
from distractor.pipelines.audit.manifest import AuditManifest
from distractor.runs.manifest import RunState
from distractor.storage.lease import acquire_lease
from distractor.storage.locations import open_store
from distractor.tasks import reporting


@flow(name="figures", flow_run_name=name_run_by_directory, persist_result=False)
def figures_flow(out: str) -> Outcome:
    """Write figures/ and report.html from a run's tables.

    Args:
        out: The run directory.
    """
    from distractor.pipelines.audit.analysis.all_tables import has_current_tables

    store = open_store(out, check=not flow_run.parent_flow_run_id)
    AuditManifest.read(store)
    with acquire_lease(store, LEASE_TIMEOUT_SECONDS) as lease:
        if not has_current_tables(store):
            statistics_flow(out)
        get_listener().on_step("Drawing figures")
        findings = reporting.write_report(out)
        if (run := AuditManifest.read(store)).state == RunState.REPORTING:
            run.write(lease, state=RunState.COMPLETE)
        artifacts.create_report_artifacts(store, findings)
    return Outcome.from_store(store, findings)
