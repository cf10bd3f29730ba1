"""The manifest of a comparison directory: comparison.json."""

from typing import Any

from distractor.runs.manifest import RunManifest, RunState


class ComparisonManifest(RunManifest):
    KEY = "comparison.json"

    kind: str = "comparison"
    format_version: int = 3
    hard_cutoff: float

    @classmethod
    def migrate_content(cls, content: dict[str, Any]) -> dict[str, Any]:
        return {"state": RunState.COMPLETE} | content  # format 2 has no state
