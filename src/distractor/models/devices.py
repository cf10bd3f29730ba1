"""Device selection for workers."""

import torch

from distractor.errors import BadInputError
from distractor.models.types import Device


def count_usable_gpus() -> int:
    """Return the GPU count. Raise BadInputError, instead of falling back to the CPU, if CUDA cannot initialize."""
    gpu_count = torch.cuda.device_count()  # uses NVML, which works with any driver
    if gpu_count and not torch.cuda.is_available():
        raise BadInputError(
            f"torch sees {gpu_count} GPU(s) but cannot initialize CUDA {torch.version.cuda}, usually because the NVIDIA"
            " driver is too old. Update the driver, install a torch build for this driver, or pass --device cpu."
        )
    return gpu_count


def select_device(device: Device) -> torch.device:
    has_gpu = device != "cpu" and count_usable_gpus() > 0
    if device == "cuda" and not has_gpu:
        raise BadInputError(
            f"This worker should use a GPU, but torch {torch.__version__} finds none. Check its driver and "
            "CUDA_VISIBLE_DEVICES, or pass --device cpu."
        )
    return torch.device("cuda" if has_gpu else "cpu")


def describe_device(device: Device) -> str:
    """Return, for example, `cpu` or `cuda (NVIDIA H100)`."""
    return f"cuda ({torch.cuda.get_device_name()})" if select_device(device).type == "cuda" else "cpu"
