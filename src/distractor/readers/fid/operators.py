"""The operators in which devices differ, in their portable form. `cuda/` has a fused twin of each.

Every tensor is a matrix with one row per token. The residual stream is fp32. An *operand* is the input of a matrix
product, in the compute dtype. `qkv` has the queries, keys and values of all heads side by side.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distractor.models.kernels import Linear
from distractor.models.transfers import upload_indices
from distractor.readers.fid.layout import ContextTable, Ints, PassageLayout
from distractor.readers.fid.passage_memory import PortablePassageMemory, PortableProjection
from distractor.readers.fid.targets import TreeRuns

type Transform = Callable[[Tensor], Tensor]
type ResidualUpdate = Callable[[Tensor, Tensor], object]
"""Adds a function of its second argument, an operand, to its first, the residual stream."""
type LayerAttention = Callable[[int, Tensor], Tensor]
"""Takes a layer's index and projected rows, and returns an operand."""


@dataclass(frozen=True)
class ModelShape:
    heads: int
    head_width: int
    epsilon: float
    activation: str

    @classmethod
    def from_config(cls, config: Any) -> "ModelShape":
        return cls(config.num_heads, config.d_kv, config.layer_norm_epsilon, config.dense_act_fn)


class PassageMemory(Protocol):
    def load_contexts(self, table: ContextTable) -> Callable[[Ints], LayerAttention]:
        """Return a function that plans the cross-attention of rows, given each row's context in `table`."""


class Operators:
    """A position bias is a table [heads, 2 * max_distance + 1], indexed by key position minus query position."""

    def __init__(self, shape: ModelShape, device: torch.device, dtype: torch.dtype) -> None:
        self.shape, self.device, self.dtype = shape, device, dtype

    def normalize_residual(self, residual: Tensor) -> Tensor:
        """Return the RMS norm without its gain, as an operand."""
        return self._normalize_in_fp32(residual).to(self.dtype)

    def build_projection(self, weight: Tensor) -> Transform:
        """Return the product of an operand and `weight` [out, in], as attention's input."""
        return Linear(weight, self.device, self.dtype)

    def build_output_projection(self, weight: Tensor) -> ResidualUpdate:
        linear = Linear(weight, self.device, self.dtype)
        return lambda residual, operand: residual.add_(linear(operand))

    def build_feed_forward(self, up: Tensor, gate: Tensor | None, down: Tensor) -> ResidualUpdate:
        # Two separate products, so that the activation can be fused into the first.
        apply_up, add_output = Linear(up, self.device, self.dtype), self.build_output_projection(down)
        apply_gate = None if gate is None else Linear(gate, self.device, self.dtype)

        def add_feed_forward(residual: Tensor, operand: Tensor) -> None:
            hidden = apply_up(operand, self.shape.activation)
            add_output(residual, hidden.mul_(apply_gate(operand)) if apply_gate else hidden)

        return add_feed_forward

    def build_output_layer(self, weight: Tensor) -> Transform:
        """Return the map from the residual stream to logits. They are fp32: bf16 would round them by up to 0.25."""
        linear = Linear(weight, self.device, torch.float32)
        return lambda residual: linear(self._normalize_in_fp32(residual))

    def reduce_logits(self, logits: Tensor) -> Tensor:
        """Return [row, 3]: the argmax, the maximum, and the log-sum-exp minus the maximum. May overwrite `logits`."""
        maxima, tokens = logits.max(-1)
        return torch.stack([tokens.float(), maxima, logits.sub_(maxima[:, None]).exp_().sum(-1).log_()], 1)

    def build_encoder_attention(self, bias: Tensor) -> Callable[[Ints], Transform]:
        """Return a function that plans self-attention within consecutive passages, given their lengths."""

        def plan_attention(lengths: Ints) -> Transform:
            positions = torch.arange(int(lengths.max()), device=self.device)
            dense_bias = self._expand_bias(bias, positions, positions)
            runs = [(len(list(run)), dense_bias[..., :n, :n].contiguous()) for n, run in groupby(lengths.tolist())]
            return lambda qkv: self._attend_within_runs(qkv, runs)

        return plan_attention

    def plan_tree_attention(self, trees: TreeRuns, bias: Tensor) -> Transform:
        """Plan the self-attention of each node to itself and its ancestors."""
        runs = []
        for tree, copies in trees:
            depths, mask = upload_indices(self.device, tree.depths, tree.build_mask())
            dense_bias = self._expand_bias(bias, depths, depths)
            runs.append((copies, dense_bias.masked_fill(mask.view(len(tree), -1).bool(), -torch.inf)))
        return lambda qkv: self._attend_within_runs(qkv, runs)

    def allocate_cache(self, layer_count: int, row_count: int, step_count: int) -> Tensor:
        """Return an uninitialized cache [layer, row, step, keys and values]."""
        size = layer_count, row_count, step_count, 2 * self.shape.heads * self.shape.head_width
        return torch.empty(size, dtype=self.dtype, device=self.device)

    def plan_cache_attention(self, cache: Tensor, cache_rows: Ints, step: int, bias: Tensor) -> LayerAttention:
        """Plan one decoding step: each row stores its key and value in its row of `cache`, and attends to that row."""
        rows, positions = upload_indices(self.device, cache_rows, np.arange(step + 1))
        dense_bias = self._expand_bias(bias, positions[step:], positions)

        def attend_to_cache(layer: int, qkv: Tensor) -> Tensor:
            by_head = qkv.view(len(qkv), 1, 3, self.shape.heads, -1)
            past = cache[layer, :, : step + 1].unflatten(-1, (2, self.shape.heads, -1))
            past[rows, step] = by_head[:, 0, 1:]
            key, value = (past if len(past) == len(rows) else past.index_select(0, rows)).unbind(2)
            return _compute_attention(by_head[:, :, 0], key, value, dense_bias)

        return attend_to_cache

    def build_passage_memory(self, weights: Iterable[Tensor]) -> Callable[[Tensor, PassageLayout, int], PassageMemory]:
        """`weights` has each decoder layer's cross-attention keys and values [2 * heads * head_width, d_model].

        Return a function of the encoder's output operand, its layout, and the number of tokens whose keys and values
        may be cached.
        """
        layers = [PortableProjection(weight, self.shape.heads, self.device, self.dtype) for weight in weights]
        return lambda states, layout, cache_tokens: PortablePassageMemory(layers, states, layout, cache_tokens)

    def _normalize_in_fp32(self, x: Tensor) -> Tensor:
        mean_square: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1])
        return x * mean_square.add_(self.shape.epsilon).rsqrt_()

    def _expand_bias(self, bias: Tensor, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        return expand_bias(bias.to(self.dtype), query_positions, key_positions)[None]

    def _attend_within_runs(self, qkv: Tensor, runs: Sequence[tuple[int, Tensor]]) -> Tensor:
        """A run is a number of consecutive sequences that share a bias [1, heads, length, length]."""
        outputs = []
        for part, (count, bias) in zip(qkv.split([count * bias.shape[-1] for count, bias in runs]), runs, strict=True):
            query, key, value = part.view(count, bias.shape[-1], 3, self.shape.heads, -1).unbind(2)
            outputs.append(_compute_attention(query, key, value, bias))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def expand_bias(bias: Tensor, query_positions: Tensor, key_positions: Tensor) -> Tensor:
    """-> [heads, queries, keys]"""
    max_distance = bias.shape[1] // 2
    distances = (key_positions - query_positions[:, None]).clamp_(-max_distance, max_distance)
    return bias.index_select(1, distances.flatten() + max_distance).view(-1, *distances.shape)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Each [sequence, length, heads, head_width] -> [sequences * queries, heads * head_width]"""
    output = functional.scaled_dot_product_attention(
        query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), bias, scale=1.0
    )
    return output.transpose(1, 2).flatten(2).flatten(0, 1)
