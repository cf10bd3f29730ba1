"""Each fast operation against its definition."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.activations import ACT2FN

from distractor.models import kernels
from distractor.models.weights import load_t5
from distractor.readers.fid import passage_memory
from distractor.readers.fid.fast import FastEngine
from distractor.readers.fid.layers import read_position_bias
from distractor.readers.fid.layout import ContextTable, PassageLayout, compute_offsets, count_copies
from distractor.readers.fid.operators import ModelShape, Operators, expand_bias
from distractor.readers.fid.reference import encode_with_transformers
from distractor.readers.fid.targets import TargetTree, build_target_trees

CPU = torch.device("cpu")

count_matrices = st.integers(1, 7).flatmap(
    lambda passages: st.lists(
        st.lists(st.sampled_from([0, 0, 1, 1, 2, 9]), min_size=passages, max_size=passages).filter(any),
        min_size=1,
        max_size=6,
    )
)


@pytest.fixture(params=["optimized", "portable"], autouse=True)
def kernel(request, monkeypatch, any_x86_has_onednn):
    if request.param == "portable":
        monkeypatch.setattr(kernels, "has_cpu_kernels", lambda *_: False)
    with torch.inference_mode():
        yield


@pytest.fixture(scope="module")
def model(tiny_reader):
    return load_t5(tiny_reader, "tiny")


@pytest.mark.parametrize("activation", [None, "relu", "gelu_new", "gelu", "silu"])
def test_linear_equals_matmul_and_the_transformers_activation(activation):
    torch.manual_seed(0)
    x, weight = torch.randn(3, 5, 16), torch.randn(24, 16)
    expected = ACT2FN[activation or "linear"](x @ weight.T)
    torch.testing.assert_close(kernels.Linear(weight, CPU, torch.float32)(x, activation), expected, atol=1e-5, rtol=0)


def test_partial_attention_gives_the_softmax_and_its_denominator():
    torch.manual_seed(0)
    query, key, value = torch.randn(2, 3, 4, 8), torch.randn(2, 3, 6, 8), torch.randn(2, 3, 6, 8)
    padding = torch.zeros(2, 1, 1, 6)
    padding[1, ..., 4:] = -torch.inf
    logits = query @ key.mT + padding
    output, log_denominator = kernels.compute_partial_attention(query, key, value, padding)
    torch.testing.assert_close(output, logits.softmax(-1) @ value)
    torch.testing.assert_close(log_denominator, logits.logsumexp(-1))


def test_map_batches_preserves_order_and_the_thread_count():
    threads = torch.get_num_threads()
    assert kernels.map_batches(torch.tensor, range(9), CPU) == list(range(9))
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
def test_position_bias_equals_transformers_including_beyond_max_distance(model, stack):
    stack, positions = getattr(model, stack), torch.arange(70)
    bias = expand_bias(read_position_bias(stack, CPU), positions, positions)
    torch.testing.assert_close(bias[None], stack.block[0].layer[0].SelfAttention.compute_bias(70, 70))


@pytest.mark.parametrize("budget", [1, 40, 1000])
def test_encoder_equals_transformers_for_every_budget(model, budget):
    inputs = [tuple(range(3, 3 + length)) for length in (1, 30, 7, 7, 8, 29, 2)]
    encoder = FastEngine(model, Operators(ModelShape.from_config(model.config), CPU, torch.float32)).encoder
    states = encoder(np.concatenate(inputs), compute_offsets(list(map(len, inputs))), budget)
    expected = torch.cat(encode_with_transformers(model, inputs))
    torch.testing.assert_close(states * model.encoder.final_layer_norm.weight, expected, atol=2e-5, rtol=0)


@given(
    matrices=st.lists(count_matrices, min_size=1, max_size=3),
    fold_below=st.sampled_from([0, 0.5, 1000]),
    cache_tokens=st.sampled_from([0, 30, 1000]),
    group_pairs=st.sampled_from([1, 20, 1000]),
)
def test_cross_attention_equals_transformers_on_materialized_copies(
    model, matrices, fold_below, cache_tokens, group_pairs
):
    torch.manual_seed(0)
    module = model.decoder.block[1].layer[1].EncDecAttention
    states = [[torch.randn(8 + passage % 3, 32) for passage in range(len(counts[0]))] for counts in matrices]
    flat_states = [state for question in states for state in question]
    layout = PassageLayout(*(compute_offsets(list(map(len, items))) for items in (flat_states, states)))
    table = ContextTable.from_matrices(range(len(matrices)), list(map(np.array, matrices)))
    x = torch.randn(len(table.questions), 3, 32)
    fused = [
        torch.cat([state.repeat(copies, 1) for state, copies in zip(question, context, strict=True)])
        for question, counts in zip(states, matrices, strict=True)
        for context in counts
    ]
    expected = torch.cat(
        [module(rows[None], key_value_states=keys[None])[0][0] for rows, keys in zip(x, fused, strict=True)]
    )
    operators = Operators(ModelShape.from_config(model.config), CPU, torch.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passage_memory, "_FOLD_BELOW_HEAD_WIDTHS", fold_below)
        patch.setattr(passage_memory, "_GROUP_PAIRS", group_pairs)
        create_memory = operators.build_passage_memory([torch.cat([module.k.weight, module.v.weight])])
        plan_attention = create_memory(torch.cat(flat_states), layout, cache_tokens).load_contexts(table)
        for _ in range(2):  # more passages are cached in the second pass
            actual = module.o(plan_attention(np.arange(len(x)).repeat(3))(0, module.q(x.flatten(0, 1))))
            torch.testing.assert_close(actual, expected, atol=3e-5, rtol=0)


def test_contexts_with_equal_counts_are_merged_and_sorted_by_the_passages_that_they_read():
    contexts = [(0, 3, 3), (0, 1, 2), (0, 2), (3, 0, 4), (0, 2, 2), (0,)]
    counts, inverse = count_copies(contexts, columns=np.array([0, 1, 2, 3, 3]))
    assert [np.flatnonzero(row).tolist() for row in counts] == [[0], [0, 2], [0, 2], [0, 3], [0, 1, 2]]
    assert counts[inverse].tolist() == [np.bincount(np.minimum(c, 3), minlength=4).tolist() for c in contexts]


def test_targets_share_their_prefixes():
    tree = TargetTree([(5, 6, 1), (5, 7, 1), (5, 1)])
    assert list(tree.nodes) == [(), (5,), (5, 6), (5, 7)]
    assert tree.step_nodes.tolist() == [0, 1, 2, 0, 1, 3, 0, 1]
    assert (~tree.build_mask()).tolist() == [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1]]


def test_targets_form_bounded_trees_and_a_long_target_a_separate_tree():
    short, long = [(first, 7, 8, 1) for first in range(2, 50)], (9,) * 99 + (1,)
    trees = list(build_target_trees([long, *short, *short]))
    assert sorted(target for tree in trees for target in tree.targets) == sorted([long, *short])
    assert [tree.targets for tree in trees if len(tree.nodes) > 32] == [[long]]
    assert len(trees) <= 7


def test_large_attention_logits_are_not_rounded_to_bf16():
    query, key = (torch.randn(2, 1, 2, 9, 64, generator=torch.Generator().manual_seed(0)) * 2).bfloat16()
    expected = (query.double() @ key.double().mT).logsumexp(-1).float()
    torch.testing.assert_close(kernels.compute_partial_attention(query, key, key, None)[1], expected, atol=1e-3, rtol=0)
