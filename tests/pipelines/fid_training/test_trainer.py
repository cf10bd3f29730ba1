"""In-process training of one seed."""

import json
import random

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM, T5Config, T5ForConditionalGeneration

from distractor.api import score_question
from distractor.errors import WorkFailedError
from distractor.models.weights import load_t5
from distractor.pipelines.fid_training.manifest import open_seed_store
from distractor.pipelines.fid_training.planning import plan_training
from distractor.pipelines.fid_training.trainer import FidTrainer, train_seed
from distractor.settings import TrainSettings
from distractor.storage.locations import open_store
from distractor.training.progress import read_progress
from support import tiny
from support.questions import WORDS, build_record, write_lines


@pytest.fixture
def run_training(tmp_path, tiny_reader):
    def run(out="out", records=None, **overrides):
        data = write_lines(tmp_path / "data.jsonl", records or [build_record(number) for number in range(9)])
        store = open_store(str(tmp_path / out))
        recipe = {"model": tiny_reader, "steps": 7, "batch_size": 3, "validate_every": 2, "learning_rate": 1e-2}
        plan = plan_training(TrainSettings.build(data=data, out=store.location, **recipe | overrides), store)
        plan.stage(store)
        store.write(plan.training.KEY, plan.training.model_dump_json().encode())
        train_seed(store, plan.training, 0)
        return tmp_path / out / "seeds/0", read_progress(open_seed_store(store, 0))

    return run


def mock_validation(monkeypatch, scores):
    """Make validation return `scores[step]`. Return a dict that records the lm_head weights at each validation."""
    weights = {}

    def validate(self):
        weights[self.state.global_step] = self.model.lm_head.weight.detach().clone()
        return scores[self.state.global_step]

    monkeypatch.setattr(FidTrainer, "validate", validate)
    return weights


def build_two_passage_record(number):
    """Return a record whose answer is the sum modulo 3 of two passages' words. One passage alone is uninformative."""
    rng = random.Random(number)
    first, second = rng.randrange(3), rng.randrange(3)
    texts = [f"ash {WORDS[3 + first]}", f"bay {WORDS[6 + second]}"]
    passages = [{"text": text, "has_answer": True} for text in rng.sample(texts, 2)]
    return {"question": f"cod {number}", "answers": [WORDS[9 + (first + second) % 3]], "ctxs": passages}


def test_a_tiny_model_learns_a_task_that_needs_two_passages_at_once(run_training, tmp_path):
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 96, "num_heads": 4, "num_layers": 1, "num_decoder_layers": 1}
    config = T5Config(**sizes, vocab_size=len(tiny.build_tokenizer()), decoder_start_token_id=0, dropout_rate=0)
    T5ForConditionalGeneration(config).save_pretrained(tmp_path / "blank")
    tiny.build_tokenizer().save_pretrained(tmp_path / "blank")
    recipe = {
        "model": tmp_path / "blank",
        "steps": 300,
        "batch_size": 16,
        "validate_every": 300,
        "template": "{text} {question}",
    }
    records = [build_two_passage_record(number) for number in range(300)]
    reader, progress = run_training(records=records, passage_tokens=8, **recipe)
    assert progress.best.validation == 1

    def compute_accuracy(passage_count):
        held_out = [build_two_passage_record(number) for number in range(300, 330)]
        results = [
            score_question(
                r["question"], r["answers"], [*r["ctxs"][:passage_count], "cod"], reader, copies=[1], answer_tokens=2
            )
            for r in held_out
        ]
        return sum(rows["base_exact_match"][0] for rows in results) / len(results)

    assert compute_accuracy(2) == 1
    assert compute_accuracy(1) < 0.6


@pytest.mark.parametrize("variant", ["t5", "flan"])
def test_best_checkpoint_is_saved_as_standard_transformers_model(run_training, tmp_path, monkeypatch, variant):
    weights = mock_validation(monkeypatch, {2: 0.1, 4: 0.5, 6: 0.2, 7: 0.3})
    base_model = tiny.save_reader(tmp_path / "start", variant)
    reader, progress = run_training(model=base_model, end_token=False, passage_tokens=20)
    assert (progress.finished, progress.best.step, [point.step for point in progress.curve]) == (
        True,
        4,
        [*range(1, 8)],
    )
    loaded = AutoModelForSeq2SeqLM.from_pretrained(reader)
    assert torch.equal(loaded.lm_head.weight, weights[4])
    assert loaded.config.scale_decoder_outputs == load_t5(base_model, "start").config.scale_decoder_outputs
    assert (loaded.lm_head.weight is loaded.shared.weight) == (variant == "t5")
    prompt = json.loads((reader / "fid_prompt.json").read_text())
    assert (prompt["end_token"], prompt["passage_tokens"]) == (False, 20)
    assert not list((reader / "checkpoints").iterdir())


@pytest.mark.parametrize(
    ("scores", "precision"), [({2: 0, 4: 0, 6: 0, 7: 1}, "bf16"), ({2: 1, 4: 0, 6: 0, 7: 0}, "fp32")]
)
@pytest.mark.usefixtures("any_cpu_has_bf16")
def test_resumed_training_matches_uninterrupted_weights(run_training, monkeypatch, scores, precision):
    mock_validation(monkeypatch, scores)
    overrides = {"negatives": 2, "negatives_by": "random", "precision": precision}
    uninterrupted, expected = run_training("uninterrupted", **overrides)
    original_step, steps = FidTrainer.training_step, []

    def interrupt_sixth_step(self, *arguments):
        steps.append(self.state.global_step + 1)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return original_step(self, *arguments)

    monkeypatch.setattr(FidTrainer, "training_step", interrupt_sixth_step)
    with pytest.raises(KeyboardInterrupt):
        run_training(**overrides)
    resumed, progress = run_training(**overrides)
    assert steps == [1, 2, 3, 4, 5, 6, 5, 6, 7]
    assert progress == expected
    torch.testing.assert_close(
        *(load_file(directory / "model.safetensors") for directory in (resumed, uninterrupted)), atol=0, rtol=0
    )


def test_non_finite_loss_stops_training(run_training, tmp_path):
    records = [build_record(number) | {"question": f"poison {number}"} for number in range(4)]
    with pytest.raises(WorkFailedError, match="not finite at step 1"):
        run_training(records=records, model=tiny.inject_nan(tiny.save_reader(tmp_path / "start")))
