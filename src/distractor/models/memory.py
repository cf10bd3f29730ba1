"""Measure the memory that this process can still allocate."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

# For cgroup v2 and v1: the mount point, the limit's file, and the field of memory.stat that cannot be reclaimed.
_CGROUP_LAYOUTS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def measure_free_memory(device: torch.device) -> dict[torch.device, float]:
    """Return the free bytes of the host or, if `device` is a GPU, of each visible GPU."""
    if device.type == "cpu":
        return {device: measure_free_bytes(device)}
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return {gpu: measure_free_bytes(gpu) for gpu in gpus}


def measure_free_bytes(device: torch.device) -> float:
    """Return the free bytes of one device. Workers that share a GPU are each limited to a fraction of it."""
    if device.type == "cpu":
        return measure_host_memory()
    torch.cuda.empty_cache()
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    limit = total_bytes * torch.cuda.get_per_process_memory_fraction(device.index)
    return float(min(free_bytes, limit - torch.cuda.memory_reserved(device)))


def measure_host_memory(root: Path = Path("/")) -> float:
    """Return the available bytes, within the limits of a container or batch job. Without /proc, return infinity."""
    try:
        return min([_read_field(root / "proc/meminfo", "MemAvailable:") * 1024, *_list_cgroup_headrooms(root)])
    except (OSError, ValueError):
        return math.inf


def _list_cgroup_headrooms(root: Path) -> Iterator[int]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUP_LAYOUTS:
            mount_point, limit_file, usage_field = _CGROUP_LAYOUTS[controller]
            for path in (leaf := Path(group.lstrip("/")), *leaf.parents):
                directory = root / mount_point / path
                with suppress(OSError, ValueError):  # not mounted here, or the limit is "max"
                    yield int((directory / limit_file).read_text()) - _read_field(
                        directory / "memory.stat", usage_field
                    )


def _read_field(path: Path, name: str) -> int:
    if not (match := re.search(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE)):
        raise ValueError(f"{path} has no field {name}")
    return int(match[1])
