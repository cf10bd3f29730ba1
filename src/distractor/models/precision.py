"""Map the precision setting to a dtype for a device."""

import torch

from distractor.models import private_api
from distractor.models.types import Precision, TrainingPrecision


def select_compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Return a 16-bit dtype only if it is native: on a CPU, an emulated one takes 10 to 90 times as long as fp32."""
    if precision == "fp16" and device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if precision == "bf16" and has_native_bf16(device) else torch.float32


def create_autocast(precision: TrainingPrecision, device: torch.device) -> torch.autocast:
    return torch.autocast(
        device.type, torch.bfloat16, enabled=select_compute_dtype(precision, device) == torch.bfloat16
    )


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return private_api.is_onednn_bf16_supported()
