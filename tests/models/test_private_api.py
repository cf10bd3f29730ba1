"""Contract tests: an upgrade that changes a private API of a dependency fails here."""

from pathlib import Path

import prefect
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional
from transformers import T5ForConditionalGeneration, TrainingArguments

from distractor.models import private_api

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")


@needs_onednn
@pytest.mark.parametrize(("operation", "activation"), [("none", torch.nn.Identity()), ("relu", functional.relu)])
def test_onednn_matmul_equals_a_linear_layer(operation, activation):
    x, weight = torch.randn(5, 8), torch.randn(3, 8)
    output = private_api.apply_onednn_linear(x, private_api.pack_onednn_weight(weight), operation, "")
    torch.testing.assert_close(output, activation(functional.linear(x, weight)))


def test_fused_addmm_applies_relu():
    bias, x, matrix = torch.randn(3), torch.randn(5, 8), torch.randn(8, 3)
    torch.testing.assert_close(private_api.apply_addmm_relu(bias, x, matrix), (bias + x @ matrix).relu())


def test_bf16_support_is_reported_for_every_cpu_with_avx512():
    assert private_api.is_onednn_bf16_supported() >= (torch.backends.cpu.get_cpu_capability() == "AVX512")


def test_flash_attention_is_unscaled_and_returns_its_log_denominators():
    query, key, value = torch.randn(3, 1, 2, 4, 8)
    mask = torch.tensor([0, 0, 0, -torch.inf]).view(1, 1, 1, 4)
    output, log_denominator = private_api.apply_cpu_flash_attention(query, key, value, mask)
    logits = query @ key.mT + mask
    torch.testing.assert_close((output, log_denominator), (logits.softmax(-1) @ value, logits.logsumexp(-1)))


def test_a_model_reports_its_attention_and_is_saved_without_its_key_mapping(tiny_reader, tmp_path):
    mapping = {r"^encoder\.encoder\.": "encoder."}
    model = T5ForConditionalGeneration.from_pretrained(tiny_reader, key_mapping=mapping, attn_implementation="eager")
    assert private_api.get_attention_implementation(model) == "eager"
    assert hasattr(model, "_weight_conversions")
    private_api.clear_weight_conversions(model)
    model.save_pretrained(tmp_path)
    assert not any(name.startswith("encoder.encoder.") for name in load_file(tmp_path / "model.safetensors"))


def test_limit_to_one_gpu_restores_the_per_device_batch_size(tmp_path):
    arguments = TrainingArguments(tmp_path, per_device_train_batch_size=2, use_cpu=True)
    arguments._n_gpu = 4
    assert arguments.train_batch_size == 8
    private_api.limit_to_one_gpu(arguments)
    assert arguments.train_batch_size == 2


@pytest.mark.parametrize("name", ["EPHEMERAL", "FINAL", "WEBSERVER_ONLY"])
def test_prefect_still_reads_the_variables_that_configure_the_private_server(name):
    assert f"PREFECT__SERVER_{name}" in (Path(prefect.__file__).parent / "server/api/server.py").read_text()
