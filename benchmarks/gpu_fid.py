"""The FiD part of gpu.py. Our timings include tokenization and planning; the baseline's start from token ids."""

import copy
import gc
from collections import deque
from types import SimpleNamespace

import baselines
import engine
import floor
import random_t5
import torch
from workload import PAPER_QUESTIONS

from distractor.errors import WorkFailedError
from distractor.experiments.driver import QuestionWork, batch_by_tokens, run_experiments
from distractor.models import private_api
from distractor.readers.fid.loading import create_fast_reader
from distractor.readers.fid.reader import FidReader
from distractor.readers.fid.reference import ReferenceEngine
from distractor.readers.protocol import Request, RequestGroup

AUDIT = SimpleNamespace(
    experiments=("scores", "copies", "grid", "worst-first", "depth"),
    copies=(1, 2, 4, 8, 16, 32, 64),
    draws=5,
    seed=0,
    order=None,
)
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
TOLERANCES = {"fp32": 1e-4, "fp16": 0.05, "bf16": 0.5}
BASELINE_QUESTIONS = 20


def build_score_group(question, answer=False):
    return RequestGroup(question, [Request(c, answer=answer) for c in engine.build_score_contexts(question)])


def compute_scores(reader, questions):
    """Compute likelihoods only, and prepare each batch one ahead, as the driver does."""
    previous = []
    for batch in batch_by_tokens(map(build_score_group, questions), reader.batch_token_budget):
        reader.prepare_batch(batch)
        check_results(reader.evaluate_requests(previous))
        previous = batch
    check_results(reader.evaluate_requests(previous))


def run_audit(reader, questions):
    work = (QuestionWork(question, AUDIT.experiments) for question in questions)
    check_results(
        run_experiments(work, reader.evaluate_requests, AUDIT, reader.batch_token_budget, reader.prepare_batch)
    )


def check_results(results):
    for result in results:
        if isinstance(result, WorkFailedError):
            raise result


def check_parity(precision, reader, questions, expected):
    """Evaluate all contexts of `questions` in one batch, and compare every twentieth with `expected`."""
    results = reader.evaluate_requests([build_score_group(question, answer=True) for question in questions])
    pairs = list(zip([response for result in results for response in result[::20]], expected, strict=True))
    error, matches = max(abs(a.loglik - b.loglik) for a, b in pairs), sum(a.answer == b.answer for a, b in pairs)
    print(f"{precision} against the reference: max error {error:.1e}, {matches} of {len(pairs)} equal answers")
    if reader.warnings or error > TOLERANCES[precision] or (precision == "fp32" and matches < len(pairs)):
        raise SystemExit(f"The fast engine fails the parity check at {precision}. {' '.join(reader.warnings)}")


def compute_reference(model, tokenizer, questions, device):
    reader = FidReader(tokenizer, ReferenceEngine(copy.deepcopy(model), device, torch.float32), random_t5.ANSWER_TOKENS)
    groups = [RequestGroup(q, build_score_group(q, answer=True).requests[::20]) for q in questions]
    return [response for result in reader.evaluate_requests(groups) for response in result]


def time_baseline(model, tokenizer, questions, device):
    """Return the seconds per question of *packed* in bf16, and of the floor."""
    model = copy.deepcopy(model).to(device, torch.bfloat16)
    cases = [
        (tokenizer.encode_inputs(q), engine.build_score_contexts(q), tokenizer.encode_targets(q)) for q in questions
    ]
    for _ in range(2):  # the first pass builds the kernels of every shape
        seconds, _ = engine.time_call(deque, (baselines.score_packed(model, *c, len(c[0])) for c in cases))
    flops, rate = (
        sum(sum(floor.count_flops(model.config, *c)) for c in cases),
        floor.measure_flop_rate(device, model.dtype),
    )
    attention = private_api.get_attention_implementation(model)
    print(f"packed, bf16, {attention} attention: {format_time(seconds / len(cases))}")
    print(f"floor at {rate / 1e12:.0f} TFLOP/s: {format_time(flops / rate / len(cases))}")
    return seconds / len(cases), flops / rate / len(cases)


def format_time(seconds):
    return f"{seconds * 1000:.1f} ms a question, {seconds * PAPER_QUESTIONS:,.1f} s for {PAPER_QUESTIONS:,}"


def run_benchmark(device, questions, precisions, model=None, tokenizer=None):
    model = model or random_t5.build_model(random_t5.T5_BASE, device)
    tokenizer = tokenizer or random_t5.build_tokenizer(model.config)
    token_counts = [sum(map(len, tokenizer.encode_inputs(question))) for question in questions[:BASELINE_QUESTIONS]]
    print(f"FiD: {len(questions):,} questions of about {sum(token_counts) // len(token_counts):,} tokens")
    expected = compute_reference(model, tokenizer, questions[:2], device)
    packed_seconds, floor_seconds = time_baseline(model, tokenizer, questions[:BASELINE_QUESTIONS], device)
    for precision in precisions:
        reader = create_fast_reader(model, tokenizer, device, DTYPES[precision], random_t5.ANSWER_TOKENS)
        check_parity(precision, reader, questions[:2], expected)
        run_audit(reader, questions[:64])  # grows the allocator's pools
        gc.freeze()  # as a worker does
        seconds = engine.time_call(compute_scores, reader, questions)[0] / len(questions)
        ratios = f"{packed_seconds / seconds:.2f}x packed, {floor_seconds / seconds:.0%} of the floor"
        print(f"{precision}, all relative scores: {format_time(seconds)}; {ratios}")
        seconds = engine.time_call(run_audit, reader, questions)[0] / len(questions)
        print(f"{precision}, the default audit: {format_time(seconds)}", *reader.warnings)
        gc.unfreeze()
        del reader
        gc.collect()
