"""A Triton matrix product with fp32 accuracy on tensor cores. Its portable twin is a plain fp32 product.

An fp32 factor is split into 16-bit parts, and the products of the parts are summed. Tensor cores truncate their
accumulator, which biases a long sum toward zero by enough to move a log-likelihood by 1e-4. So they sum one block of
columns at a time, smallest part first, and ordinary fp32 additions sum the blocks.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_GROUP_BLOCKS = tl.constexpr(8)  # blocks of rows that are scheduled together, so that they share weights in L2
_MAX_SMALL_ROWS = 256  # up to this, as in decoding, small blocks keep more multiprocessors busy


@triton.jit
def split_values(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return fp16 parts with high + low = values, to 22 bits. A value beyond fp16's range gives NaN."""
    high = values.to(tl.float16)
    return high, (values - high.to(tl.float32)).to(tl.float16)


@triton.jit
def multiply_parts(left: tl.tensor, right_high: tl.tensor, right_low: tl.tensor) -> tl.tensor:
    left_high, left_low = split_values(left)
    return tl.dot(left_high, right_high, tl.dot(left_high, right_low, tl.dot(left_low, right_high)))


@triton.jit(do_not_specialize=["row_count"])
def _split_linear_kernel(
    input: tl.tensor,
    weight: tl.tensor,
    low_weight: tl.tensor | None,
    output: tl.tensor,
    scale: tl.tensor,
    row_count: tl.tensor,
    out_size: tl.tensor,
    out_stride: tl.tensor,
    in_stride: tl.tensor,
    IN_SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    ADDS_TO_OUTPUT: tl.constexpr,
) -> None:
    group_programs = _GROUP_BLOCKS * tl.cdiv(out_size, BLOCK_OUT)
    first_block, index = tl.program_id(0) // group_programs * _GROUP_BLOCKS, tl.program_id(0) % group_programs
    group_blocks = tl.minimum(tl.cdiv(row_count, BLOCK_ROWS) - first_block, _GROUP_BLOCKS)
    rows = (first_block + index % group_blocks) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    features = index // group_blocks * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[None, :]
    columns = tl.arange(0, BLOCK_IN)
    input += rows.to(tl.int64) * IN_SIZE + columns[None, :]
    weight_offsets = features.to(tl.int64) * out_stride + columns[:, None] * in_stride

    accumulator = tl.zeros([BLOCK_ROWS, BLOCK_OUT], tl.float32)
    for start in range(0, IN_SIZE, BLOCK_IN):
        is_input, is_weight = rows < row_count, features < out_size
        if IN_SIZE % BLOCK_IN:
            is_column = columns < IN_SIZE - start
            is_input, is_weight = is_input & is_column[None, :], is_weight & is_column[:, None]
        x, w = (
            tl.load(input + start, is_input, 0.0),
            tl.load(weight + start * in_stride + weight_offsets, is_weight, 0.0),
        )
        if low_weight is not None:
            accumulator += multiply_parts(
                x, w, tl.load(low_weight + start * in_stride + weight_offsets, is_weight, 0.0)
            )
        elif w.dtype == tl.bfloat16:  # two bf16 parts would move log-likelihoods by 3e-4
            high = x.to(tl.bfloat16)
            remainder = x - high.to(tl.float32)
            middle = remainder.to(tl.bfloat16)
            low = (remainder - middle.to(tl.float32)).to(tl.bfloat16)
            accumulator += tl.dot(high, w, tl.dot(middle, w, tl.dot(low, w)))
        else:  # Triton adds the three products' sum to the accumulator outside the tensor cores
            accumulator = tl.dot(x, w.to(tl.float32), accumulator, input_precision="tf32x3")
    pointers, mask = output + rows.to(tl.int64) * out_size + features, (rows < row_count) & (features < out_size)
    accumulator *= scale
    if ADDS_TO_OUTPUT:
        accumulator += tl.load(pointers, mask)
    tl.store(pointers, accumulator, mask)


def apply_split_linear(
    x: Tensor, weight: Tensor, low_weight: Tensor | None = None, scale: float = 1.0, add_to: Tensor | None = None
) -> Tensor:
    """Return the fp32 product [..., out] of fp32 x [..., in] and weight [out, in], times `scale`.

    `weight` may have any float dtype and strides. With `low_weight`, the two are the fp16 parts of an fp32 weight: that
    doubles the speed, but `x` must be within fp16's range. With `add_to`, the product is added to that tensor in place.
    """
    out_size, in_size = weight.shape
    output, row_count = x.new_empty(*x.shape[:-1], out_size) if add_to is None else add_to, x.numel() // in_size
    block_size, warp_count = (64, 4) if row_count <= _MAX_SMALL_ROWS else (128, 8)
    block_in = 64 if weight.dtype == torch.bfloat16 else 32
    with torch.cuda.device_of(x):
        _split_linear_kernel[(-(-row_count // block_size) * -(-out_size // block_size),)](
            *(x.contiguous(), weight, low_weight, output, float(scale), row_count, out_size, *weight.stride()),
            *(in_size, block_size, block_size, block_in, add_to is not None),
            num_warps=warp_count,
            num_stages=3,
        )
    return output
