"""Each CUDA operator against its portable twin: on a GPU if there is one, or else in Triton's interpreter."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from triton.runtime import KernelInterface

from distractor.models import split_linear
from distractor.models.kernel_check import check_kernels
from distractor.readers.fid.cuda import block_kernels, row_kernels
from distractor.readers.fid.cuda.comparison import compare_operators
from distractor.readers.fid.cuda.operators import CudaOperators
from distractor.readers.fid.loading import KERNEL_TOLERANCES
from distractor.readers.fid.operators import ModelShape
from support.compilation import SHARED_MEMORY_BYTES, compile_kernels
from support.tensor_cores import emulate_mixed_precision_matmul
from support.triton_interpreter import emulate_bf16_dot

ACTIVATIONS = ["relu", "gelu_new", "gelu", "silu"]
passage_lengths = st.sampled_from([1, 2, 15, 63, 64, 65]) | st.integers(1, 40)


def build_config(d_kv=8, num_heads=2, dense_act_fn="relu", is_gated_act=False, **overrides):
    sizes = {"d_model": 24, "d_ff": 40, "vocab_size": 50, "relative_attention_max_distance": 20}
    named = {"d_kv": d_kv, "num_heads": num_heads, "dense_act_fn": dense_act_fn, "is_gated_act": is_gated_act}
    return SimpleNamespace(layer_norm_epsilon=1e-6, **sizes | named | overrides)


@pytest.mark.slow
@settings(max_examples=20)
@given(
    config=st.builds(
        build_config,
        st.sampled_from([4, 16, 24, 64, 128]),
        st.integers(1, 3),
        st.sampled_from(ACTIVATIONS),
        st.booleans(),
    ),
    lengths=st.lists(st.lists(passage_lengths, min_size=1, max_size=3), min_size=1, max_size=2),
    context_count=st.sampled_from([1, 3, 20]),
    dtype=st.sampled_from([*KERNEL_TOLERANCES]),
    seed=st.integers(0, 9),
)
@example(build_config(num_heads=1, vocab_size=4100), [[260, 3]], 140, torch.float32, 0)  # several blocks of everything
@example(build_config(num_heads=1, dense_act_fn="gelu"), [[1] * 70], 2, torch.float16, 0)  # several blocks of tiles
@example(build_config(128, 9, "silu", True, d_ff=1030), [[3]], 1, torch.float32, 0)  # several blocks of a row
@example(build_config(dense_act_fn="gelu_new", is_gated_act=True), [[3]], 1, torch.float32, 0)
@example(build_config(), [[70, 3]], 3, torch.bfloat16, 0)
def test_kernels_equal_their_twins(kernel_device, config, lengths, context_count, dtype, seed):
    def run_kernels():
        return compare_operators(config, kernel_device, dtype, lengths, context_count, seed)

    with pytest.MonkeyPatch.context() as patch:
        emulate_bf16_dot(patch)
        assert check_kernels(run_kernels, KERNEL_TOLERANCES[dtype]) is None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_reduction_takes_the_first_of_equal_maxima_and_reports_nan_and_infinity(kernel_device):
    logits = torch.zeros(3, 5000, device=kernel_device)
    logits[0, [7, 9, 2055]], logits[1, 4000], logits[2, 3] = 1, torch.nan, torch.inf
    reduced = CudaOperators(ModelShape.from_config(build_config()), kernel_device, torch.float32).reduce_logits(logits)
    assert reduced[0, 0] == 7
    assert reduced.isfinite().all(1).tolist() == [True, False, False]


def launch_kernels():
    """Launch every kernel in each precision, with the head widths of the published T5 models."""
    emulate_mixed_precision_matmul()
    sizes = {"d_model": 768, "d_ff": 2048, "vocab_size": 32_128, "relative_attention_max_distance": 128}
    for config in (build_config(64, 12, "gelu_new", True, **sizes), build_config(128, 8, **sizes)):
        for dtype in KERNEL_TOLERANCES:
            list(compare_operators(config, torch.device("cpu"), dtype, [[3, 300]], 1))


@pytest.mark.slow
@pytest.mark.parametrize("capability", SHARED_MEMORY_BYTES)
def test_kernels_compile_within_the_shared_memory_of(capability):
    shared_bytes = compile_kernels(launch_kernels, capability)
    defined = {
        name
        for module in (block_kernels, row_kernels, split_linear)
        for name, value in vars(module).items()
        if isinstance(value, KernelInterface)
    }
    assert shared_bytes.keys() == defined - {"_attend_to_tile", "multiply_parts", "split_values"}  # those are inlined
    assert 0 < max(shared_bytes.values()) <= SHARED_MEMORY_BYTES[capability]
