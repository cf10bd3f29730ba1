"""Multiple choice through a real Prefect server and Dask worker."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from distractor.data.items import Item
from distractor.errors import BadInputError
from distractor.flows import calls
from distractor.pipelines.choice.manifest import hash_moved_blanks
from distractor.settings.choice import PredictSettings, StudySettings
from support import runs
from support.choice import build_design, build_learnable_item, save_encoder
from support.questions import write_lines


def test_study_trains_each_setting_once_and_its_best_system_predicts(tmp_path, scheduler):
    def run_study(**grid):
        systems = [{"model": bert}, {"model": "attentive-reader", "epochs": 1}]
        return calls.choice_study(
            StudySettings.build(data=data, test=test, out=out, systems=systems, grid=grid, scheduler=scheduler)
        )

    def predict_items(items, model):
        paths = {"data": write_lines(tmp_path / "new.jsonl", items), "out": tmp_path / "predicted"}
        outcome = calls.choice_predict(PredictSettings.build(model=model, scheduler=scheduler, **paths))
        return pl.read_parquet(outcome.report), outcome.findings[0]

    bert, out = save_encoder(tmp_path / "bert"), tmp_path / "out"
    test_items = [*map(build_learnable_item, range(100, 240))]
    data = write_lines(tmp_path / "data.jsonl", map(build_learnable_item, range(30)))
    test = write_lines(tmp_path / "test.jsonl", test_items)
    assert any("random vectors" in finding for finding in run_study(epochs=2).findings)
    before = {path: path.stat().st_mtime_ns for path in out.glob("settings/*/model.safetensors")}
    run_study(epochs=2, learning_rate=[5e-5, 1e-3])
    after = {path: path.stat().st_mtime_ns for path in out.glob("settings/*/model.safetensors")}
    assert (len(before), len(after), before.items() <= after.items()) == (2, 3, True)
    predictions = pl.read_parquet(out / "predictions.parquet").filter(split="test")
    assert predictions.height == 140 * (2 + 2 + 1)

    systems = pl.read_parquet(out / "tables/systems.parquet")
    best = systems.row(systems["dev_accuracy"].arg_max(), named=True)
    expected = predictions.filter(setting=best["setting"], epoch=best["epoch"])
    rows, summary = predict_items(test_items, out)
    assert rows["probabilities"].explode().to_list() == pytest.approx(
        expected["probabilities"].explode().to_list(), abs=1e-5
    )
    assert (rows["correct"].sum(), f"{best['estimate']:.1%}" in summary) == (best["count"], True)
    rows, summary = predict_items([item | {"answer": None} for item in test_items[:3]], out)
    assert (rows["correct"].to_list(), summary) == ([None] * 3, "Answered 3 items. None has a key.")
    with pytest.raises(BadInputError, match="not trained for multiple choice"):
        predict_items(test_items, bert)

    for part in (tmp_path / "predicted").glob("parts/*"):
        part.write_bytes(b"PAR1")
    assert "Of the 140 with a key" in predict_items(test_items, out)[1]
    test_docs = {item["doc"] for item in test_items}
    training_items = [item for item in map(build_learnable_item, range(30)) if item["doc"] not in test_docs]
    _, summary = predict_items([*training_items[:5], *test_items[:20]], out)
    assert "trained or validated on 5, which are left out of its accuracy. Of the 20 others" in summary

    shutil.rmtree(out / "settings")
    with pytest.raises(BadInputError, match="is the only copy"):
        run_study(epochs=2)


@pytest.mark.parametrize(
    ("query", "format", "is_moved"),
    [
        ("len() is _ .", "in-document", True),
        ("It is ( ) .", "in-document", False),
        ("len() is _ .", "option-separate", False),
    ],
)
def test_stored_results_are_invalidated_if_the_blank_moved(query, format, is_moved):
    assert bool(hash_moved_blanks(build_design(format=format), [Item("", "", query, ("x", "y"))])) is is_moved


@pytest.mark.parametrize(("name", "system_count"), [("choice.toml", 9), ("choice-small.toml", 6)])
def test_bundled_study_configs_are_valid(name, system_count):
    assert len(StudySettings.build(Path(__file__).parents[2] / "infra" / name).systems) == system_count


@pytest.mark.slow
def test_demo_reports_every_analysis_section(tmp_path, prefect_server):
    result = runs.run_command("choice", "demo", cwd=tmp_path, env=prefect_server)
    assert result.returncode == 0, result.stderr
    assert "model-written" in result.stdout
    assert (
        "attentive-reader, option-separate (rate 0.1"
        in runs.run_command("status", tmp_path / "runs/choice-demo").stdout
    )
    page = (tmp_path / "runs/choice-demo/report.html").read_text()
    assert all(text in page for text in ("by model", "by format", "E1 (negation)", "fool the most systems"))
