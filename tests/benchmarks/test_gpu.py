"""GPU time is scarce, so the GPU benchmarks are tested on the CPU."""

from dataclasses import replace

import gpu_fid
import gpu_training
import pytest
import random_t5
import torch
import workload

from distractor.readers.fid.fast import FastBatch
from distractor.readers.registry import BACKENDS
from distractor.settings.results import ResultSettings

CPU = torch.device("cpu")
TINY_SHAPE = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_heads": 2, "num_layers": 1, "vocab_size": 64}
QUESTIONS = [replace(q, passages=q.passages[:12]) for q in map(workload.generate_question, range(2))]


@pytest.fixture(autouse=True)
def skip_flop_probe(monkeypatch):
    monkeypatch.setattr("floor.measure_flop_rate", lambda *_: 1e9)


def test_fid_benchmark_checks_and_times_each_precision(capsys):
    gpu_fid.run_benchmark(CPU, QUESTIONS, ["fp32", "bf16"], random_t5.build_model(TINY_SHAPE, CPU))
    output = capsys.readouterr().out
    for line in (
        "fp32 against the reference",
        "packed",
        "floor",
        "bf16, all relative scores",
        "bf16, the default audit",
    ):
        assert f"\n{line}" in output


def test_fid_benchmark_exits_if_the_engine_differs_from_the_reference(monkeypatch):
    def decode_with_error(*arguments, decode=FastBatch.decode_tasks):
        return [result._replace(logliks=[value + 1e-3 for value in result.logliks]) for result in decode(*arguments)]

    monkeypatch.setattr(FastBatch, "decode_tasks", decode_with_error)
    with pytest.raises(SystemExit, match="fails the parity check"):
        gpu_fid.run_benchmark(CPU, QUESTIONS, ["fp32"], random_t5.build_model(TINY_SHAPE, CPU))


def test_training_benchmark_checks_and_times_each_shape(capsys):
    gpu_training.run_benchmark(CPU, QUESTIONS, TINY_SHAPE)
    assert capsys.readouterr().out.count("x padded") == len(gpu_training.SHAPES)


def test_benchmark_settings_equal_the_audit_defaults():
    defaults = ResultSettings().apply_reader_defaults(BACKENDS["fid"]).model_dump()
    defaults["experiments"] = BACKENDS["fid"].defaults["experiments"]
    assert vars(gpu_fid.AUDIT).items() <= defaults.items()
