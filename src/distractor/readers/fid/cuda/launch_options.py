"""The block sizes of the attention kernels. tests/readers/fid/test_cuda_kernels.py checks their shared memory."""

from typing import Any

import torch
import triton

from distractor.readers.fid.operators import ModelShape


def get_head_options(shape: ModelShape) -> dict[str, Any]:
    return {
        "HEADS": shape.heads,
        "HEAD_WIDTH": shape.head_width,
        "BLOCK_WIDTH": max(16, triton.next_power_of_2(shape.head_width)),  # the least that tl.dot accepts
    }


def get_block_options(shape: ModelShape, dtype: torch.dtype) -> dict[str, Any]:
    tile_keys = 32 if shape.head_width * dtype.itemsize > 256 else 64
    options = {"BLOCK_ROWS": 64, "TILE_KEYS": tile_keys, "num_warps": 4, "num_stages": 2}
    return get_head_options(shape) | options
