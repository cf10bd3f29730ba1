"""Measure, without a GPU, the host's share of the default audit that an H100 would run.

A worker's real code runs from staged questions to written parts, with the CUDA operators and a base-size T5 on torch's
meta device, which computes nothing. Downloads return random values, so no answer ends before its cap. One pass counts
operator calls and synchronizations, and others take the CPU time of all threads outside the models' forward passes.
"""

import argparse
import gc
import json
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import random_t5
import torch
import transformers
import workload
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import KernelInterface

from distractor.experiments.driver import QuestionWork
from distractor.models.checkpoint import find_model, resolve_checkpoint
from distractor.pipelines.audit.evaluation import Evaluator, write_results
from distractor.pipelines.audit.features.embeddings import GPU_BUDGET, SentenceModel
from distractor.pipelines.audit.units import compute_unit_keys, list_units
from distractor.readers.fid import decoder, encoder
from distractor.readers.fid.budget import fit_gpu_budget
from distractor.readers.fid.cuda.operators import CudaOperators
from distractor.readers.fid.fast import FastEngine
from distractor.readers.fid.operators import ModelShape
from distractor.readers.fid.reader import FidReader
from distractor.readers.fid.tokens import FidTokenizer, load_fid_tokenizer
from distractor.readers.protocol import FidPrompt
from distractor.readers.registry import BACKENDS
from distractor.runs import staging
from distractor.settings import AuditSettings
from distractor.storage.locations import open_store

H100_FREE_BYTES = 75 * 2**30
DISTINCT_TOKENS = 2  # at each step, which gives a question up to 64 distinct answers
MAYBE_COPYING_OPERATORS = {"to", "contiguous"}
SYNCHRONIZING_OPERATORS = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal", "masked_select"}
SETTINGS = AuditSettings(data="unused", reader="unused").apply_reader_defaults(BACKENDS["fid"])


class OperatorCounter(TorchDispatchMode):
    """Counts the operator calls that are not views. Allocations count too."""

    def __init__(self, counts):
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        output, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        self._counts["calls"] += not operator.is_view or (name in MAYBE_COPYING_OPERATORS and output is not args[0])
        self._counts["syncs"] += name in SYNCHRONIZING_OPERATORS
        return output


def build_reader(tokenizer, shape):
    model, meta = random_t5.build_model(shape, "meta"), torch.device("meta")
    fast = FastEngine(model, CudaOperators(ModelShape.from_config(model.config), meta, torch.float16))
    fast.budget = fit_gpu_budget(model.config, torch.float16.itemsize, H100_FREE_BYTES)
    return FidReader(tokenizer, fast, random_t5.ANSWER_TOKENS)


def load_sentence_model(name, counts):
    """Return the real model with a GPU's batches. It computes one text of each, since only its calls matter."""
    with patch(f"{SentenceModel.__module__}.optimize_linear_layers"):
        model = SentenceModel(resolve_checkpoint(name), "cpu")
    model.budget, forward = GPU_BUDGET, model._model.forward

    def run_batch(features, **options):
        tensors = {key: value for key, value in features.items() if torch.is_tensor(value)}
        counts["syncs"] += len(tensors)  # each is uploaded from pageable memory
        start = time.thread_time()
        output = forward({**features, **{key: value[:1] for key, value in tensors.items()}}, **options)
        counts["model_seconds"] += time.thread_time() - start
        return {"sentence_embedding": output["sentence_embedding"].expand(len(tensors["input_ids"]), -1)}

    model._model.forward = run_batch
    return model


def run_worker(reader, sentence_model, questions, counts):
    """Audit `questions`, add to `counts`, and return the CPU seconds outside the models."""
    rng = np.random.default_rng(0)

    def launch_kernel(*_, **__):
        counts["calls"] += 1

    def add_product(*_, out, **__):  # this form of addmm has no meta kernel
        counts["calls"] += 1
        return out

    def download_tensor(tensor):
        counts.update(calls=1, syncs=1)
        if not tensor.is_meta:
            return tensor.numpy()
        values = rng.standard_normal(len(tensor), np.float32)
        values[::3] = rng.integers(100, 100 + DISTINCT_TOKENS, len(values[::3]))
        return values

    def exclude_time(run_layers):
        def run_timed(*arguments):
            start = time.thread_time()
            result = run_layers(*arguments)
            counts["model_seconds"] += time.thread_time() - start
            return result

        return run_timed

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        store, units = open_store(directory), list_units(SETTINGS.experiments, has_positive=True)
        staging.write_input(store, "questions", questions)
        stack.enter_context(patch.object(KernelInterface, "__getitem__", lambda *_: launch_kernel))
        for module in (decoder.__name__, SentenceModel.__module__):
            stack.enter_context(patch(f"{module}.download_tensor", download_tensor))
        for model in (encoder.Encoder, decoder.Decoder):
            stack.enter_context(patch.object(model, "run_layers", exclude_time(model.run_layers)))
        stack.enter_context(patch("torch.addmm", add_product))
        start = time.process_time()
        work = [QuestionWork(question, units) for question in staging.read_input(store, "questions")]
        evaluator = Evaluator(BACKENDS["fid"], reader, sentence_model, SETTINGS)
        if errors := write_results(store, compute_unit_keys("host", None), evaluator, work):
            raise next(iter(errors.values()))
        return time.process_time() - start - counts.pop("model_seconds")


def time_tokenizer(tokenizer, questions):
    """Return the CPU seconds of one pass of the tokenizers library over every input, without character offsets."""
    texts = [
        [FidPrompt.template.format(question=q.text, title=p.title, text=p.text) for p in q.passages] for q in questions
    ]
    start = time.process_time()
    for batch in texts:
        [encoding.ids for encoding in tokenizer.hf_tokenizer.backend_tokenizer.encode_batch_fast(batch)]
    return time.process_time() - start


def measure_host(questions, tokenizer, sentence_model_name, shape=random_t5.T5_BASE, repeats=3):
    reader, counts = build_reader(tokenizer, shape), Counter()
    sentence_model = load_sentence_model(sentence_model_name, counts)
    with OperatorCounter(counts):
        run_worker(reader, sentence_model, questions, counts)
    timings = []
    for _ in range(repeats):
        # A new tokenizer and sentence model, so that their word caches start empty.
        reader.tokenizer = FidTokenizer(tokenizer.hf_tokenizer, FidPrompt(), tokenizer.hf_tokenizer.eos_token_id)
        sentence_model = load_sentence_model(sentence_model_name, timed_counts := Counter())
        gc.freeze()  # as a worker does
        timings += [(run_worker(reader, sentence_model, questions, timed_counts), time_tokenizer(tokenizer, questions))]
        gc.unfreeze()
    host_ms, tokenizer_ms = 1000 * np.median(timings, axis=0)
    totals = {
        "operator_calls": counts["calls"],
        "host_syncs": counts["syncs"],
        "host_ms": host_ms,
        "tokenizer_ms": tokenizer_ms,
    }
    return {f"{name}_per_question": round(float(total) / len(questions), 2) for name, total in totals.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a file of questions with about 100 passages (default: synthetic)")
    parser.add_argument("--questions", type=int, default=128)
    parser.add_argument("--skip", type=int, default=0, help="questions to skip at the start of the file")
    parser.add_argument("--tokenizer", default="google/flan-t5-base", help="a T5 model, whose weights are not used")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    options = parser.parse_args()
    torch.set_num_threads(1)  # the time inside a model is subtracted for one thread
    transformers.logging.set_verbosity_error()
    tokenizer = load_fid_tokenizer(find_model(options.tokenizer).directory, options.tokenizer, FidPrompt())
    questions = [question for question in workload.load_questions(options) if question.positives]
    results = measure_host(questions, tokenizer, SETTINGS.sentence_model)
    print(json.dumps(results) if options.json else "\n".join(f"{name}: {value}" for name, value in results.items()))


if __name__ == "__main__":
    gc.set_threshold(50_000)  # as a worker does
    main()
