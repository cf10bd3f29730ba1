"""Enable the Triton kernels for a model, if they agree with their portable twins at the model's shapes."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from distractor.models.kernel_check import KernelOutputs, check_kernels
from distractor.models.upcasting import apply_upcast_linear, list_linear_layers, route_fp32_linear_layers
from distractor.readers.causal.attention import TreeStep
from distractor.readers.causal.fast import FastEngine
from distractor.readers.causal.tree import PrefixTree

# Relative to the largest output. One TF32 product instead of three gives 3e-4, and fails.
_TOLERANCES = {torch.float32: 2e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}
_LINEAR_ROW_COUNTS = (3, 300)  # one for each block size
_BRANCHES = ((70, 40), (70, 3), (40, 20), (0, 5))  # the tokens that a sequence shares, and its own
_MAX_WINDOW = 50  # shorter than the sequences


class _LayerShape(NamedTuple):
    head_count: int
    key_head_count: int
    head_size: int
    window: int | None
    device: torch.device


def enable_linear_kernel(model: Any) -> str | None:
    """Route fp32 linear layers through the kernel. If it is unusable, change nothing and return a warning."""
    if warning := check_kernels(lambda: _run_linear_twins(model), _TOLERANCES[torch.float32]):
        return warning
    from distractor.models.split_linear import apply_split_linear

    route_fp32_linear_layers(model, apply_split_linear)
    return None


def enable_attention_kernel(engine: FastEngine, dtypes: Collection[torch.dtype]) -> str | None:
    """Make `engine` use the kernel. If it is unusable for any of `dtypes`, change nothing and return a warning."""
    shapes = _record_layer_shapes(engine)
    for dtype in dtypes:
        if warning := check_kernels(lambda dtype=dtype: _run_attention_twins(shapes, dtype), _TOLERANCES[dtype]):  # type: ignore[misc]
            return warning
    from distractor.readers.causal.attention_kernel import FusedTreeStep

    engine.step_type = FusedTreeStep
    return None


def _record_layer_shapes(engine: FastEngine) -> set[_LayerShape]:
    shapes = set()

    class RecordingStep(TreeStep):
        def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
            shapes.add(
                _LayerShape(len(query), len(key), key.shape[-1], window and min(window, _MAX_WINDOW), key.device)
            )
            return super().attend(query, key, value, scale, window)

    engine.run_single_token(RecordingStep)
    return shapes


def _run_linear_twins(model: Any) -> KernelOutputs:
    from distractor.models.split_linear import apply_split_linear

    weights = {(w.shape, w.stride(), w.dtype, w.device): w for _, w in list_linear_layers(model)}
    for weight in weights.values():
        for row_count in _LINEAR_ROW_COUNTS:
            x = _sample_normal((row_count, weight.shape[1]), weight.device)
            yield "the linear layer kernel", apply_split_linear(x, weight), apply_upcast_linear(x, weight)


def _run_attention_twins(shapes: Collection[_LayerShape], dtype: torch.dtype) -> KernelOutputs:
    from distractor.readers.causal.attention_kernel import FusedTreeStep

    sequences = [np.repeat([0, index], lengths) for index, lengths in enumerate(_BRANCHES, 1)]
    tree = PrefixTree.from_sequences(sequences)
    for head_count, key_head_count, head_size, window, device in shapes:
        states = _sample_normal((head_count + 2 * key_head_count, len(tree.tokens), head_size), device).to(dtype)
        query, key, value = states.split([head_count, key_head_count, key_head_count])
        actual, expected = (
            step_type(tree, np.arange(len(tree.tokens)), [], 0).attend(query, key, value, head_size**-0.5, window)
            for step_type in (FusedTreeStep, TreeStep)
        )
        yield "the prefix tree attention kernel", actual, expected


def _sample_normal(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.randn(shape, generator=torch.Generator(device).manual_seed(0), device=device)
