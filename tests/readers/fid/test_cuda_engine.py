"""The fast engine with its CUDA operators: on a GPU if there is one, or else in Triton's interpreter."""

import re
from dataclasses import replace
from unittest.mock import DEFAULT, Mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import T5Config

from distractor.errors import BadInputError, WorkFailedError
from distractor.readers.fid import loading
from distractor.readers.fid.budget import MAX_GPU_BUDGET, Budget, fit_gpu_budget
from distractor.readers.fid.cuda import row_kernels
from distractor.readers.fid.cuda.operators import CudaOperators
from distractor.readers.fid.reader import OVERFLOW_WARNING
from distractor.readers.protocol import Request
from support import tiny
from support.fid import assert_same_responses, draw_case, evaluate_batch, load_fid, load_fid_with_kernels
from support.questions import build_question
from support.readers import evaluate_question

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter computes NaN in NumPy

QUESTION = build_question(0, positives=1, negatives=1)
REQUESTS = [Request((1,)), Request((1, 2, 2))]
SMALL_BUDGET = Budget(batch_tokens=1, cache_tokens=45, encoder_rows=40, decoder_rows=9, answer_rows=4, logit_rows=3)


@pytest.fixture(scope="module")
def load_unchecked(kernel_device):
    """Return a loader that skips the kernel check, which takes seconds in the interpreter."""

    def load_reader(directory, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loading, "_check_operators", lambda *_: None)
            return load_fid_with_kernels(directory, kernel_device, **{"answer_tokens": 2} | options)

    return load_reader


@pytest.fixture(scope="module")
def expected(tiny_reader):
    return evaluate_question(load_fid(tiny_reader, engine="reference", answer_tokens=2), QUESTION, REQUESTS)


@pytest.fixture(scope="module", params=tiny.VARIANTS)
def readers(request, tmp_path_factory, load_unchecked):
    directory = tiny.save_reader(tmp_path_factory.mktemp("variant"), request.param)
    return load_unchecked(directory), load_fid(directory, engine="reference", answer_tokens=2)


@pytest.mark.slow
@settings(max_examples=4)
@given(cases=st.lists(draw_case(), min_size=1, max_size=2), budget=st.sampled_from([MAX_GPU_BUDGET, SMALL_BUDGET]))
def test_default_precision_equals_reference_on_every_variant_at_any_batching(readers, cases, budget):
    fast, reference = readers
    fast.engine.budget = budget
    for actual, case in zip(evaluate_batch(fast, cases), cases, strict=True):
        assert_same_responses(actual, evaluate_question(reference, *case))
    assert not fast.warnings


@pytest.mark.slow
def test_working_kernels_pass_the_check_and_are_used(tiny_reader, kernel_device, expected):
    reader = load_fid_with_kernels(tiny_reader, kernel_device, answer_tokens=2)
    assert_same_responses(evaluate_question(reader, QUESTION, REQUESTS), expected)
    assert isinstance(reader.engine.encoder._operators, CudaOperators)
    assert not reader.warnings


def test_fp16_is_close_but_not_equal_to_the_reference(tiny_reader, load_unchecked, expected):
    reader = load_unchecked(tiny_reader, precision="fp16")
    actual = evaluate_question(reader, QUESTION, REQUESTS)
    assert_same_responses(actual, expected, tolerance=0.05)
    assert [r.loglik for r in actual] != pytest.approx([r.loglik for r in expected], abs=1e-4)
    assert not reader.warnings


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_overflow_is_computed_again_in_fp32(tmp_path, load_unchecked, expected, precision):
    def scale_values(weights):
        """Leave the function unchanged, but take its attention values out of fp16's range."""
        weights["encoder.block.1.layer.0.SelfAttention.v.weight"] *= 2.0**18
        weights["encoder.block.1.layer.0.SelfAttention.o.weight"] /= 2.0**18

    tiny.edit_weights(tiny.save_reader(tmp_path), scale_values)
    reader = load_unchecked(tmp_path, precision=precision)
    assert_same_responses(evaluate_question(reader, QUESTION, REQUESTS), expected)
    assert reader.warnings == [OVERFLOW_WARNING]


@pytest.mark.slow
def test_nan_fails_only_its_question(tmp_path, load_unchecked, expected):
    reader = load_unchecked(tiny.inject_nan(tiny.save_reader(tmp_path)))
    actual, error = evaluate_batch(reader, [(QUESTION, REQUESTS), (replace(QUESTION, text="poison"), REQUESTS[:1])])
    assert_same_responses(actual, expected)
    assert isinstance(error, WorkFailedError)
    assert not reader.warnings


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("owner", "name", "replacement", "cause"),
    [
        (
            CudaOperators,
            "build_projection",
            lambda *_: lambda operand: torch.ones(1, device=operand.device),
            "the projection differs",
        ),
        (row_kernels, "normalize_rows", None, r"cannot be built \(TypeError"),
    ],
)
def test_wrong_or_unbuildable_kernel_is_replaced_by_its_twin(
    tiny_reader, kernel_device, monkeypatch, expected, precision, owner, name, replacement, cause
):
    monkeypatch.setattr(owner, name, replacement)
    reader = load_fid_with_kernels(tiny_reader, kernel_device, answer_tokens=2, precision=precision)
    assert re.search(cause, *reader.warnings)
    assert_same_responses(evaluate_question(reader, QUESTION, REQUESTS), expected)


def test_fallback_that_does_not_fit_on_the_device_is_built_on_the_cpu(
    tiny_reader, load_unchecked, monkeypatch, expected
):
    reader, create_engine = load_unchecked(tiny_reader), loading.FastEngine
    monkeypatch.setattr(loading, "FastEngine", Mock(wraps=create_engine, side_effect=[torch.OutOfMemoryError, DEFAULT]))
    assert_same_responses(evaluate_question(reader._load_fallback(), QUESTION, REQUESTS), expected)
    assert loading.FastEngine.call_args.args[1].device.type == "cpu"


def test_model_that_does_not_fit_is_refused_with_its_size(tiny_reader, monkeypatch):
    monkeypatch.setattr(loading, "FastEngine", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(BadInputError, match=r"weights take 0\.0 GB at precision fp32, and the device has .* GB free"):
        load_fid(tiny_reader)


@pytest.mark.parametrize("gibibytes", [8, 24, 80])
def test_budget_keeps_the_caches_of_a_large_model_within_free_memory(gibibytes):
    config = T5Config(d_model=2048, d_ff=5120, num_heads=32, num_layers=24)
    budget, token_bytes = fit_gpu_budget(config, 4, gibibytes * 2**30), 24 * 2 * 2048 * 4
    assert 0.3 < (budget.cache_tokens + 8 * budget.answer_rows) * token_bytes / (gibibytes * 2**30) < 0.7
    assert budget.batch_tokens < budget.cache_tokens
