"""CPU implementations of the matrix products with 16-bit operands and fp32 output, which torch has only on CUDA."""

from functools import cache

import torch


def _addmm_out(bias, left, right, out_dtype, *, beta=1, alpha=1, out):
    return out.copy_(torch.addmm(bias.to(out_dtype), left.float(), right.float(), beta=beta, alpha=alpha))


@cache
def emulate_mixed_precision_matmul():
    """Register the implementations for the rest of the process."""
    library = torch.library.Library("aten", "IMPL")
    library.impl("mm.dtype", lambda left, right, out_dtype: (left.float() @ right.float()).to(out_dtype), "CPU")
    library.impl("addmm.dtype_out", _addmm_out, "CPU")
    return library
