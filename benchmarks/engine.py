"""Time all relative scores of paper-shaped questions: the fast engine against two baselines and the FLOP floor."""

import statistics
import time
from collections import Counter

import baselines
import floor
import torch
import transformers
import workload

from distractor.models.checkpoint import resolve_checkpoint
from distractor.models.devices import select_device
from distractor.models.precision import has_native_bf16
from distractor.models.weights import load_t5
from distractor.readers.fid.reference import ReferenceEngine
from distractor.readers.protocol import ReaderOptions, Request, RequestGroup
from distractor.readers.registry import BACKENDS

COPIES = 64


def time_call(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def compute_logliks(reader, question, contexts):
    requests = [Request(context, answer=False) for context in contexts]
    (responses,) = reader.evaluate_requests([RequestGroup(question, requests)])
    return [response.loglik for response in responses]


def compute_score_errors(logliks, expected):
    return [abs((a - logliks[0]) - (b - expected[0])) for a, b in zip(logliks[1:], expected[1:], strict=False)]


def build_score_contexts(question):
    return [question.positives] + [question.positives + (rank,) * COPIES for rank in question.negatives]


def list_precisions(device):
    return ("fp32", "bf16") if has_native_bf16(device) else ("fp32",)


def compare_with_baselines(readers, baseline, questions, literal_sample):
    """`readers` maps each precision to a fast reader. Each timed call returns floats, so it synchronizes the GPU."""
    device, tokenizer = baseline.device, readers["fp32"].tokenizer
    warm_up = [questions[0].positives[:2]]
    for reader in readers.values():
        compute_logliks(reader, questions[0], warm_up)
    inputs, targets = tokenizer.encode_inputs(questions[0]), tokenizer.encode_targets(questions[0])
    baselines.score_packed(baseline, inputs, warm_up, targets)

    seconds, errors, rates, flops = Counter(), {"fp32": [], "bf16": [], "literal": []}, [], []
    for question in questions:
        inputs, targets = tokenizer.encode_inputs(question), tokenizer.encode_targets(question)
        contexts = build_score_contexts(question)
        flops.append(floor.count_flops(baseline.config, inputs, contexts, targets))
        elapsed, expected = time_call(baselines.score_packed, baseline, inputs, contexts, targets)
        seconds["packed"] += elapsed
        for name, reader in readers.items():
            rates.append(floor.measure_flop_rate(device, torch.float32))  # repeated, as machine speed drifts
            elapsed, logliks = time_call(compute_logliks, reader, question, contexts)
            seconds[name] += elapsed
            errors[name] += compute_score_errors(logliks, expected)

        sample = contexts[1 : 1 + literal_sample]
        base_time, base = time_call(baselines.score_literal, baseline, inputs, contexts[:1], targets)
        sample_time, logliks = time_call(baselines.score_literal, baseline, inputs, sample, targets)
        sampled, total = (sum(len(inputs[i]) for c in subset for i in c) for subset in (sample, contexts[1:]))
        seconds["literal"] += base_time + sample_time * total / sampled
        errors["literal"] += compute_score_errors(base + logliks, expected)

    encoder, decoder = map(sum, zip(*flops, strict=True))
    floor_seconds = (encoder + decoder) / max(rates)
    print(f"{'method':<10}{'s/question':>12}{'x packed':>10}{'x literal':>11}   score error against packed")
    for name in ("literal", "packed", *readers):
        elapsed, error = seconds[name], errors.get(name)
        summary = f"largest {max(error):.1e}, median {statistics.median(error):.1e}" if error else ""
        ratios = f"{seconds['packed'] / elapsed:>10.2f}{seconds['literal'] / elapsed:>11.1f}"
        print(f"{name:<10}{elapsed / len(questions):>12.2f}{ratios}   {summary}")
    print(
        f"floor: {floor_seconds / len(questions):.2f} s/question, "
        f"{(encoder + decoder) / len(questions) / 1e12:.2f} TFLOP at "
        f"{max(rates) / 1e9:.0f} GFLOP/s (median probe {statistics.median(rates) / 1e9:.0f})\n"
        f"fp32 reaches {floor_seconds / seconds['fp32']:.0%} of it; "
        f"{encoder / max(rates) / seconds['fp32']:.0%} if only the encoder's FLOPs count"
    )


def load_fast_reader(name, precision):
    transformers.logging.set_verbosity_error()
    return BACKENDS["fid"].load_reader(resolve_checkpoint(name), ReaderOptions(precision=precision))


def load_and_score(name, precision, question):
    compute_logliks(load_fast_reader(name, precision), question, build_score_contexts(question))


def main():
    parser = workload.create_parser(__doc__)
    parser.add_argument("--literal-sample", type=int, default=2, help="negatives per question to time literally")
    options = parser.parse_args()
    device, questions = select_device("auto"), workload.load_questions(options)
    print(f"{options.reader}, {len(questions)} questions, {workload.describe_hardware(device)}")
    for name in list_precisions(device):
        print(f"{name} takes {workload.measure_peak_memory(load_and_score, options.reader, name, questions[0])}")
    readers = {name: load_fast_reader(options.reader, name) for name in list_precisions(device)}
    directory = resolve_checkpoint(options.reader).fetch_directory()
    baseline = ReferenceEngine(load_t5(directory, options.reader), device, torch.float32).model
    compare_with_baselines(readers, baseline, questions, options.literal_sample)


if __name__ == "__main__":
    main()
