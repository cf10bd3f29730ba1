"""The function that a flow runs on each worker to query its device. The import is deferred, since it loads torch."""

from distractor.models.types import Device


def describe_worker_device(device: Device) -> str:
    from distractor.models.devices import describe_device

    return describe_device(device)
