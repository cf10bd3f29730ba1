"""Triton kernels that process one row at a time, in fp32 arithmetic."""

import triton
import triton.language as tl

LOWEST = tl.constexpr(-1e30)  # finite, so that a difference of two masked logits is not NaN


@triton.jit
def normalize_rows(
    residual: tl.tensor,
    output: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    values = tl.load(residual + row * WIDTH + columns, columns < WIDTH, 0.0)
    values /= tl.sqrt_rn(tl.sum(values * values) / WIDTH + epsilon)
    tl.store(output + row * WIDTH + columns, values, columns < WIDTH)


@triton.jit
def activate_rows(
    hidden: tl.tensor,
    output: tl.tensor,
    scale: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ACTIVATION: tl.constexpr,
    IS_GATED: tl.constexpr,
) -> None:
    """A gated row of `hidden` has the activation's inputs, then the gates."""
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    pointers = hidden + row * (2 * WIDTH if IS_GATED else WIDTH) + columns
    x = tl.load(pointers, columns < WIDTH, 0.0).to(tl.float32)
    if ACTIVATION == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif ACTIVATION == "gelu_new":
        x *= tl.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))  # (1 + tanh z) / 2 = sigmoid 2z
    elif ACTIVATION == "gelu":
        x *= 0.5 + 0.5 * tl.erf(0.7071067811865476 * x)
    else:
        tl.static_assert(ACTIVATION == "silu", "The model's activation has no kernel.")
        x *= tl.sigmoid(x)
    if IS_GATED:
        x *= tl.load(pointers + WIDTH, columns < WIDTH, 0.0).to(tl.float32)
    tl.store(output + row * WIDTH + columns, x * scale, columns < WIDTH)


@triton.jit
def reduce_logit_rows(logits: tl.tensor, output: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Read each logit once. A NaN or an infinite maximum makes the row's third output NaN."""
    row = tl.program_id(0).to(tl.int64)
    maxima, sums = tl.full([BLOCK], LOWEST, tl.float32), tl.zeros([BLOCK], tl.float32)
    tokens = tl.zeros([BLOCK], tl.int32)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(logits + row * WIDTH + columns, columns < WIDTH, LOWEST)
        is_larger, ratios = values > maxima, tl.exp(-tl.abs(values - maxima))
        sums = tl.where(is_larger, sums * ratios + 1, sums + ratios)
        maxima, tokens = tl.where(is_larger, values, maxima), tl.where(is_larger, columns, tokens)
    maximum = tl.max(maxima)
    tl.store(output + 3 * row, tl.min(tl.where(maxima == maximum, tokens, WIDTH)).to(tl.float32))
    tl.store(output + 3 * row + 1, maximum)
    tl.store(output + 3 * row + 2, tl.log(tl.sum(sums * tl.exp(maxima - maximum))))


@triton.jit
def attend_to_ancestors(
    qkv: tl.tensor,
    past: tl.tensor,
    output: tl.tensor,
    slots: tl.tensor,
    depths: tl.tensor,
    parents: tl.tensor,
    bias: tl.tensor,
    MAX_DISTANCE: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    IS_TREE: tl.constexpr,
) -> None:
    """The decoder's self-attention. A row attends to itself and to `depths[row]` ancestors, whose keys and values are
    rows of `past`.

    In a tree, `past` is a view of `qkv`, and `parents` links its rows. Otherwise `past` is a cache: the row stores its
    key and value at `slots[row]`, and its ancestors precede that slot.
    """
    WIDTH: tl.constexpr = HEADS * HEAD_WIDTH
    PAST_STRIDE: tl.constexpr = 3 * WIDTH if IS_TREE else 2 * WIDTH
    row, heads = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)
    features = tl.arange(0, BLOCK_WIDTH)
    columns, mask = heads[:, None] * HEAD_WIDTH + features, (heads[:, None] < HEADS) & (features < HEAD_WIDTH)
    own_bias = bias + tl.minimum(heads, HEADS - 1) * (2 * MAX_DISTANCE + 1) + MAX_DISTANCE
    pointers, slot = qkv + row * (3 * WIDTH) + columns, tl.load(slots + row).to(tl.int64)
    query = tl.load(pointers, mask, 0.0).to(tl.float32)
    own_key, own_value = tl.load(pointers + WIDTH, mask, 0.0), tl.load(pointers + 2 * WIDTH, mask, 0.0)
    if not IS_TREE:
        tl.store(past + slot * PAST_STRIDE + columns, own_key, mask)
        tl.store(past + slot * PAST_STRIDE + WIDTH + columns, own_value, mask)
    maxima = tl.sum(query * own_key.to(tl.float32), 1) + tl.load(own_bias)
    totals, weighted = tl.full([BLOCK_HEADS], 1.0, tl.float32), own_value.to(tl.float32)
    for distance in range(1, tl.load(depths + row) + 1):
        slot = tl.load(parents + slot).to(tl.int64) if IS_TREE else slot - 1
        key = tl.load(past + slot * PAST_STRIDE + columns, mask, 0.0).to(tl.float32)
        value = tl.load(past + slot * PAST_STRIDE + WIDTH + columns, mask, 0.0).to(tl.float32)
        logits = tl.sum(query * key, 1) + tl.load(own_bias - tl.minimum(distance, MAX_DISTANCE))
        new_maxima = tl.maximum(maxima, logits)
        rescale, weights = tl.exp(maxima - new_maxima), tl.exp(logits - new_maxima)
        totals, weighted = totals * rescale + weights, weighted * rescale[:, None] + weights[:, None] * value
        maxima = new_maxima
    tl.store(output + row * WIDTH + columns, weighted / totals[:, None], mask)
