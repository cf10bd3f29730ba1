"""Checkpoints as the original FiD code writes them."""

import json
import os
import re

import pytest
import torch
from safetensors.torch import load_file

from distractor.api import score_question
from distractor.errors import BadInputError
from distractor.models import tokenizers
from distractor.models.weights import load_t5
from distractor.pipelines.audit.reader_resolution import resolve_reader
from distractor.settings import ResultSettings
from support import tiny
from support.questions import build_record

# The config keys that transformers 3.0.2 wrote. It had neither tie_word_embeddings nor feed_forward_proj.
LEGACY_CONFIG_KEYS = (
    "model_type d_ff d_kv d_model num_heads num_layers vocab_size decoder_start_token_id eos_token_id pad_token_id"
)


class AbortOnUnpickle:
    def __reduce__(self):
        return os.abort, ()


@pytest.fixture
def standard(tmp_path, monkeypatch):
    directory = tiny.save_reader(tmp_path / "plain", "t5")
    monkeypatch.setattr(tokenizers, "_PUBLISHED_TOKENIZER", str(directory))
    return directory


def save_published(standard, architecture, wrapped, missing_key=None):
    weights = load_file(standard / "model.safetensors")
    weights |= dict.fromkeys(
        ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"], weights["shared.weight"]
    )
    weights["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"] = torch.randn(32, 4)
    weights.pop(missing_key, None)
    if wrapped:
        weights = {
            re.sub(r"^encoder\.", "encoder.encoder.", re.sub(r"^(encoder\.block\.\d+)\.", r"\1.module.", name)): weight
            for name, weight in weights.items()
        }
    (directory := standard.with_name("published")).mkdir()
    torch.save(weights, directory / "pytorch_model.bin")
    torch.save(AbortOnUnpickle(), directory / "optimizer.pth.tar")
    config = json.loads((standard / "config.json").read_text())
    legacy = {name: config[name] for name in [*LEGACY_CONFIG_KEYS.split(), "relative_attention_max_distance"]}
    (directory / "config.json").write_text(json.dumps(legacy | {"architectures": [architecture], "n_positions": 512}))
    return directory


def compute_logliks(directory, **options):
    record = build_record(0)
    table = score_question(record["question"], record["answers"], record["ctxs"], directory, answer_tokens=2, **options)
    return table["loglik"].to_list()


@pytest.mark.parametrize(
    ("architecture", "wrapped"),
    [
        ("FiDT5", True),
        ("FiDT5", False),
        ("T5ForConditionalGeneration", True),
        ("FusionInDecoderForConditionalGeneration", False),
    ],
)
def test_published_checkpoint_loads_unmodified_and_defaults_to_no_end_token(standard, architecture, wrapped):
    published = save_published(standard, architecture, wrapped)
    assert compute_logliks(published) == compute_logliks(standard, end_token=False) != compute_logliks(standard)
    assert compute_logliks(published, end_token=True) == compute_logliks(standard)


def test_wrapped_checkpoint_is_saved_with_standard_keys(standard, tmp_path):
    load_t5(save_published(standard, "FiDT5", True), "published").save_pretrained(tmp_path / "trained")
    assert load_file(tmp_path / "trained/model.safetensors").keys() == load_file(standard / "model.safetensors").keys()


def test_wrapped_checkpoint_with_a_missing_weight_is_rejected(standard):
    with pytest.raises(BadInputError, match=r"lacks weights.*encoder\.block\.1"):
        compute_logliks(
            save_published(standard, "FiDT5", True, missing_key="encoder.block.1.layer.0.SelfAttention.q.weight")
        )


@pytest.mark.parametrize(("zipped", "cause"), [(True, "cannot be read"), (False, "before PyTorch 1.6")])
def test_pickle_that_could_execute_code_is_rejected(standard, zipped, cause):
    directory = save_published(standard, "FiDT5", True)
    torch.save(AbortOnUnpickle(), directory / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(BadInputError, match=cause):
        compute_logliks(directory)


def test_prompt_file_supplies_the_default_settings(standard):
    (standard / "fid_prompt.json").write_text(json.dumps({"template": "{question} {text}", "passage_tokens": 20}))
    settings = resolve_reader(str(standard), ResultSettings(passage_tokens=30))[2]
    assert (settings.template, settings.passage_tokens, settings.end_token) == ("{question} {text}", 30, True)


@pytest.mark.parametrize("content", ["{", '{"template": "{x}"}', '{"length": 3}'])
def test_invalid_prompt_file_is_rejected(standard, content):
    (standard / "fid_prompt.json").write_text(content)
    with pytest.raises(BadInputError):
        resolve_reader(str(standard), ResultSettings())
