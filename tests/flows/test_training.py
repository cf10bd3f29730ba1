"""Training and the paper's study, through a real Prefect server and Dask worker."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from distractor.api import open_run
from distractor.errors import BadInputError, WorkFailedError
from distractor.export import export_negatives
from distractor.flows import calls
from distractor.flows.runtime import training_dispatch
from distractor.models.checkpoint import resolve_checkpoint
from distractor.pipelines.fid_training.manifest import TrainingManifest, open_seed_store
from distractor.pipelines.status import get_run_status
from distractor.settings import AuditSettings, ExportSettings, PaperSettings, TrainSettings
from distractor.storage.lease import acquire_lease
from distractor.storage.locations import open_store
from support import tiny
from support.questions import build_record, write_lines

TRAIN_OPTIONS = {"steps": 4, "batch_size": 2, "validate_every": 2, "learning_rate": 1e-2, "passage_tokens": 20}


@pytest.fixture
def data(tmp_path):
    return write_lines(tmp_path / "train.jsonl", [build_record(number) for number in range(8)])


def test_seeds_can_be_added_and_the_best_seed_is_published(tmp_path, data, tiny_reader, scheduler, monkeypatch):
    def train_reader(**overrides):
        options = TRAIN_OPTIONS | overrides
        return calls.train(TrainSettings.build(data=data, model=tiny_reader, out=out, scheduler=scheduler, **options))

    out = tmp_path / "out"
    train_reader(seeds="1")
    modified_time = (out / "seeds/1/model.safetensors").stat().st_mtime_ns
    assert "step" in train_reader(seeds="1,2").findings[0]
    assert (out / "seeds/1/model.safetensors").stat().st_mtime_ns == modified_time
    status = get_run_status(str(out))
    digests = {seed: resolve_checkpoint(str(out / f"seeds/{seed}")).digest for seed in (1, 2)}
    assert (status.state, len(set(digests.values()))) == ("complete", 2)
    assert resolve_checkpoint(str(out)).digest == digests[TrainingManifest.read(open_store(str(out))).best_seed]
    curves = pl.read_parquet(out / "curves.parquet")
    assert (curves.height, curves.drop_nulls("exact_match")["step"].to_list()) == (8, [2, 4, 2, 4])
    assert (out / "figures/curves.png").exists()

    monkeypatch.delattr(training_dispatch, "connect_cluster")
    (out / "model.safetensors").write_bytes(b"cut off")
    train_reader(seeds=[best_seed := TrainingManifest.read(open_store(str(out))).best_seed])
    assert resolve_checkpoint(str(out)).digest == digests[best_seed]
    (out / f"seeds/{best_seed}/model.safetensors").write_bytes(b"cut off")
    with pytest.raises(BadInputError, match="is missing or corrupt"):
        train_reader(seeds=[best_seed])
    assert resolve_checkpoint(str(out)).digest == digests[best_seed]
    with pytest.raises(BadInputError, match="steps was 4 and is now 5; the questions or their passages differ"):
        train_reader(steps=5, limit=7)

    shutil.rmtree(out / "seeds")  # the published reader is now the only copy
    with pytest.raises(BadInputError, match="learning_rate was"):
        train_reader(seeds=[best_seed], learning_rate=1e-3)
    with pytest.raises(BadInputError, match=f"seeds/{best_seed} is missing"):
        train_reader(seeds=[3])
    (out / "curves.parquet").unlink()
    with (
        acquire_lease(open_seed_store(open_store(str(out)), 1)),
        pytest.raises(BadInputError, match="learning_rate was"),
    ):
        train_reader(learning_rate=1e-3)  # as if a stopped flow's worker were still training


def test_audit_flags_training_questions_of_every_ancestor_model(tmp_path, data, tiny_reader, scheduler):
    second_data = write_lines(tmp_path / "later.jsonl", map(build_record, range(8, 12)))
    for questions, model, out in ((data, tiny_reader, "first"), (second_data, tmp_path / "first", "second")):
        calls.train(
            TrainSettings.build(data=questions, model=model, out=tmp_path / out, scheduler=scheduler, **TRAIN_OPTIONS)
        )
    reader = shutil.copytree(tmp_path / "second/seeds/0", tmp_path / "copied")
    shutil.rmtree(tmp_path / "first")
    settings = {"experiments": "scores", "sentence_model": "", "answer_tokens": 3, "scheduler": scheduler}
    audited = write_lines(tmp_path / "audited.jsonl", map(build_record, range(12)))
    outcome = calls.audit(AuditSettings.build(data=audited, reader=reader, out=tmp_path / "run", **settings))
    assert outcome.findings[0].startswith("Nothing could be measured: the reader has seen every audited question")
    assert open_run(outcome.out).questions()["in_training"].to_list() == [True] * 12
    export = ExportSettings.build(run=outcome.out, format="fid", to=tmp_path / "hard.jsonl", hard_cutoff=-1e-6)
    assert export_negatives(export).negatives > 0


def test_failed_seed_fails_the_flow_and_publishes_no_reader(tmp_path, scheduler):
    model, out = tiny.inject_nan(tiny.save_reader(tmp_path / "model")), tmp_path / "out"
    data = write_lines(tmp_path / "data.jsonl", [build_record(n) | {"question": f"poison {n}"} for n in range(4)])
    with pytest.raises(WorkFailedError, match="seed 0: The loss is not finite"):
        calls.train(TrainSettings.build(data=data, model=model, out=out, scheduler=scheduler, **TRAIN_OPTIONS))
    assert get_run_status(str(out)).state.startswith("failed")
    assert not (out / "config.json").exists()


@pytest.mark.slow
def test_paper_flow_trains_audits_compares_and_reports(tmp_path, data, tiny_reader, scheduler):
    records = [build_record(number, positives=1 if number % 4 == 0 else 2) for number in range(20, 36)]
    audit = {
        "data": write_lines(tmp_path / "eval.jsonl", [build_record(0), *records]),
        "min_positives": 2,
        "min_negatives": 4,
    }
    audit |= {"sentence_model": "", "answer_tokens": 3}
    train, out = TRAIN_OPTIONS | {"data": data, "model": tiny_reader, "seeds": [1, 2]}, tmp_path / "out"
    outcome = calls.paper(PaperSettings.build(out=out, scheduler=scheduler, train=train, audit=audit))

    runs = [open_run(out / f"audits/seed-{seed}") for seed in (1, 2)]
    assert [(run.questions().height, run.manifest.settings.passage_tokens) for run in runs] == [(12, 20)] * 2
    assert runs[0].tables()["basis"]["metric"].item() == "fid_exact_match"
    assert runs[0].manifest.settings.matching == "fid"
    assert TrainingManifest.read(open_store(str(out / "readers"))).settings.matching == "fid"
    assert runs[0].manifest.fingerprint != runs[1].manifest.fingerprint
    assert pl.read_parquet(out / "seeds/tables/agreement.parquet")["negatives"].item() == 48
    assert pl.read_parquet(out / "tables/score_histogram.parquet")["negatives"].sum() == 96
    assert outcome.findings[0].startswith("Accuracy falls with negatives")
    assert "46.8%" in (out / "report.html").read_text()
    assert json.loads((out / "paper.json").read_text())["train"]["seeds"] == [1, 2]


@pytest.mark.parametrize("name", ["paper.toml", "paper-small.toml"])
def test_bundled_paper_configs_are_valid(name):
    settings = PaperSettings.build(Path(__file__).parents[2] / "infra" / name)
    assert (settings.audit.min_positives, settings.audit.min_negatives) == (8, 64)
