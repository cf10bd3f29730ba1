"""Run each CUDA operator and its portable twin on the same random inputs, in a given model's shape."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distractor.models.kernel_check import KernelOutputs
from distractor.readers.fid.cuda.operators import CudaOperators
from distractor.readers.fid.layout import ContextTable, PassageLayout, compute_offsets
from distractor.readers.fid.operators import ModelShape, Operators
from distractor.readers.fid.targets import TargetTree

_PASSAGE_LENGTHS = ((1, 64, 300), (130, 7))
_TARGETS = ((5, 6, 7, 1), (5, 8, 1), (9, 1))


def compare_operators(
    config: Any,
    device: torch.device,
    dtype: torch.dtype,
    passage_lengths: Sequence[Sequence[int]] = _PASSAGE_LENGTHS,
    context_count: int = 70,
    seed: int = 0,
) -> KernelOutputs:
    """The twins run in fp32. `passage_lengths` has a sequence for each question, and `context_count` is for each."""
    shape = ModelShape.from_config(config)
    actual, expected = (
        _run_operators(operators, config, passage_lengths, context_count, seed)
        for operators in (CudaOperators(shape, device, dtype), Operators(shape, device, torch.float32))
    )
    return ((name, output, twin_output) for (name, output), (_, twin_output) in zip(actual, expected, strict=True))


def _run_operators(
    operators: Operators, config: Any, passage_lengths: Sequence[Sequence[int]], context_count: int, seed: int
) -> Iterator[tuple[str, Tensor]]:
    rng, width, attention_width = np.random.default_rng(seed), config.d_model, config.num_heads * config.d_kv
    query_scale = config.d_kv**-0.25

    def sample_matrix(row_count: int, column_count: int, scale: float = 1) -> Tensor:
        values = torch.from_numpy(rng.standard_normal((row_count, column_count), np.float32))
        return values.to(operators.device).mul_(scale)

    def sample_weight(row_count: int, column_count: int = width) -> Tensor:
        return sample_matrix(row_count, column_count, column_count**-0.5)

    def sample_projections(row_count: int, count: int) -> Tensor:
        return sample_matrix(row_count, count * attention_width, query_scale).to(operators.dtype)

    add_output = operators.build_output_projection(sample_weight(width, attention_width))

    def project_output(operand: Tensor) -> Tensor:
        add_output(output := torch.zeros(len(operand), width, device=operators.device), operand)
        return output

    lengths, bias = (
        np.concatenate(passage_lengths),
        sample_matrix(config.num_heads, 2 * config.relative_attention_max_distance + 1),
    )
    residual = sample_matrix(int(lengths.sum()), width)
    states = operators.normalize_residual(residual)
    project, compute_logits = (
        operators.build_projection(sample_weight(3 * attention_width)),
        operators.build_output_layer(sample_weight(16)),
    )
    gate = sample_weight(config.d_ff) if config.is_gated_act else None
    add_feed_forward = operators.build_feed_forward(sample_weight(config.d_ff), gate, sample_weight(width, config.d_ff))
    for row_count in (len(states), 1):  # a product's block size depends on its row count
        yield "the projection", project(states[:row_count])
        add_feed_forward(residual[:row_count], states[:row_count])
        yield "the feed-forward layer", residual[:row_count]
        yield "the output layer", compute_logits(residual[:row_count])
    logits = sample_matrix(3, config.vocab_size)
    expected_tokens = logits.argmax(1)
    argmax_tokens, *statistics = operators.reduce_logits(logits).T
    yield "the argmax", argmax_tokens - expected_tokens + 1  # so that any difference exceeds the tolerance
    yield "the log-sum-exp", torch.stack(statistics)

    attend = operators.build_encoder_attention(bias)(lengths)
    yield "the encoder's attention", project_output(attend(sample_projections(len(residual), 3)))
    trees = [(TargetTree(_TARGETS), 2), (TargetTree(_TARGETS[1:]), 1)]
    attend = operators.plan_tree_attention(trees, bias)
    yield "the tree attention", project_output(attend(sample_projections(sum(len(t) * n for t, n in trees), 3)))
    cache = operators.allocate_cache(1, 3, 4)
    for step, rows in enumerate(([0, 1, 2], [0, 2], [2])):
        attend_to_cache = operators.plan_cache_attention(cache, np.array(rows), step, bias)
        yield "the cache attention", project_output(attend_to_cache(0, sample_projections(len(rows), 3)))

    matrices = [rng.choice([0, 0, 0, 1, 64], (context_count, len(question))) for question in passage_lengths]
    for counts in matrices:
        counts[~counts.any(1), -1] = 1
    layout = PassageLayout(compute_offsets(lengths), compute_offsets(list(map(len, passage_lengths))))
    memory = operators.build_passage_memory([sample_weight(2 * attention_width) * query_scale])(
        states, layout, len(states)
    )
    row_contexts = np.arange(context_count * len(matrices))
    attend_to_passages = memory.load_contexts(ContextTable.from_matrices(range(len(matrices)), matrices))(row_contexts)
    yield "the cross-attention", project_output(attend_to_passages(0, sample_projections(len(row_contexts), 1)))
