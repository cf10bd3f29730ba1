"""Matrix products on tensor cores: cuBLAS for 16-bit operands, and split operands for fp32."""

import math
from typing import Protocol

import torch
from torch import Tensor

from distractor.models.split_linear import apply_split_linear

# A split weight is scaled by a power of two to below this, which keeps its low part out of fp16's subnormal range.
_MAX_SPLIT_WEIGHT_EXPONENT = 14


class TensorCoreWeight(Protocol):
    def multiply_operand(self, x: Tensor) -> Tensor:
        """Return the product in the dtype of `x`."""

    def multiply_to_fp32(self, x: Tensor) -> Tensor: ...

    def add_product(self, output: Tensor, x: Tensor, scale: float = 1) -> Tensor:
        """Add the scaled product to the fp32 `output`. The product is never rounded to 16 bits."""


class HalfWeight:
    def __init__(self, weight: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        self.matrix = weight.detach().to(device, dtype, copy=True).T

    def multiply_operand(self, x: Tensor) -> Tensor:
        return torch.mm(x, self.matrix)

    def multiply_to_fp32(self, x: Tensor) -> Tensor:
        return torch.mm(x, self.matrix, out_dtype=torch.float32)

    def add_product(self, output: Tensor, x: Tensor, scale: float = 1) -> Tensor:
        return torch.addmm(output, x, self.matrix, out_dtype=torch.float32, alpha=scale, out=output)


class SplitWeight:
    def __init__(self, weight: Tensor, device: torch.device) -> None:
        weight = weight.detach().to(device, torch.float32).contiguous()
        self._scale = 2.0 ** (math.frexp(float(weight.abs().max()))[1] - _MAX_SPLIT_WEIGHT_EXPONENT)
        high = (weight := weight / self._scale).half()
        self._parts = high, (weight - high).half()

    def multiply_operand(self, x: Tensor) -> Tensor:
        return apply_split_linear(x, *self._parts, self._scale)

    multiply_to_fp32 = multiply_operand

    def add_product(self, output: Tensor, x: Tensor, scale: float = 1) -> Tensor:
        return apply_split_linear(x, *self._parts, scale * self._scale, add_to=output)
