import pytest
import torch

from distractor.errors import BadInputError
from distractor.flows.runtime.workers import build_worker_environments
from distractor.models.devices import describe_device
from distractor.settings import ClusterSettings


@pytest.fixture
def old_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("distractor.flows.runtime.workers.version", lambda _: "2.16.0")


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(
    "use_device", [describe_device, lambda device: build_worker_environments(ClusterSettings(device=device))]
)
def test_unusable_gpu_is_rejected(old_driver, use_device, device):
    with pytest.raises(BadInputError, match=r"sees 2 GPU.*driver is too old"):
        use_device(device)


def test_cpu_is_selectable_with_an_unusable_gpu(old_driver):
    assert describe_device("cpu") == "cpu"
