"""The manifest of a paper reproduction directory: paper.json."""

from distractor.runs.manifest import SettingsManifest


class PaperManifest(SettingsManifest):
    KEY = "paper.json"

    kind: str = "paper"
