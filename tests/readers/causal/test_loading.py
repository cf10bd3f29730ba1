"""The path that a decoder-only reader takes on a GPU, run on the CPU: storage, placement, kernels and fp16."""

import json
import pkgutil
import sys
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from distractor.errors import BadInputError, WorkFailedError
from distractor.models import weights
from distractor.models.placement import count_weight_bytes
from distractor.models.upcasting import apply_upcast_linear, route_fp32_linear_layers
from distractor.readers.causal import fast, loading
from distractor.readers.causal.fast import Budget, FastEngine
from distractor.readers.causal.tokens import load_causal_tokenizer
from distractor.readers.protocol import ChatPrompt, ReaderOptions, Request
from support import causal, tiny
from support.causal_requests import (
    LOGLIK_REQUESTS,
    QUESTION,
    REQUESTS,
    assert_same_responses,
    evaluate,
    load_tiny_reader,
)
from support.triton_interpreter import emulate_bf16_dot

CPU = torch.device("cpu")
BELL_QUESTION = replace(QUESTION, text="\x07")


@pytest.fixture
def load_as_on_gpu(monkeypatch):
    def load(directory, dtype=torch.float32, engine="fast", free_bytes=None, use_triton=False):
        with monkeypatch.context() as patch:
            patch.setattr(weights, "has_gpu", lambda _: True)
            patch.setattr(loading, "optimize_linear_layers", lambda _: None)
            model = weights.load_causal(directory, "tiny", dtype, free_bytes or {CPU: 1e9})
            tokenizer = load_causal_tokenizer(directory, "tiny", ChatPrompt(), 4)
            options = ReaderOptions(ChatPrompt(), 4, engine=engine)
            return loading.build_causal_reader(model, "tiny", tokenizer, dtype, options, use_triton)

    return load


@pytest.fixture
def triton_on_cpu(kernel_device, monkeypatch):
    pytest.importorskip("triton")
    if kernel_device != CPU:
        pytest.skip("test_cuda.py covers a machine with a GPU")
    emulate_bf16_dot(monkeypatch)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return causal.save_model(tmp_path_factory.mktemp("llama"), dtype=torch.bfloat16)


def list_matrix_dtypes(model):
    return {parameter.dtype for parameter in model.parameters() if parameter.dim() > 1}


@pytest.mark.parametrize(
    ("model_type", "dtype"), [*((name, torch.bfloat16) for name in causal.MODELS), ("llama", torch.float16)]
)
def test_16_bit_checkpoint_keeps_its_dtype_and_gives_fp32_results(tmp_path, load_as_on_gpu, model_type, dtype):
    directory = causal.save_model(tmp_path, model_type, dtype=dtype, tie_word_embeddings="gemma" in model_type)
    stock = load_tiny_reader(directory, engine="reference")
    assert list_matrix_dtypes(stock.engine.model) == {torch.float32}
    expected = evaluate(stock, REQUESTS[:3])
    for engine in ("fast", "reference"):
        reader = load_as_on_gpu(directory, engine=engine)
        assert list_matrix_dtypes(reader.engine.model) == {dtype}
        assert_same_responses(evaluate(reader, REQUESTS[:3]), expected)


@pytest.mark.parametrize(
    ("name", "expected_dtype"), [("model.norm.weight", torch.bfloat16), ("lm_head.weight", torch.float32)]
)
def test_fp32_tensor_in_a_bf16_checkpoint_is_not_rounded(tmp_path, load_as_on_gpu, name, expected_dtype):
    directory = causal.save_model(tmp_path, dtype=torch.bfloat16)
    tiny.edit_weights(directory, lambda tensors: tensors.update({name: tensors[name].float() * 1.001}))
    reader = load_as_on_gpu(directory)
    assert list_matrix_dtypes(reader.engine.model) == {expected_dtype}
    assert_same_responses(evaluate(reader, LOGLIK_REQUESTS), evaluate(load_tiny_reader(directory), LOGLIK_REQUESTS))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["gpt2", "gemma3_text"])
def test_engine_with_kernels_equals_reference(tmp_path, load_as_on_gpu, triton_on_cpu, monkeypatch, model_type):
    directory, requests = causal.save_model(tmp_path, model_type, dtype=torch.bfloat16), REQUESTS[1:3]
    expected = evaluate(load_tiny_reader(directory, engine="reference"), requests)
    reader = load_as_on_gpu(directory, use_triton=True)
    assert reader.warnings == ()
    reader.engine.budget = Budget(100, 0, 1)
    for portable_function in ("torch.nn.functional.linear", "torch.addmm", "torch.logaddexp"):
        monkeypatch.setattr(portable_function, None)
    assert_same_responses(evaluate(reader, requests), expected)


@pytest.mark.parametrize(
    ("target", "kernel_name"),
    [
        ("models.split_linear.apply_split_linear", "linear layer"),
        ("readers.causal.attention_kernel.FusedTreeStep.attend", "attention"),
    ],
)
def test_wrong_kernel_is_replaced_by_its_twin(llama, load_as_on_gpu, triton_on_cpu, monkeypatch, target, kernel_name):
    kernel = pkgutil.resolve_name(target := f"distractor.{target}")
    monkeypatch.setattr(target, lambda *arguments: kernel(*arguments) * 1.001)
    reader = load_as_on_gpu(llama, use_triton=True)
    (warning,) = reader.warnings
    assert f"{kernel_name} kernel differs" in warning
    assert_same_responses(evaluate(reader, LOGLIK_REQUESTS[:1]), evaluate(load_tiny_reader(llama), LOGLIK_REQUESTS[:1]))


def test_missing_triton_gives_one_warning(llama, load_as_on_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    for name in ("models.split_linear", "readers.causal.attention_kernel"):
        monkeypatch.delitem(sys.modules, f"distractor.{name}", raising=False)
    reader = load_as_on_gpu(llama, use_triton=True)
    (warning,) = reader.warnings
    assert "cannot be built (ModuleNotFoundError" in warning
    assert_same_responses(evaluate(reader), evaluate(load_tiny_reader(llama)))


def test_prefill_downloads_once_and_decoding_once_per_token(llama, load_as_on_gpu, triton_on_cpu, monkeypatch):
    reader, downloads, operators = load_as_on_gpu(llama, use_triton=True), [], set()
    reader.engine.budget = Budget(60, 0, 2**30)
    monkeypatch.setattr(fast, "download_tensor", lambda tensor: downloads.append(tensor) or tensor.numpy())

    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            operators.add(operator.overloadpacket.__name__)
            return operator(*arguments, **options or {})

    with OperatorRecorder():
        (response,) = evaluate(reader, [Request((1,))])
    assert (response.finish_reason, len(downloads)) == ("length", 4)
    assert not operators & {"_local_scalar_dense", "is_nonzero", "item", "nonzero", "equal"}


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_fp16_overflow_is_repeated_in_fp32(tmp_path, load_as_on_gpu, engine):
    directory = causal.inject_fp16_overflow(causal.save_model(tmp_path, dtype=torch.float16), "\x07")
    reader, stock = load_as_on_gpu(directory, torch.float16, engine), load_tiny_reader(directory)
    before = evaluate(reader, LOGLIK_REQUESTS)
    for requests in (LOGLIK_REQUESTS, [Request((1,), loglik=False)]):
        assert_same_responses(evaluate(reader, requests, BELL_QUESTION), evaluate(stock, requests, BELL_QUESTION))
    assert evaluate(reader, LOGLIK_REQUESTS) == before
    errors = [abs(a.loglik - b.loglik) for a, b in zip(before, evaluate(stock, LOGLIK_REQUESTS), strict=True)]
    assert 1e-4 < max(errors) < 0.1
    assert reader.warnings == ()


def test_model_that_always_overflows_fp16_runs_in_fp32(tmp_path, load_as_on_gpu):
    directory = causal.inject_fp16_overflow(causal.save_model(tmp_path, dtype=torch.float16), "The old")
    reader = load_as_on_gpu(directory, torch.float16)
    assert isinstance(reader.engine, FastEngine)
    assert "overflows fp16" in reader.warnings[0]
    assert_same_responses(evaluate(reader), evaluate(load_tiny_reader(directory)))


def test_nan_that_persists_in_fp32_fails_the_question(tmp_path, load_as_on_gpu):
    reader = load_as_on_gpu(causal.inject_nan(causal.save_model(tmp_path)), torch.float16)
    with pytest.raises(WorkFailedError, match="NaN"):
        evaluate(reader, LOGLIK_REQUESTS, BELL_QUESTION)


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_model_spread_over_two_devices_equals_reference(tmp_path, load_as_on_gpu, monkeypatch, model_type):
    monkeypatch.setattr("accelerate.hooks.set_module_tensor_to_device", lambda *_, **__: None)  # cpu:1 is an alias
    directory = causal.save_model(tmp_path, model_type, dtype=torch.bfloat16, tie_word_embeddings=True)
    weight_bytes = count_weight_bytes(load_as_on_gpu(directory).engine.model)
    free_bytes = {torch.device("cpu", index): weight_bytes - 1 for index in range(2)}
    reader = load_as_on_gpu(directory, free_bytes=free_bytes)
    route_fp32_linear_layers(reader.engine.model, apply_upcast_linear)
    assert set(reader.engine.model.hf_device_map.values()) == set(free_bytes)
    assert reader.warnings == ()
    assert_same_responses(evaluate(reader, REQUESTS[:2]), evaluate(load_tiny_reader(directory), REQUESTS[:2]))


def test_model_larger_than_host_memory_is_refused_before_its_weights_are_read(tmp_path, monkeypatch):
    path = causal.save_model(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"vocab_size": 125_000_000}))
    monkeypatch.setattr(loading, "measure_free_memory", lambda _: {CPU: 20e9})
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    with pytest.raises(BadInputError, match=r"8\.0 billion parameters take 32\.0 GB as float32.*host has 20\.0 GB"):
        load_tiny_reader(tmp_path)


@pytest.mark.parametrize("function", ["AutoModelForCausalLM.from_pretrained", "LlamaForCausalLM.forward"])
def test_out_of_memory_while_loading_is_a_refusal(llama, monkeypatch, function):
    def run_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(f"transformers.{function}", run_out_of_memory)
    with pytest.raises(BadInputError, match="does not fit in memory"):
        load_tiny_reader(llama)


def test_cache_budget_follows_free_memory(llama, monkeypatch):
    monkeypatch.setattr(fast, "measure_free_memory", lambda _: {CPU: 1e6})
    assert load_tiny_reader(llama).engine.budget.cache_bytes == pytest.approx(4e5, abs=1)
