"""Tasks that run in the flow's own process. Imports are deferred because workers import the flow too."""

from prefect import task

from distractor.settings import CompareSettings, ReportSettings
from distractor.storage.lease import acquire_lease
from distractor.storage.locations import open_store


@task(name="write-tables", task_run_name="write the tables", persist_result=False)
def write_tables(out: str, settings: ReportSettings) -> None:
    from distractor.pipelines.audit.analysis.all_tables import write_audit_tables

    with acquire_lease(open_store(out, check=False)) as lease:  # re-enters the flow's lease
        write_audit_tables(lease, settings)


@task(name="write-report", task_run_name="write the report", persist_result=False)
def write_report(out: str) -> list[str]:
    from distractor.pipelines.audit.report.page import write_audit_report

    return write_audit_report(open_store(out, check=False))


@task(name="write-comparison", task_run_name="write the comparison", persist_result=False)
def write_comparison(runs: list[str], out: str, settings: CompareSettings) -> tuple[list[str], str]:
    from distractor.pipelines.compare import publishing

    return publishing.write_comparison(runs, open_store(out), settings)
