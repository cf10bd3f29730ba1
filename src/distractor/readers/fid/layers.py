"""T5's layers rearranged for inference: projections fused, and each norm's gain moved into the next weight.

A layer adds its output to the residual stream in place.
"""

from typing import Any

import torch
from torch import Tensor

from distractor.readers.fid.operators import Operators, Transform


class AttentionLayer:
    def __init__(self, layer: Any, operators: Operators) -> None:
        is_cross = hasattr(layer, "EncDecAttention")  # its keys and values come from the passage memory
        module = layer.EncDecAttention if is_cross else layer.SelfAttention
        weight = module.q.weight if is_cross else torch.cat([module.q.weight, module.k.weight, module.v.weight])
        self._normalize = operators.normalize_residual
        self._project = operators.build_projection(weight * layer.layer_norm.weight)
        self._add_output = operators.build_output_projection(module.o.weight)

    def __call__(self, residual: Tensor, attend: Transform) -> None:
        self._add_output(residual, attend(self._project(self._normalize(residual))))


class FeedForwardLayer:
    def __init__(self, layer: Any, operators: Operators) -> None:
        module, gain = layer.DenseReluDense, layer.layer_norm.weight
        is_gated = hasattr(module, "wi_0")
        up, gate = (
            (module.wi_0 if is_gated else module.wi).weight * gain,
            module.wi_1.weight * gain if is_gated else None,
        )
        self._normalize = operators.normalize_residual
        self._add_output = operators.build_feed_forward(up, gate, module.wo.weight)

    def __call__(self, residual: Tensor) -> None:
        self._add_output(residual, self._normalize(residual))


def read_position_bias(stack: Any, device: torch.device) -> Tensor:
    """Return the bias [heads, 2 * max_distance + 1] as transformers computes it. It is constant beyond that range."""
    attention = stack.block[0].layer[0].SelfAttention
    max_distance = attention.relative_attention_max_distance
    bias: Tensor = attention.compute_bias(1, 2 * max_distance + 1, past_seen_tokens=max_distance)[0, :, 0]
    return bias.to(device, torch.float32).contiguous()
