"""Copies between host and device. A download is the only operation that waits for the device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

_ALIGNMENT = 4  # int32 elements. Triton compiles a kernel again for a pointer that is not 16-byte aligned.


def upload_indices(device: torch.device, *arrays: ArrayLike) -> list[Tensor]:
    """Return the integer `arrays` as flat int32 tensors on `device`, in one copy that does not block the host."""
    flat = [np.ravel(array) for array in arrays]
    starts = np.cumsum([0, *(len(array) + -len(array) % _ALIGNMENT for array in flat)]).tolist()
    staging = torch.empty(starts[-1], dtype=torch.int32, device="cpu", pin_memory=device.type == "cuda")
    for array, start in zip(flat, starts, strict=False):
        staging.numpy()[start : start + len(array)] = array
    uploaded = staging.to(device, non_blocking=True)
    return [uploaded[start : start + len(array)] for array, start in zip(flat, starts, strict=False)]


def download_tensor(tensor: Tensor) -> NDArray[Any]:
    return tensor.cpu().numpy()
