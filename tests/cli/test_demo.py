"""The demo, installed from a wheel into a fresh virtual environment."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

from distractor.api import open_run
from distractor.demo.sample import DATA

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SOURCES = {"src/distractor": "distractor", "flows": "distractor/flows", "tasks": "distractor/tasks"}


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet"], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Build the wheel from a copy, since setuptools would include stale build output from the checkout."""
    source_copy = tmp_path_factory.mktemp("source")
    for directory in SOURCES:
        shutil.copytree(ROOT / directory, source_copy / directory)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source_copy)
    run_pip("wheel", "--no-deps", "--wheel-dir", source_copy / "dist", source_copy)
    (wheel_path,) = (source_copy / "dist").iterdir()
    return wheel_path


@pytest.fixture
def installed_command(wheel, tmp_path_factory):
    """Yield the path of the command in a virtual environment without development packages."""
    venv = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    run_pip("--python", venv / "bin/python", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    yield venv / "bin/distractor"
    shutil.rmtree(venv)


def test_wheel_contains_every_source_file_once(wheel):
    expected = {
        f"{package_path}/{path.relative_to(ROOT / directory)}"
        for directory, package_path in SOURCES.items()
        for path in (ROOT / directory).rglob("[!.]*.*")
        if path.suffix != ".pyc"
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_demo_ranks_tempting_negatives_lowest_despite_shadowing_modules_in_cwd(installed_command, tmp_path):
    (tmp_path / "flows").mkdir()
    for name in ("tasks.py", "flows/__init__.py", "dask.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    result = subprocess.run([installed_command, "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    assert [line.split()[0] for line in result.stderr.splitlines() if "/12 questions" not in line] == ["Device:"]
    for expected in ("model-written", "not trained for Fusion-in-Decoder", "A tempting negative", "Before", "After"):
        assert expected in " ".join(result.stdout.split())

    kinds = [(q["id"], rank, p["kind"]) for q in json.loads(DATA.read_text()) for rank, p in enumerate(q["ctxs"], 1)]
    kinds = pl.DataFrame(kinds, ["question_id", "rank", "kind"], orient="row")
    (out,) = (tmp_path / "runs").iterdir()
    scores = open_run(out).scores().join(kinds, on=["question_id", "rank"])
    assert dict(scores["kind"].value_counts().rows()) == {"tempting": 24, "bland": 93}
    ranks = scores.with_columns(pl.col("relative_score", "one_copy_score").rank().over("question_id"))
    for score in ("relative_score", "one_copy_score"):
        assert ranks.filter(kind="tempting")[score].mean() < ranks.filter(kind="bland")[score].mean() - 1
