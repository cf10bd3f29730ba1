"""Device maps for models of real sizes, which exist on the meta device only."""

import math
from collections import Counter

import pytest
import torch
from accelerate.utils import check_device_map
from transformers import AutoModelForCausalLM, LlamaConfig

from distractor.errors import BadInputError
from distractor.flows.runtime import workers
from distractor.models.memory import measure_host_memory
from distractor.models.placement import plan_device_map
from distractor.settings import ClusterSettings


def build_8b_model(dtype=torch.bfloat16, **options):
    config = LlamaConfig(vocab_size=128_256, intermediate_size=14_336, num_key_value_heads=8, **options)
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def plan_for_gpus(model, *free_gigabytes):
    free_bytes = {torch.device("cuda", index): size * 1e9 for index, size in enumerate(free_gigabytes)}
    return {name: device.index for name, device in plan_device_map(model, "llama", free_bytes).items()}


def test_model_that_fits_one_gpu_takes_the_one_with_the_most_free_memory():
    assert plan_for_gpus(build_8b_model(), 20, 24, 2) == {"": 1}


def test_larger_model_spreads_its_layers_in_proportion_to_free_memory():
    device_map = plan_for_gpus(model := build_8b_model(), 16, 9, 1, 9)
    check_device_map(model, device_map)
    layers = [device_map[f"model.layers.{index}"] for index in range(32)]
    assert (layers == sorted(layers), Counter(layers)) == (True, {0: 16, 1: 8, 3: 8})
    assert {index for name, index in device_map.items() if "layers" not in name} == {0}


@pytest.mark.parametrize(
    ("options", "free_gigabytes", "message"),
    [
        (
            {},
            [17],
            r"8\.0 billion .* 16\.1 GB as bfloat16.* 3\.2 GB of working.* 17\.0 GB free.*workers 1",
        ),
        ({}, [11, 11], r"2 GPU\(s\) have 11\.0 GB \+ 11\.0 GB free"),
        ({}, [5] * 16, "16 GPU"),  # none can hold the embeddings
        ({"tie_word_embeddings": True}, [17], r"7\.5 billion parameters take 15\.0 GB"),
        ({"dtype": torch.float32}, [24], r"32\.1 GB as float32.*--precision bf16 halves"),
    ],
)
def test_model_that_cannot_fit_is_refused_with_its_size(options, free_gigabytes, message):
    with pytest.raises(BadInputError, match=message):
        plan_for_gpus(build_8b_model(**options), *free_gigabytes)


@pytest.mark.parametrize(("worker_count", "expected"), [(1, ["4,5,6,7"]), (2, ["4,6", "5,7"]), (3, ["4,7", "5", "6"])])
def test_fewer_workers_than_gpus_divide_the_gpus(monkeypatch, worker_count, expected):
    monkeypatch.setattr(workers, "_list_visible_gpus", lambda: ["4", "5", "6", "7"])
    environments = workers.build_worker_environments(ClusterSettings(workers=worker_count))
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in environments] == expected


MEMINFO = {"proc/meminfo": "MemTotal:  90 kB\nMemAvailable:   50 kB\n"}
CGROUP_V2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": "9000\n",
    "sys/fs/cgroup/job/memory.stat": "inactive_anon 7\nanon 1000\nfile 5000\n",
}
CGROUP_V1 = {
    "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
    "sys/fs/cgroup/memory/memory.stat": "total_rss_huge 0\ntotal_rss 1000\n",
}


@pytest.mark.parametrize(
    ("files", "expected"), [({}, math.inf), (MEMINFO, 51_200), (MEMINFO | CGROUP_V2, 8000), (MEMINFO | CGROUP_V1, 6000)]
)
def test_host_memory_is_within_the_cgroup_limit(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert measure_host_memory(tmp_path) == expected
