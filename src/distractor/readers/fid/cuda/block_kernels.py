"""Triton kernels for attention on tensor cores. A program takes one head and a block of rows, and loops over key tiles.

fp32 inputs are split into two fp16 parts, as in models/split_linear.py.
"""

import triton
import triton.language as tl

from distractor.models.split_linear import multiply_parts, split_values
from distractor.readers.fid.cuda.row_kernels import LOWEST

_LOG2_E = tl.constexpr(1.4426950408889634)
_LOG2_WEIGHT_SCALE = tl.constexpr(10.0)  # keeps small softmax weights out of fp16's subnormal range


@triton.jit
def _attend_to_tile(
    query: tl.tensor,
    key_pointers: tl.tensor,
    is_key: tl.tensor,
    is_feature: tl.tensor,
    bias: tl.tensor,
    maxima: tl.tensor,
    totals: tl.tensor,
    weighted: tl.tensor,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add one tile to a running softmax. Each value is WIDTH elements after its key."""
    mask = is_key[:, None] & is_feature
    key, value = tl.trans(tl.load(key_pointers, mask, 0.0)), tl.load(key_pointers + WIDTH, mask, 0.0)
    if key.dtype == tl.float32:
        key_high, key_low = split_values(key)
        logits = multiply_parts(query, key_high, key_low)
    else:
        logits = tl.dot(query, key)
    logits = tl.where(is_key[None, :], logits + bias, LOWEST)
    new_maxima = tl.maximum(maxima, tl.max(logits, 1))
    rescale = tl.exp2((maxima - new_maxima) * _LOG2_E)
    if key.dtype == tl.float32:
        weights = tl.exp2((logits - new_maxima[:, None]) * _LOG2_E) * tl.exp2(_LOG2_WEIGHT_SCALE)
        value_high, value_low = split_values(value)
        weighted = weighted * rescale[:, None] + multiply_parts(weights, value_high, value_low)
    else:
        weights = tl.exp2((logits - new_maxima[:, None]) * _LOG2_E + _LOG2_WEIGHT_SCALE)
        weighted = tl.dot(weights.to(value.dtype), value, weighted * rescale[:, None])
    return new_maxima, totals * rescale + tl.sum(weights, 1), weighted


@triton.jit
def attend_within_passages(
    qkv: tl.tensor,
    output: tl.tensor,
    blocks: tl.tensor,
    bias: tl.tensor,
    BIAS_RADIUS: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
) -> None:
    """The encoder's self-attention.

    blocks [block, 3]: its passage's first row, its passage's length, and its own first position in the passage
    bias [head, BLOCK_ROWS, 2 * BIAS_RADIUS + TILE_KEYS]: for a block's rows, and keys from BIAS_RADIUS before it
    """
    WIDTH: tl.constexpr = HEADS * HEAD_WIDTH
    block, head = blocks + 3 * (tl.program_id(0) // HEADS), tl.program_id(0) % HEADS
    first_row, length, position = tl.load(block).to(tl.int64), tl.load(block + 1), tl.load(block + 2)
    rows, keys, features = tl.arange(0, BLOCK_ROWS), tl.arange(0, TILE_KEYS), tl.arange(0, BLOCK_WIDTH)[None, :]
    mask = (position + rows[:, None] < length) & (features < HEAD_WIDTH)
    passage = qkv + first_row * (3 * WIDTH) + head * HEAD_WIDTH
    query = tl.load(passage + (position + rows[:, None]) * (3 * WIDTH) + features, mask, 0.0)
    bias_offsets = (head * BLOCK_ROWS + rows[:, None]) * (2 * BIAS_RADIUS + TILE_KEYS) + BIAS_RADIUS + keys
    maxima, totals = tl.full([BLOCK_ROWS], LOWEST, tl.float32), tl.zeros([BLOCK_ROWS], tl.float32)
    weighted = tl.zeros([BLOCK_ROWS, BLOCK_WIDTH], tl.float32)
    for start in range(0, length, TILE_KEYS):
        distance = tl.minimum(tl.maximum(start - position, -BIAS_RADIUS), BIAS_RADIUS)
        tile_bias = tl.load(bias + distance // 16 * 16 + bias_offsets)  # exact, and proves the alignment
        pointers = passage + WIDTH + (start + keys[:, None]) * (3 * WIDTH) + features
        maxima, totals, weighted = _attend_to_tile(
            query,
            pointers,
            start + keys < length,
            features < HEAD_WIDTH,
            tile_bias,
            maxima,
            totals,
            weighted,
            WIDTH,
        )
    columns, output_rows = head * HEAD_WIDTH + features, first_row + position + rows[:, None]
    tl.store(output + output_rows * WIDTH + columns, weighted / totals[:, None], mask)


@triton.jit
def select_tiles(
    blocks: tl.tensor,
    tiles: tl.tensor,
    count_offsets: tl.tensor,
    counts: tl.tensor,
    selected: tl.tensor,
    selected_counts: tl.tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_TILES: tl.constexpr,
) -> None:
    """Copy to `selected` the tiles that any row of a block reads, and their number to `selected_counts`.

    blocks [block, 5]: its first and last row, its offset in `selected`, and its question's first and last tile
    tiles [tile, 3]: its first key, its key count, and its passage's index in the question
    count_offsets [row]: the offset of its context in `counts`
    """
    block = blocks + 5 * tl.program_id(0)
    rows = tl.minimum(tl.load(block) + tl.arange(0, BLOCK_ROWS), tl.load(block + 1) - 1)
    row_counts, end = counts + tl.load(count_offsets + rows)[:, None], tl.load(block + 4)
    first_slot = tl.load(block + 2)
    slot = first_slot
    for start in range(tl.load(block + 3), end, BLOCK_TILES):
        indices = start + tl.arange(0, BLOCK_TILES)
        passages = tl.load(tiles + 3 * indices + 2, indices < end, 0)
        is_read = (indices < end) & (tl.max(tl.load(row_counts + passages[None, :]), 0) > 0)
        slots = slot + tl.cumsum(is_read.to(tl.int32), 0) - 1
        for field in tl.static_range(3):
            tl.store(selected + 3 * slots + field, tl.load(tiles + 3 * indices + field, is_read), is_read)
        slot += tl.sum(is_read.to(tl.int32))
    tl.store(selected_counts + tl.program_id(0), slot - first_slot)


@triton.jit
def attend_to_passages(
    queries: tl.tensor,
    key_value: tl.tensor,
    output: tl.tensor,
    blocks: tl.tensor,
    selected: tl.tensor,
    selected_counts: tl.tensor,
    count_offsets: tl.tensor,
    log_counts: tl.tensor,
    HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
) -> None:
    """Cross-attention over the output of `select_tiles`. k copies of a passage add ln k to its logits."""
    WIDTH: tl.constexpr = HEADS * HEAD_WIDTH
    block, head = blocks + 5 * tl.program_id(0), tl.program_id(1)
    rows, end = tl.load(block).to(tl.int64) + tl.arange(0, BLOCK_ROWS), tl.load(block + 1)
    keys, features = tl.arange(0, TILE_KEYS), tl.arange(0, BLOCK_WIDTH)[None, :]
    columns, mask = head * HEAD_WIDTH + features, (rows[:, None] < end) & (features < HEAD_WIDTH)
    query = tl.load(queries + rows[:, None] * WIDTH + columns, mask, 0.0)
    row_log_counts = log_counts + tl.load(count_offsets + tl.minimum(rows, end - 1))
    key_offsets, tiles = keys[:, None] * (2 * WIDTH) + columns, selected + 3 * tl.load(block + 2)
    maxima, totals = tl.full([BLOCK_ROWS], LOWEST, tl.float32), tl.zeros([BLOCK_ROWS], tl.float32)
    weighted = tl.zeros([BLOCK_ROWS, BLOCK_WIDTH], tl.float32)
    for index in range(tl.load(selected_counts + tl.program_id(0))):
        tile = tiles + 3 * index
        pointers = key_value + tl.load(tile).to(tl.int64) * (2 * WIDTH) + key_offsets
        bias = tl.maximum(tl.load(row_log_counts + tl.load(tile + 2)), LOWEST)[:, None]
        maxima, totals, weighted = _attend_to_tile(
            query,
            pointers,
            keys < tl.load(tile + 1),
            features < HEAD_WIDTH,
            bias,
            maxima,
            totals,
            weighted,
            WIDTH,
        )
    tl.store(output + rows[:, None] * WIDTH + columns, weighted / totals[:, None], mask)
