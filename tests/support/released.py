"""Writable copies of the directories in tests/released."""

import json
import shutil
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "released" / "b6d0ba8"


def copy_released(destination):
    """Copy every directory, with the stored paths pointing into the copy."""
    shutil.copytree(RELEASED, destination)
    for name in ("run.json", "train.json", "choice.json"):
        for path in destination.glob(f"*/{name}"):
            path.write_text(path.read_text().replace('"/example/', f'"{destination}/'))
    return destination


def read_stored_settings(manifest_path):
    return json.loads(manifest_path.read_text())["settings"]


def snapshot_files(directory, pattern="**/*"):
    """Map each file to its modification time and content."""
    paths = [path for path in directory.glob(pattern) if path.is_file()]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}
