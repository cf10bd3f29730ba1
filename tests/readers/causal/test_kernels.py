"""The decoder-only engine's Triton kernels against their portable twins, and their compilation for GPUs."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

from distractor.models.split_linear import apply_split_linear
from distractor.models.upcasting import apply_upcast_linear
from distractor.readers.causal.attention import TreeStep
from distractor.readers.causal.attention_kernel import FusedTreeStep
from distractor.readers.causal.tree import PrefixTree
from support.compilation import SHARED_MEMORY_BYTES, compile_kernels
from support.triton_interpreter import emulate_bf16_dot

TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 4e-2}
branch_lists = st.lists(st.tuples(st.integers(0, 150), st.integers(1, 90)), min_size=1, max_size=4)


@pytest.fixture(autouse=True)
def bf16_dot(monkeypatch):
    emulate_bf16_dot(monkeypatch)


def build_tree(branches):
    """Each sequence shares a prefix of the previous one, and adds tokens of its own."""
    sequences = [[]]
    for token, (shared_count, own_count) in enumerate(branches):
        sequences.append(sequences[-1][:shared_count] + [token] * own_count)
    return PrefixTree.from_sequences([np.array(sequence) for sequence in sequences[1:]])


@pytest.mark.parametrize("dtype", TOLERANCES)
@settings(max_examples=12)
@given(
    branches=branch_lists,
    key_head_count=st.integers(1, 2),
    group_size=st.sampled_from([1, 2, 3, 7]),
    head_size=st.sampled_from([4, 16, 24, 64, 80, 128, 200, 256]),
    window=st.none() | st.integers(1, 100),
    query_share=st.sampled_from([0.05, 0.5, 1]),
)
@example(branches=[(0, 3), (1, 2)], key_head_count=1, group_size=71, head_size=8, window=None, query_share=1)
@example(branches=[(0, 140), (5, 70)], key_head_count=2, group_size=3, head_size=256, window=40, query_share=0.05)
def test_attention_equals_its_twin(
    kernel_device, dtype, branches, key_head_count, group_size, head_size, window, query_share
):
    torch.manual_seed(0)
    tree, device = build_tree(branches), kernel_device
    slot_count = len(tree.tokens)
    queries = np.sort(torch.randperm(slot_count)[: max(1, int(slot_count * query_share))].numpy())
    cache = torch.randn(2, key_head_count, slot_count, head_size).to(device, dtype)
    states = torch.randn(len(queries), key_head_count * (group_size + 2), head_size).to(device, dtype)
    query, key, value = states.transpose(0, 1).split([key_head_count * group_size, key_head_count, key_head_count])
    actual, expected = (
        step_type(tree, queries, [tuple(cache.clone())], 2**21).attend(query, key, value, head_size**-0.5, window)
        for step_type in (FusedTreeStep, TreeStep)
    )
    torch.testing.assert_close(actual, expected, atol=TOLERANCES[dtype], rtol=TOLERANCES[dtype])


@given(branch_lists, st.integers(1, 40), st.integers(1, 40), st.none() | st.integers(1, 60), st.randoms())
def test_a_block_lists_the_tiles_that_it_sees(branches, block_rows, tile_slots, window, random):
    tree = build_tree(branches)
    rows = np.sort(random.choices(range(len(tree.tokens)), k=50))
    offsets, starts = tree.list_visible_tiles(rows, block_rows, tile_slots, window)
    for block, first_row in enumerate(range(0, len(rows), block_rows)):
        visible = tree.compute_visibility(rows[first_row : first_row + block_rows], slice(0, len(tree.tokens)), window)
        expected = np.unique(visible.nonzero()[1] // tile_slots * tile_slots).tolist()
        actual = starts[offsets[block] : offsets[block + 1]].tolist()
        assert actual == expected if window is None else set(actual) >= set(expected)


def test_tiles_before_the_window_are_skipped():
    _, starts = build_tree([(0, 100)]).list_visible_tiles(np.array([98, 99]), 2, 10, window=19)
    assert starts.tolist() == [80, 90]


@pytest.mark.parametrize("dtype", TOLERANCES)
@settings(max_examples=10)
@given(st.integers(1, 300), st.integers(1, 200), st.integers(1, 200), st.booleans())
@example(1200, 64, 130, False)
def test_linear_equals_its_twin(kernel_device, dtype, row_count, in_size, out_size, is_transposed):
    torch.manual_seed(0)
    x = torch.randn(1, row_count, in_size, device=kernel_device) * 1e6  # beyond the range of fp16
    weight = torch.randn(out_size, in_size).to(kernel_device, dtype)
    weight = weight.T.contiguous().T if is_transposed else weight
    expected = apply_upcast_linear(x, weight)
    torch.testing.assert_close(apply_split_linear(x, weight), expected, atol=2e-6 * expected.abs().max(), rtol=0)


def test_linear_keeps_every_bit_of_its_input_with_bf16_weights(kernel_device):
    x = torch.randn(5, 64, device=kernel_device)
    assert torch.equal(apply_split_linear(x, torch.eye(64, device=x.device, dtype=torch.bfloat16)), x)


def launch_attention(dtype, head_size, branches=((0, 5),), window=3):
    tree = build_tree(branches)
    query, key, value = torch.zeros(6, len(tree.tokens), head_size, dtype=dtype).split([4, 1, 1])
    FusedTreeStep(tree, np.arange(len(tree.tokens)), [], 0).attend(query, key, value, 1.0, window)


def launch_kernels():
    for dtype in TOLERANCES:
        for head_size in (64, 128, 256):
            launch_attention(dtype, head_size)
        for row_count in (3, 300):
            apply_split_linear(torch.zeros(row_count, 512), torch.zeros(512, 512, dtype=dtype))
    launch_attention(torch.float32, 80, window=None)
    apply_split_linear(torch.zeros(300, 200), torch.zeros(200, 50, dtype=torch.bfloat16).T)


@pytest.mark.slow
@pytest.mark.parametrize("capability", SHARED_MEMORY_BYTES)
def test_kernels_compile_within_shared_memory(capability):
    shared_bytes = compile_kernels(launch_kernels, capability)
    assert shared_bytes.keys() == {"_tree_attention_kernel", "_split_linear_kernel"}
    assert max(shared_bytes.values()) <= SHARED_MEMORY_BYTES[capability]
