"""Assign a model's layers to devices before any weight is read, or refuse a model that cannot fit."""

from collections.abc import Mapping
from itertools import chain

import torch
from torch import nn

from distractor.errors import BadInputError
from distractor.models.upcasting import HALF_DTYPES

_GPU_WORKING_BYTES = 2**30  # the least for activations, keys and values

type FreeMemory = Mapping[torch.device, float]


def count_weight_bytes(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


def plan_device_map(model: nn.Module, name: str, free_bytes: FreeMemory) -> dict[str, torch.device]:
    """Return a `device_map` for `model`, which may be on the meta device. Raise BadInputError if it does not fit.

    The device with the most free memory takes the whole model if it can. Otherwise it takes all but the decoder layers,
    so that inputs and logits are on one device, and the layers are divided in proportion to the remaining memory.
    """
    reserved_bytes = _count_reserved_bytes(model, free_bytes)
    devices = sorted(free_bytes, key=lambda device: -free_bytes[device])
    capacity = {device: free_bytes[device] - reserved_bytes for device in devices}
    if count_weight_bytes(model) <= capacity[devices[0]]:
        return {"": devices[0]}

    stacks = {path: module for path, module in model.named_modules() if isinstance(module, nn.ModuleList)}
    if not stacks:
        raise create_memory_error(model, name, free_bytes)
    path, layers = max(stacks.items(), key=lambda stack: count_weight_bytes(stack[1]))
    capacity[devices[0]] -= count_weight_bytes(model) - count_weight_bytes(layers)
    layer_bytes, layer_counts = max(map(count_weight_bytes, layers)), dict.fromkeys(devices, 0)
    for _ in layers:  # to the device where it leaves the most memory per layer, as each layer has a cache
        layer_counts[max(devices, key=lambda device: capacity[device] / (layer_counts[device] + 1))] += 1
    if any(count * layer_bytes > capacity[d] for d, count in layer_counts.items() if count or d == devices[0]):
        raise create_memory_error(model, name, free_bytes)
    layer_devices = (device for device, count in layer_counts.items() for _ in range(count))
    device_map = dict.fromkeys(_list_siblings(model, path), devices[0])
    return device_map | {f"{path}.{index}": device for index, device in enumerate(layer_devices)}


def create_memory_error(model: nn.Module, name: str, free_bytes: FreeMemory) -> BadInputError:
    largest = max(model.parameters(), key=torch.numel)
    parameter_count = sum(map(torch.numel, model.parameters()))
    size = f"{name} does not fit in memory: its {parameter_count / 1e9:.1f} billion parameters"
    size += f" take {_format_bytes(count_weight_bytes(model))} as {str(largest.dtype).removeprefix('torch.')}"
    available = " + ".join(map(_format_bytes, free_bytes.values()))
    if not has_gpu(free_bytes):
        return BadInputError(f"{size}, and the host has {available} available. Use a GPU or a smaller model.")
    hint = " --precision bf16 halves the size." if largest.dtype == torch.float32 else ""
    return BadInputError(
        f"{size}, each GPU needs {_format_bytes(_count_reserved_bytes(model, free_bytes))} of working memory, and this "
        f"worker's {len(free_bytes)} GPU(s) have {available} free. A model spreads over all GPUs that its worker sees, "
        f"and --workers 1 gives one local worker every GPU.{hint}"
    )


def _count_reserved_bytes(model: nn.Module, free_bytes: FreeMemory) -> int:
    """Return the memory to leave free on each device. A 16-bit weight may need a temporary fp32 copy."""
    if not has_gpu(free_bytes):
        return 0
    return _GPU_WORKING_BYTES + max((2 * p.nbytes for p in model.parameters() if p.dtype in HALF_DTYPES), default=0)


def _list_siblings(model: nn.Module, path: str) -> list[str]:
    """Return the fewest module and tensor names that cover all of `model` outside the submodule `path`."""
    siblings, prefix = [], ""
    for part in path.split("."):
        members = chain(
            model.named_children(), model.named_parameters(recurse=False), model.named_buffers(recurse=False)
        )
        siblings += [prefix + name for name, _ in members if name != part]
        model, prefix = model.get_submodule(part), f"{prefix}{part}."
    return siblings


def has_gpu(free_bytes: FreeMemory) -> bool:
    return any(device.type == "cuda" for device in free_bytes)


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:.1f} GB"
