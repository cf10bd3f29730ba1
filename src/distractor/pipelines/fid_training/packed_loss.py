"""The FiD loss on the weights of an unmodified T5, without padding.

Linear layers process all tokens as one packed sequence. Attention processes groups of equal-length sequences.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from distractor.models.kernels import get_activation_function
from distractor.models.types import Tokens
from distractor.training.dropout import apply_dropout


@dataclass(frozen=True)
class Example:
    passages: list[Tokens]
    target: Tokens

    @property
    def token_count(self) -> int:
        return sum(map(len, self.passages))


@dataclass(frozen=True)
class EqualLengthGroup:
    """Consecutive sequences with the same query length and the same key length."""

    size: int
    query_length: int
    key_length: int
    bias: Tensor | None = None  # [heads, query_length, key_length]


def compute_summed_loss(model: Any, examples: Sequence[Example], recompute: bool = False) -> Tensor:
    """Return the summed negative log-likelihood of all targets. `recompute` enables activation checkpointing."""
    config, device = model.config, model.device
    passages = [tokens for example in examples for tokens in example.passages]
    by_length = sorted(range(len(passages)), key=lambda index: len(passages[index]))
    encoded = _run_stack(model.encoder, [passages[index] for index in by_length], recompute)

    starts = dict(zip(by_length, accumulate((len(passages[index]) for index in by_length), initial=0), strict=False))
    indices = [torch.arange(starts[i], starts[i] + len(tokens), device=device) for i, tokens in enumerate(passages)]
    memory = (
        encoded.index_select(0, torch.cat(indices)),
        [EqualLengthGroup(1, len(example.target), example.token_count) for example in examples],
    )
    shifted = [(config.decoder_start_token_id, *example.target[:-1]) for example in examples]
    decoded = _run_stack(model.decoder, shifted, recompute, memory)
    if getattr(config, "scale_decoder_outputs", False):
        decoded = decoded * config.d_model**-0.5
    targets = torch.tensor([token for example in examples for token in example.target], device=device)
    return functional.cross_entropy(model.lm_head(decoded).float(), targets, reduction="sum")


def _run_stack(
    stack: Any,
    sequences: Sequence[Tokens],
    recompute: bool,
    memory: tuple[Tensor, list[EqualLengthGroup]] | None = None,
) -> Tensor:
    rate = stack.config.dropout_rate * stack.training
    max_length = max(map(len, sequences))
    bias = _cast_for_matmul(stack.block[0].layer[0].SelfAttention.compute_bias(max_length, max_length)[0])
    if memory:
        bias = bias + torch.full_like(bias, -torch.inf).triu(1)
        memory = _cast_for_matmul(memory[0]), memory[1]
    groups = [EqualLengthGroup(len(list(group)), n, n, bias[:, :n, :n]) for n, group in groupby(map(len, sequences))]

    def run_block(x: Tensor, layers: Any) -> Tensor:
        normed = _apply_norm(layers[0].layer_norm, x)
        x = x + apply_dropout(_attend(layers[0].SelfAttention, normed, normed, groups, rate), rate)
        if memory:
            normed = _apply_norm(layers[1].layer_norm, x)
            x = x + apply_dropout(_attend(layers[1].EncDecAttention, normed, *memory, rate), rate)
        dense, normed = layers[-1].DenseReluDense, _apply_norm(layers[-1].layer_norm, x)
        activation = get_activation_function(stack.config.dense_act_fn)
        hidden = (
            activation(dense.wi_0(normed)) * dense.wi_1(normed)
            if hasattr(dense, "wi_0")
            else activation(dense.wi(normed))
        )
        return x + apply_dropout(dense.wo(apply_dropout(hidden, rate)), rate)

    ids = torch.tensor([token for tokens in sequences for token in tokens], device=bias.device)
    x = apply_dropout(stack.embed_tokens(ids), rate)
    for block in stack.block:
        x = checkpoint(run_block, x, block.layer, use_reentrant=False) if recompute else run_block(x, block.layer)
    return apply_dropout(_apply_norm(stack.final_layer_norm, x), rate)


def _attend(attention: Any, x: Tensor, source: Tensor, groups: list[EqualLengthGroup], rate: float) -> Tensor:
    head_shape = attention.n_heads, attention.key_value_proj_dim
    queries = attention.q(x).split([group.size * group.query_length for group in groups])
    key_counts = [group.size * group.key_length for group in groups]
    keys, values = attention.k(source).split(key_counts), attention.v(source).split(key_counts)
    outputs = []
    for group, *parts in zip(groups, queries, keys, values, strict=True):
        query, key, value = (part.view(group.size, -1, *head_shape).transpose(1, 2) for part in parts)
        logits = query @ key.mT
        weights = (logits if group.bias is None else logits.add_(group.bias)).softmax(-1)
        attended = apply_dropout(weights, rate) @ value
        outputs.append(attended.transpose(1, 2).reshape(group.size * group.query_length, -1))
    output: Tensor = attention.o(torch.cat(outputs))
    return output


def _apply_norm(norm: Any, x: Tensor) -> Tensor:
    return _cast_for_matmul(functional.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon))


def _cast_for_matmul(x: Tensor) -> Tensor:
    """Cast `x` to the autocast dtype once, instead of in every matrix product that reads it."""
    return x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x
