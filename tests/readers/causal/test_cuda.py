"""Decoder-only readers on a GPU. Needs only torch, transformers, accelerate and pytest, and runs on Python 3.12."""

import gc
import json
from dataclasses import replace

import gpu_causal
import pytest
import torch
import workload
from transformers import AutoConfig, AutoModelForCausalLM

from distractor.errors import BadInputError
from distractor.models import placement
from distractor.readers.causal import loading
from distractor.readers.causal.fast import Budget
from distractor.readers.protocol import ChatPrompt, ReaderOptions, Request

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")

QUESTION = workload.generate_question(0)
REQUESTS = list(map(Request, [(), (1,), (1, 2), (1, 2, 2), (1, 3), (4, 3, 2, 1)]))
SIZES = {"vocab_size": 512, "hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 6}
SIZES |= {"intermediate_size": 400, "num_key_value_heads": 2, "initializer_range": 0.05}
MODELS = {
    "qwen3": SIZES | {"head_dim": 128},
    "mistral": SIZES | {"head_dim": 80, "sliding_window": 100},
    "gemma3_text": SIZES | {"hidden_size": 240, "head_dim": 256, "sliding_window": 100, "sliding_window_pattern": 2},
    "gpt2": {"vocab_size": 512, "n_embd": 256, "n_layer": 2, "n_head": 4},
    "gemma2": SIZES | {"hidden_size": 240, "head_dim": 64},  # cannot share prefixes
}


def save_model(directory, model_type="qwen3", dtype=torch.bfloat16, edit=lambda model: None):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **MODELS[model_type], eos_token_id=2))
    with torch.no_grad():
        edit(model)
    model.to(dtype).save_pretrained(directory)
    gpu_causal.build_tokenizer(512).save_pretrained(directory)
    return directory


def load_reader(directory, device="cuda", **options):
    return loading.load_causal_reader(directory, "tiny", ReaderOptions(ChatPrompt(), 4, device=device, **options))


def assert_equals_cpu_reference(reader, directory, tolerance=1e-4, question=QUESTION):
    reference = load_reader(directory, "cpu", engine="reference")
    actual, expected = (item.open(question).evaluate(REQUESTS) for item in (reader, reference))
    assert [r.loglik for r in actual] == pytest.approx([r.loglik for r in expected], abs=tolerance)
    assert tolerance > 1e-4 or [r.answer for r in actual] == [r.answer for r in expected]


@pytest.mark.parametrize(
    ("model_type", "dtype"),
    [*((name, torch.bfloat16) for name in MODELS), ("qwen3", torch.float16), ("qwen3", torch.float32)],
)
def test_default_precision_keeps_the_stored_dtype_and_equals_the_reference(tmp_path, model_type, dtype):
    reader = load_reader(directory := save_model(tmp_path, model_type, dtype))
    assert [warning for warning in reader.warnings if model_type != "gemma2" or "prefixes" not in warning] == []
    matrices = [parameter for parameter in reader.engine.model.parameters() if parameter.dim() > 1]
    assert {(matrix.dtype, matrix.device.type) for matrix in matrices} == {(dtype, "cuda")}
    assert_equals_cpu_reference(reader, directory)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.03), ("bf16", 0.25)])
def test_16_bit_precision_is_near_the_reference(tmp_path, precision, tolerance):
    reader = load_reader(directory := save_model(tmp_path), precision=precision)
    assert reader.warnings == ()
    assert_equals_cpu_reference(reader, directory, tolerance)


def test_reference_engine_equals_that_on_the_cpu(tmp_path):
    assert_equals_cpu_reference(load_reader(directory := save_model(tmp_path), engine="reference"), directory)


def test_fp16_overflow_is_repeated_in_fp32(tmp_path):
    def inject_overflow(model):
        layer, embeddings = model.model.layers[0], model.model.embed_tokens.weight
        embeddings[:, 0], layer.self_attn.o_proj.weight[0] = 0, 0
        embeddings[500, 0] = 100
        layer.mlp.gate_proj.weight[0, 0] = layer.mlp.up_proj.weight[0, 0] = 100

    reader = load_reader(directory := save_model(tmp_path, dtype=torch.float16, edit=inject_overflow), precision="fp16")
    assert reader.warnings == ()
    assert_equals_cpu_reference(reader, directory, question=replace(QUESTION, text="word500"))


def test_the_only_synchronization_is_each_download(tmp_path):
    reader = load_reader(save_model(tmp_path))
    reader.engine.budget = replace(reader.engine.budget, step_tokens=100)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as records:
            reader.open(QUESTION).evaluate([Request(request.context, answer=False) for request in REQUESTS])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(record.message) for record in records) == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_linear_kernel_is_unbiased_over_a_long_sum(dtype):
    from distractor.models.split_linear import apply_split_linear

    torch.manual_seed(0)
    x, weight = torch.rand(300, 14_336, device="cuda"), torch.rand(256, 14_336, device="cuda").to(dtype)
    assert abs((apply_split_linear(x, weight) / (x.double() @ weight.double().T)).mean() - 1) < 1e-6


def test_model_larger_than_all_gpus_is_refused_without_allocating(tmp_path):
    path = save_model(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"vocab_size": 2 * 10**9}))
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes = torch.cuda.memory_allocated()
    with pytest.raises(BadInputError, match=r"take 2048\.0 GB as bfloat16.*GB free"):
        load_reader(tmp_path)
    assert torch.cuda.max_memory_allocated() == allocated_bytes


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_model_spreads_over_two_gpus(tmp_path, monkeypatch):
    weight_bytes = placement.count_weight_bytes(load_reader(directory := save_model(tmp_path)).engine.model)
    with monkeypatch.context() as patch:
        patch.setattr(placement, "_count_reserved_bytes", lambda *_: 0)
        patch.setattr(
            loading, "measure_free_memory", lambda _: {torch.device("cuda", i): weight_bytes - 1 for i in (0, 1)}
        )
        reader = load_reader(directory)
    assert ({parameter.device.index for parameter in reader.engine.model.parameters()}, reader.warnings) == ({0, 1}, ())
    reader.engine.budget = Budget(100, 0, 2**20)
    assert_equals_cpu_reference(reader, directory)
