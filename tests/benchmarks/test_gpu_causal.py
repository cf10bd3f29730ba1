"""GPU time is scarce, so the decoder-only GPU benchmark is tested on the CPU."""

import gpu_causal
import pytest
import torch

from distractor.readers.causal.attention import TreeStep
from support.questions import build_question

TINY_CONFIG = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
TINY_CONFIG |= {"num_attention_heads": 2, "initializer_range": 0.2}


@pytest.fixture
def run_benchmark(monkeypatch, any_cpu_has_bf16):
    monkeypatch.setattr("floor.measure_flop_rate", lambda *_: 1e9)
    return lambda: gpu_causal.run_benchmark(torch.device("cpu"), TINY_CONFIG, build_question(0))


def test_benchmark_checks_and_times_each_precision(run_benchmark, capsys):
    run_benchmark()
    output = capsys.readouterr().out
    for line in ("Likelihoods: floor", "fp32 against the reference", "fp32: likelihoods", "bf16: likelihoods"):
        assert f"\n{line}" in output
    assert "Warning" not in output


def test_benchmark_exits_if_the_engine_differs_from_the_reference(run_benchmark, monkeypatch):
    attend = TreeStep.attend
    monkeypatch.setattr(TreeStep, "attend", lambda *arguments: attend(*arguments) * 1.002)
    with pytest.raises(SystemExit, match="disagrees"):
        run_benchmark()
