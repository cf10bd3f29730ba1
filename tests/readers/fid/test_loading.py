import gc
import json
import weakref
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

from distractor.errors import BadInputError, WorkFailedError
from distractor.models.cache import ModelCache, ModelSlot
from distractor.models.checkpoint import Checkpoint, resolve_checkpoint
from distractor.pipelines.audit.evaluation import load_evaluator
from distractor.pipelines.audit.reader_resolution import resolve_reader
from distractor.readers.fid.backend import FidBackend
from distractor.readers.protocol import ReaderOptions, Request
from distractor.settings import AuditSettings
from support import tiny
from support.questions import build_question
from support.readers import evaluate_question, load_reader

OPTIONS = ReaderOptions(device="cpu")


@pytest.fixture
def directory(tmp_path):
    return tiny.save_reader(tmp_path)


def load_fid(directory, options=OPTIONS):
    return load_reader(directory, options)


def compute_loglik(reader):
    return evaluate_question(reader, build_question(0), [Request((1, 2))])[0].loglik


@pytest.mark.parametrize("model_type", ["bart", "bert", "umt5", "longt5"])
def test_unsupported_architecture_is_rejected_by_name(tmp_path, model_type):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises(BadInputError, match=f"has model_type '{model_type}'"):
        load_fid(tmp_path)


@pytest.mark.parametrize("name", ["encoder.block.1.layer.0.SelfAttention.q.weight", "lm_head.weight"])
def test_missing_weight_is_rejected_by_name(directory, name):
    tiny.edit_weights(directory, lambda weights: weights.pop(name))
    with pytest.raises(BadInputError, match=name):
        load_fid(directory)


def test_weight_of_the_wrong_shape_is_rejected_by_name(directory):
    tiny.edit_weights(directory, lambda weights: weights.update({"encoder.final_layer_norm.weight": torch.ones(3)}))
    with pytest.raises(BadInputError, match=r"encoder\.final_layer_norm\.weight"):
        load_fid(directory)


@pytest.mark.parametrize(
    ("name", "message"),
    [("tokenizer.json", "no tokenizer"), ("model.safetensors", "no weights"), ("config.json", "no readable config")],
)
def test_missing_file_is_reported(directory, name, message):
    (directory / name).unlink()
    with pytest.raises(BadInputError, match=message):
        load_fid(directory)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_truncated_file_is_rejected(directory, name):
    (directory / name).write_bytes((directory / name).read_bytes()[:500])
    with pytest.raises(BadInputError, match="cannot be read"):
        load_fid(directory)


def test_a_mistyped_path_is_not_looked_up_on_the_hub(tmp_path):
    with pytest.raises(BadInputError, match=r"Model directory .* does not exist"):
        load_fid(tmp_path / "absent")


def test_pickled_weights_give_the_same_reader(directory):
    expected = compute_loglik(load_fid(directory))
    torch.save(load_file(directory / "model.safetensors"), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    assert compute_loglik(load_fid(directory)) == expected


def test_digest_covers_only_weights_config_and_tokenizer(directory):
    digests = [resolve_checkpoint(str(directory)).digest]
    (directory / "optimizer.pt").write_text("not the model")
    assert resolve_checkpoint(str(directory)).digest == digests[0]
    for name in ("model.safetensors", "config.json", "tokenizer.json"):
        (directory / name).write_bytes((directory / name).read_bytes() + b" ")
        digests.append(resolve_checkpoint(str(directory)).digest)
    assert len(set(digests)) == 4


def test_reader_is_cached_by_content_not_by_path(directory):
    def get_cached_reader():
        backend, checkpoint, settings = resolve_reader(str(directory), AuditSettings(data="given", reader="given"))
        return load_evaluator(backend, checkpoint, None, settings).reader

    first = get_cached_reader()
    assert get_cached_reader() is first
    tiny.save_reader(directory, seed=1)
    assert compute_loglik(get_cached_reader()) == compute_loglik(load_fid(directory)) != compute_loglik(first)


def test_weights_replaced_after_resolution_are_rejected(directory):
    checkpoint = resolve_checkpoint(str(directory))
    tiny.save_reader(directory, seed=1)
    with pytest.raises(BadInputError, match="changed after this run began"):
        FidBackend().load_reader(checkpoint, OPTIONS)


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_loaded_reader_is_unaffected_when_its_file_is_overwritten_in_place(directory, engine):
    reader = load_fid(directory, ReaderOptions(engine=engine, device="cpu"))
    expected = compute_loglik(reader)
    with (directory / "model.safetensors").open("r+b") as file:
        file.write(bytes((directory / "model.safetensors").stat().st_size))
    assert compute_loglik(reader) == expected


def test_interrupted_download_on_a_worker_raises_work_failed_error(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=RuntimeError("connection reset")))
    with pytest.raises(WorkFailedError, match="download of some/model failed: connection reset"):
        Checkpoint("some/model", "0" * 40, "digest").fetch_directory()


def test_frozen_model_is_collected_on_eviction_and_a_first_load_does_not_unfreeze():
    def build_cyclic_model():
        model = torch.nn.Module()
        model.cycle = [model]
        return model

    cache = ModelCache()
    gc.freeze()
    try:
        first = weakref.ref(cache.get_or_load(ModelSlot.MAIN, "first", build_cyclic_model))
        assert gc.get_freeze_count()
        gc.freeze()
        assert cache.get_or_load(ModelSlot.MAIN, "second", first) is None  # collected before the next one loads
    finally:
        gc.unfreeze()


@pytest.mark.parametrize("has_base_weights", [True, False])
def test_checkpoint_with_an_adapter_is_rejected(tmp_path, has_base_weights):
    if has_base_weights:
        tiny.save_reader(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(BadInputError, match=r"PEFT adapter.*merge_and_unload"):
        resolve_checkpoint(str(tmp_path))
