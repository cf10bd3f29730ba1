"""In-process training of one setting."""

import polars as pl
import pytest
import torch
from safetensors.torch import load_file

from distractor.errors import BadInputError
from distractor.pipelines.choice.loading import load_choice_model
from distractor.pipelines.choice.manifest import read_staged_items
from distractor.pipelines.choice.planning import plan_study
from distractor.pipelines.choice.prediction import predict_items
from distractor.pipelines.choice.trainer import ChoiceTrainer, train_setting
from distractor.settings.choice import ChoiceTrainSettings
from distractor.storage.locations import open_store
from distractor.storage.tables import stage_frames
from distractor.training.progress import read_progress
from support.choice import build_learnable_item, save_encoder
from support.questions import write_lines


@pytest.fixture
def build_plan(tmp_path):
    def build(model="bert", items=200, out="out", **overrides):
        location = model if model == "attentive-reader" else save_encoder(tmp_path / model, model)
        data = write_lines(tmp_path / "data.jsonl", map(build_learnable_item, range(items)))
        settings = ChoiceTrainSettings.build(data=data, model=location, out=tmp_path / out, **overrides)
        return plan_study(settings.to_study())

    return build


def run_training(plan):
    study, staged = plan
    store, (setting,) = open_store(study.settings.out), study.planned
    stage_frames(store, staged)
    train_setting(store, setting, "cpu")
    return store, setting, setting.open_store(store)


@pytest.mark.slow
@pytest.mark.parametrize(
    "system",
    [
        {"method": "independent"},
        {"format": "in-document"},
        # A randomly initialized model must first learn which tokens belong to which segment.
        {"method": "pair-embedded", "items": 2000, "epochs": 2, "learning_rate": 1.5e-3},
        {"method": "all-embedded", "items": 2000, "epochs": 3, "learning_rate": 1.5e-3},
        {"method": "pair-concatenated"},
        {"model": "openai-gpt"},
        {"model": "attentive-reader", "learning_rate": 1, "epochs": 8, "items": 150},
    ],
    ids=lambda system: next(iter(system.values())),
)
def test_each_model_and_method_learns_the_task_and_reloads(build_plan, system):
    store, setting, setting_store = run_training(
        build_plan(**{"learning_rate": 3e-3, "batch_size": 8, "epochs": 5, "dropout": 0} | system)
    )
    assert read_progress(setting_store).best.validation == 1
    saved = load_choice_model(setting_store.fetch("config.json").parent, "trained")
    assert predict_items(saved, read_staged_items(store, setting.inputs["dev"]), "fp32")["correct"].all()


def test_resumed_training_matches_uninterrupted_weights(build_plan, monkeypatch):
    overrides = {"items": 20, "batch_size": 8, "epochs": 3, "method": "pair-embedded", "learning_rate": 1e-3}
    *_, uninterrupted = run_training(build_plan(out="uninterrupted", **overrides))
    original_step, steps = ChoiceTrainer.training_step, []

    def interrupt_fifth_step(self, *arguments):
        steps.append(self.state.global_step + 1)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return original_step(self, *arguments)

    monkeypatch.setattr(ChoiceTrainer, "training_step", interrupt_fifth_step)
    with pytest.raises(KeyboardInterrupt):
        run_training(build_plan(**overrides))
    *_, resumed = run_training(build_plan(**overrides))
    assert steps == [1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 9]
    torch.testing.assert_close(
        *(load_file(setting_store.fetch("model.safetensors")) for setting_store in (resumed, uninterrupted)),
        atol=0,
        rtol=0,
    )
    assert pl.DataFrame.equals(
        *(
            pl.read_parquet(setting_store.read("predictions/epoch-3.parquet"))
            for setting_store in (resumed, uninterrupted)
        )
    )


def test_a_batch_larger_than_the_training_split_reads_each_item_once(build_plan, monkeypatch):
    original_loss, item_ids = ChoiceTrainer.compute_summed_loss, []

    def record_item_ids(self, examples):
        item_ids.extend(example.item.id for example in examples)
        return original_loss(self, examples)

    monkeypatch.setattr(ChoiceTrainer, "compute_summed_loss", record_item_ids)
    store, setting, _ = run_training(build_plan(items=10, batch_size=32, epochs=1))
    assert sorted(item_ids) == sorted(item.id for item in read_staged_items(store, setting.inputs["train"]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": "openai-gpt", "method": "pair-embedded"}, "segment embeddings"),
        ({"model": "distilbert", "method": "all-embedded"}, "segment embeddings"),
        ({"model": "attentive-reader", "format": "in-document"}, "only independent and option-separate"),
        ({"model": "openai-gpt", "max_tokens": 49}, "accepts at most 48"),
        (
            {"method": "all-embedded", "format": "in-document", "max_tokens": 16, "fields": {"question": "doc"}},
            "Only the doc",
        ),
        ({"glove": "vectors.txt"}, "Only the Attentive Reader"),
    ],
)
def test_unsupported_configuration_is_rejected_before_training(build_plan, overrides, message):
    with pytest.raises(BadInputError, match=message):
        build_plan(items=20, **overrides)
