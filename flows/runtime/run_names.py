"""Names of flow runs, as the Prefect UI shows them."""

import re

from prefect.runtime import flow_run


def shorten_location(location: str) -> str:
    """Return the truncated last path component, with the characters that Prefect forbids in run names replaced."""
    return re.sub(r"[%&<>{}]", "-", location.rstrip("/").rpartition("/")[2])[:60]


def name_run_by_directory() -> str:
    return f"{flow_run.flow_name} of {shorten_location(flow_run.parameters['out'])}"


def name_run_by_settings() -> str:
    settings = flow_run.parameters["settings"]
    out = settings["out"] if isinstance(settings, dict) else settings.out
    return f"{flow_run.flow_name} in {shorten_location(out)}"
