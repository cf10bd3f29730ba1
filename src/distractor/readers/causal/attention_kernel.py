"""Prefix tree attention as one Triton launch per layer. `TreeStep` is its portable twin."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from distractor.models.transfers import upload_indices
from distractor.readers.causal.attention import MASKED_LOGIT, Cache, TreeStep
from distractor.readers.causal.tree import Ints, PrefixTree

MAX_HEAD_SIZE = 256

_MASKED_LOGIT = tl.constexpr(MASKED_LOGIT)


class _LaunchConfig(NamedTuple):
    block_rows: int
    tile_slots: int
    warp_count: int
    stage_count: int


# By bytes per element and padded head size. Each fits the shared memory of compute capabilities 8.0 to 9.0.
_LAUNCH_CONFIGS = {
    (2, 64): _LaunchConfig(64, 64, 4, 3),
    (2, 128): _LaunchConfig(64, 64, 4, 2),
    (2, 256): _LaunchConfig(64, 32, 4, 2),
    (4, 64): _LaunchConfig(64, 32, 4, 2),
    (4, 128): _LaunchConfig(32, 32, 4, 2),
    (4, 256): _LaunchConfig(16, 16, 4, 1),
}


@triton.jit(do_not_specialize=["row_count", "slot_count", "window"])
def _tree_attention_kernel(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    output: tl.tensor,
    query_slots: tl.tensor,
    subtree_end: tl.tensor,
    positions: tl.tensor,
    tile_offsets: tl.tensor,
    tile_starts: tl.tensor,
    row_count: tl.tensor,
    slot_count: tl.tensor,
    window: tl.tensor,
    log2_scale: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    HAS_WINDOW: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    TILE_SLOTS: tl.constexpr,
) -> None:
    """One program per block of rows and key head. A row is one query token in one of the key head's query heads."""
    block, key_head = tl.program_id(0), tl.program_id(1)
    unclamped_rows = block * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    rows = tl.minimum(unclamped_rows, row_count - 1)
    tokens = rows // GROUP_SIZE
    columns = tl.arange(0, PADDED_SIZE)[None, :]
    is_column = columns < HEAD_SIZE
    heads = (tokens.to(tl.int64) * tl.num_programs(1) + key_head) * GROUP_SIZE + rows % GROUP_SIZE
    row_offsets = heads[:, None] * HEAD_SIZE + columns
    queries = tl.load(query + row_offsets, is_column, 0.0)
    row_slots = tl.load(query_slots + tokens)[:, None]
    first_positions = tl.load(positions + row_slots) - window + 1
    head_offset = key_head.to(tl.int64) * slot_count * HEAD_SIZE

    row_max = tl.full([BLOCK_ROWS], _MASKED_LOGIT, tl.float32)
    row_sum = tl.zeros([BLOCK_ROWS], tl.float32)
    accumulator = tl.zeros([BLOCK_ROWS, PADDED_SIZE], tl.float32)
    for tile in range(tl.load(tile_offsets + block), tl.load(tile_offsets + block + 1)):
        slots = tl.load(tile_starts + tile) + tl.arange(0, TILE_SLOTS)
        clamped_slots = tl.minimum(slots, slot_count - 1)
        slot_offsets = head_offset + clamped_slots[:, None] * HEAD_SIZE + columns
        # input_precision applies to fp32 operands only.
        logits = tl.dot(queries, tl.trans(tl.load(keys + slot_offsets, is_column, 0.0)), input_precision="tf32x3")
        is_visible = (slots[None, :] <= row_slots) & (row_slots < tl.load(subtree_end + clamped_slots)[None, :])
        if HAS_WINDOW:
            is_visible &= tl.load(positions + clamped_slots)[None, :] >= first_positions
        logits = tl.where(is_visible, logits * log2_scale, _MASKED_LOGIT)
        # Every row sees its own slot, so `rescale` eventually zeroes what it accumulated from fully masked tiles.
        new_max = tl.maximum(row_max, tl.max(logits, 1))
        weights, rescale = tl.exp2(logits - new_max[:, None]), tl.exp2(row_max - new_max)
        tile_values = tl.load(values + slot_offsets, is_column, 0.0)
        accumulator *= rescale[:, None]
        accumulator = tl.dot(weights.to(tile_values.dtype), tile_values, accumulator, input_precision="tf32x3")
        row_sum = row_sum * rescale + tl.sum(weights, 1)
        row_max = new_max
    result = (accumulator / row_sum[:, None]).to(output.dtype.element_ty)
    tl.store(output + row_offsets, result, (unclamped_rows[:, None] < row_count) & is_column)


class FusedTreeStep(TreeStep):
    def __init__(self, tree: PrefixTree, queries: Ints, cache: Cache, call_cost: int) -> None:
        super().__init__(tree, queries, cache, call_cost)
        self._indices: dict[tuple[torch.device, int | None, int, _LaunchConfig], list[Tensor]] = {}

    def _attend_to_cache(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        head_count, token_count, head_size = query.shape
        if head_size > MAX_HEAD_SIZE or values.shape != keys.shape:
            raise NotImplementedError(f"Keys and values need one head size of at most {MAX_HEAD_SIZE}: {head_size}.")
        group_size, padded_size = head_count // len(keys), max(16, 1 << (head_size - 1).bit_length())
        config = _LAUNCH_CONFIGS[query.element_size(), max(64, padded_size)]
        if (plan := (query.device, window, group_size, config)) not in self._indices:
            tree, queries = self._tree, self._queries
            tiles = tree.list_visible_tiles(queries.repeat(group_size), config.block_rows, config.tile_slots, window)
            self._indices[plan] = upload_indices(query.device, queries, tree.subtree_end, tree.positions, *tiles)
        query = query.transpose(0, 1).contiguous()
        output, row_count = torch.empty_like(query), token_count * group_size
        with torch.cuda.device_of(query):
            _tree_attention_kernel[-(-row_count // config.block_rows), len(keys)](
                query, keys, values, output, *self._indices[plan],
                row_count, keys.shape[1], window or 0, scale / math.log(2),
                group_size, head_size, padded_size, window is not None, config.block_rows, config.tile_slots,
                num_warps=config.warp_count, num_stages=config.stage_count,
            )  # fmt: skip
        return output
