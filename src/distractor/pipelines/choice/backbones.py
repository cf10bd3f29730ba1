"""Pretrained transformers that encode each input as one vector."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from distractor.pipelines.choice.encoding import ModelInput
from distractor.readers.causal.tree import PrefixTree
from distractor.training.dropout import apply_dropout

_ATTENTION_NAME = "quick_dropout"
_MASK_VALUE = -1e30
_BERT_MODEL_TYPES = {"bert", "electra", "roberta", "xlm-roberta"}


class Bert(nn.Module):
    def __init__(self, model: Any, segment_count: int) -> None:
        """With `segment_count` > 2, segment embeddings are interpolated evenly between the two pretrained ones."""
        super().__init__()
        self.stock = model
        self._has_segments = getattr(model.config, "type_vocab_size", 0) >= 2
        if segment_count > 2:
            first, last = model.embeddings.token_type_embeddings.weight.detach()[:2]
            interpolated = torch.lerp(first, last, torch.linspace(0, 1, segment_count)[:, None])
            model.embeddings.token_type_embeddings = nn.Embedding.from_pretrained(interpolated, freeze=False)
        if model.config.model_type in _BERT_MODEL_TYPES:
            last_attention = model.encoder.layer[-1].attention
            last_attention.forward = partial(_attend_from_first_token, last_attention)

    def forward(self, groups: Sequence[Sequence[ModelInput]]) -> Tensor:
        inputs, device = [sequence for group in groups for sequence in group], self.stock.device
        pad_id = self.stock.config.pad_token_id or 0
        batch = {"input_ids": _pad_rows([sequence.ids for sequence in inputs], device, pad_id)}
        batch["attention_mask"] = _pad_rows([[1] * len(sequence.ids) for sequence in inputs], device)
        if self._has_segments:
            batch["token_type_ids"] = _pad_rows([sequence.segments for sequence in inputs], device)
        output = self.stock(**batch)
        pooled: Tensor | None = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled


class Gpt(nn.Module):
    """Encodes an item's inputs as one prefix tree, so the doc is computed once for all options."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.stock = model

    def forward(self, groups: Sequence[Sequence[ModelInput]]) -> Tensor:
        model, trees, rows, end_indices = self.stock, [], [], []
        for row, group in enumerate(groups):
            sorted_ids = sorted(sequence.ids for sequence in group)
            trees.append(tree := PrefixTree.from_sequences([np.array(ids) for ids in sorted_ids]))
            rows += [row] * len(group)
            end_indices += [int(tree.paths[sorted_ids.index(sequence.ids)][-1]) for sequence in group]
        tokens, positions, subtree_end = (
            _pad_rows([getattr(tree, name) for tree in trees], model.device)
            for name in ("tokens", "positions", "subtree_end")
        )
        indices = torch.arange(tokens.shape[1], device=model.device)
        visible = (indices <= indices[:, None]) & (indices[:, None] < subtree_end[:, None, None])
        visible |= indices == indices[:, None]  # padding attends to itself, so that no row is fully masked
        x: Tensor = model.drop(model.tokens_embed(tokens) + model.positions_embed(positions))
        mask = x.new_zeros(visible.shape).masked_fill_(~visible, _MASK_VALUE)
        for block in model.h:
            query, key, value = block.attn.c_attn(x).unflatten(-1, (3, block.attn.n_head, -1)).permute(2, 0, 3, 1, 4)
            attended, _ = _attend(block, query, key, value, mask, dropout=block.attn.attn_dropout.p * self.training)
            x = block.ln_1(x + block.attn.resid_dropout(block.attn.c_proj(attended.flatten(2))))
            x = block.ln_2(x + block.mlp(x))
        return x[rows, end_indices]


def use_fast_dropout(model: Any) -> None:
    def forward(layer: nn.Dropout, input: Tensor) -> Tensor:
        return apply_dropout(input, layer.p * layer.training)

    for layer in model.modules():
        if type(layer) is nn.Dropout:
            layer.forward = partial(forward, layer)  # type: ignore[method-assign]
    if model.is_backend_compatible():
        model.set_attn_implementation(_ATTENTION_NAME)


def _attend_from_first_token(block: Any, x: Tensor, mask: Tensor | None, *_: Any, **__: Any) -> tuple[Tensor, None]:
    """Attend from token 0 only. No other output of the last layer is read, so others supply only keys and values."""
    attention, first = block.self, x[:, :1]
    query, key, value = (
        projection.unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)
        for projection in (attention.query(first), attention.key(x), attention.value(x))
    )
    mask = None if mask is None else mask[..., :1, :]
    attended = _attend(attention, query, key, value, mask, dropout=attention.dropout.p * attention.training)[0]
    return block.output(attended.flatten(2), first), None


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Compute attention. With dropout, torch's kernel falls back to a slow fp32 path on the CPU."""
    rate, scale = options.get("dropout", 0), options.get("scaling") or query.shape[-1] ** -0.5
    if not rate or query.device.type != "cpu":
        attended = nn.functional.scaled_dot_product_attention(query, key, value, mask, rate, scale=scale)
    else:
        logits = (query * scale) @ key.mT
        if mask is not None:
            # The fp32 minimum overflows to -inf in bf16, and a row may be fully masked.
            logits += mask.clamp(min=_MASK_VALUE).to(logits.dtype)
        attended = apply_dropout(logits.softmax(-1), rate) @ value
    return attended.transpose(1, 2).contiguous(), None


def _pad_rows(rows: Sequence[Any], device: torch.device, padding: int = 0) -> Tensor:
    return pad_sequence([torch.tensor(row, device="cpu") for row in rows], True, padding).to(device)


AttentionInterface.register(_ATTENTION_NAME, _attend)
AttentionMaskInterface.register(_ATTENTION_NAME, eager_mask)
