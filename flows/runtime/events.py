"""The events that chain deployments: audit, then statistics, then figures."""

from prefect.events import emit_event

from distractor.hashing import hash_content

ROWS_PUBLISHED = "distractor.rows.published"
TABLES_WRITTEN = "distractor.tables.written"

LEASE_TIMEOUT_SECONDS = 600.0  # triggered and scheduled runs can overlap, so they wait for the directory's lease


def emit_run_event(event: str, out: str) -> None:
    emit_event(event, {"prefect.resource.id": f"distractor.run.{hash_content(out)}"}, payload={"out": out})
