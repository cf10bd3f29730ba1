"""Attention over a prefix tree, registered with transformers' attention interface."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from distractor.models.kernels import compute_partial_attention
from distractor.models.transfers import upload_indices
from distractor.readers.causal.tree import Ints, PrefixTree, Tile

IMPLEMENTATION_NAME = "prefix_tree"
MASKED_LOGIT = -1e30  # finite, since a tile may mask all of its slots for a query

_UNSUPPORTED_OPTIONS = ("softcap", "s_aux", "position_bias")

Cache = list[tuple[Tensor, Tensor]]
"""For each layer, keys and values [head, slot, width]."""


class TreeStep:
    """One forward pass over the slots `queries`. Each layer caches their keys and values, then attends."""

    def __init__(self, tree: PrefixTree, queries: Ints, cache: Cache, call_cost: int) -> None:
        self._tree = tree
        self._queries = queries
        self._cache = cache
        self._call_cost = call_cost
        self._masks: dict[tuple[torch.device, int | None, int], list[tuple[Tile, Tensor | None]]] = {}
        self._query_slots: dict[torch.device, Tensor] = {}
        self.layer_index = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        """query, key and value [head, token, width] -> [token, head, width]"""
        return self._attend_to_cache(query, *self._write_cache(key, value), scale, window)

    @cached_property
    def _tiles(self) -> list[Tile]:
        return self._tree.plan_tiles(self._queries, self._call_cost)

    def _attend_to_cache(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        # Query heads that share a key head become rows of one matmul.
        group_size, token_count = len(query) // len(keys), query.shape[1]
        rows = (query * scale).unflatten(0, (-1, group_size)).transpose(1, 2).flatten(1, 2)[None]
        output = torch.zeros_like(rows, dtype=torch.float32)
        log_sum = output.new_full(output.shape[:-1], -torch.inf)
        if (plan := (query.device, window, group_size)) not in self._masks:
            self._masks[plan] = self._build_masks(window, group_size, rows)
        for tile, mask in self._masks[plan]:
            span = slice(tile.queries.start * group_size, tile.queries.stop * group_size)
            part, log_part = compute_partial_attention(
                rows[:, :, span], keys[None, :, tile.slots], values[None, :, tile.slots], mask
            )
            merged = torch.logaddexp(log_sum[:, :, span], log_part)
            output[:, :, span].lerp_(part.float(), (log_part - merged).exp_()[..., None])
            log_sum[:, :, span] = merged
        return torch.unflatten(output[0], 1, (token_count, group_size)).transpose(0, 1).flatten(1, 2).to(query.dtype)

    def _write_cache(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if self.layer_index == len(self._cache):
            slot_count = len(self._tree.tokens)
            self._cache.append((allocate_cache(key, slot_count), allocate_cache(value, slot_count)))
        if key.device not in self._query_slots:
            self._query_slots[key.device] = upload_indices(key.device, self._queries)[0].long()
        (keys, values), slots = self._cache[self.layer_index], self._query_slots[key.device]
        self.layer_index += 1
        return keys.index_copy_(1, slots, key), values.index_copy_(1, slots, value)

    def _build_masks(self, window: int | None, group_size: int, template: Tensor) -> list[tuple[Tile, Tensor | None]]:
        masks: list[tuple[Tile, Tensor | None]] = []
        dtype = torch.float32 if template.dtype == torch.float16 else template.dtype  # MASKED_LOGIT overflows fp16
        for tile in self._tiles:
            visible = self._tree.compute_visibility(self._queries[tile.queries], tile.slots, window)
            if visible.all():
                masks.append((tile, None))
            elif visible.any():
                masked = torch.as_tensor(~visible, device=template.device).repeat_interleave(group_size, 0)
                mask = template.new_zeros(masked.shape, dtype=dtype).masked_fill_(masked, MASKED_LOGIT)
                masks.append((tile, mask[None, None]))
        return masks


def allocate_cache(template: Tensor, slot_count: int) -> Tensor:
    """Return zeros [head, slot, width], because a tile may read an unwritten slot under its mask."""
    return template.new_zeros(len(template), slot_count, template.shape[-1])


def _compute_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, window: int | None, *, tree_step: TreeStep, **options: Any
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in _UNSUPPORTED_OPTIONS):
        raise NotImplementedError
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return tree_step.attend(query[0], key[0], value[0], scale, window)[None], None


def _get_window_size(local_size: int | None = None, **_: object) -> int | None:
    """Return the sliding window size, which each layer receives instead of a mask."""
    return local_size


AttentionInterface.register(IMPLEMENTATION_NAME, _compute_attention)
AttentionMaskInterface.register(IMPLEMENTATION_NAME, _get_window_size)
