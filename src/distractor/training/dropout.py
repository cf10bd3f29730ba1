"""Fast CPU dropout. torch's implementation takes a sixth of the training time on a CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_UINT16_RANGE = 2**16


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    if x.device.type != "cpu" or not 0 < rate < 1:
        return functional.dropout(x, rate)
    # Seeded from torch's RNG, whose state checkpoints save and activation recomputation restores.
    bits = np.random.SFC64(int(torch.randint(2**62, (), device="cpu"))).random_raw(-(-x.numel() // 4))
    keep_mask = bits.view(np.uint16)[: x.numel()] >= round(rate * _UINT16_RANGE)
    return x * torch.from_numpy(keep_mask.view(np.uint8)).view(x.shape).to(x.dtype).mul_(1 / (1 - rate))
