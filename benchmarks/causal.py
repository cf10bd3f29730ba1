"""Time a decoder-only reader's scores at 1, 2 and 4 copies against unmodified transformers on full prompts."""

import time
from collections import Counter
from dataclasses import replace
from functools import cache

import torch
import transformers
import workload

from distractor.models.checkpoint import resolve_checkpoint
from distractor.models.devices import select_device
from distractor.models.memory import measure_free_memory
from distractor.models.precision import select_compute_dtype
from distractor.models.weights import load_causal
from distractor.readers.protocol import ChatPrompt, ReaderOptions, Request
from distractor.readers.registry import BACKENDS

COPIES = (1, 2, 4)


@torch.inference_mode()
def score_full_prompts(model, golds, batch_tokens):
    """Return log-likelihoods by request. Right padding needs no mask, and logits are computed only for targets."""
    pending, logliks = sorted(golds, key=lambda gold: -len(gold.prompt + gold.target)), {}
    while pending:
        longest = len(pending[0].prompt + pending[0].target)
        size = max(1, batch_tokens // longest)
        batch, pending = pending[:size], pending[size:]
        rows = [(gold.prompt + gold.target + (0,) * longest)[:longest] for gold in batch]
        states = model.base_model(torch.tensor(rows, device=model.device), use_cache=False).last_hidden_state
        for gold, row in zip(batch, states, strict=True):
            logits = model.lm_head(row[len(gold.prompt) - 1 :][: len(gold.target)]).double().log_softmax(-1)
            logliks[gold] = logits[range(len(gold.target)), list(gold.target)].sum().item()
    return logliks


def main():
    parser = workload.create_parser(__doc__)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--stock-sample", type=int, default=3, help="negatives per question to time the baseline on")
    parser.set_defaults(reader="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    device, checkpoint = select_device("auto"), resolve_checkpoint(options.reader)
    reader = BACKENDS["causal"].load_reader(checkpoint, ReaderOptions(ChatPrompt(), 32, options.precision))
    batch_tokens = 2048 if device.type == "cpu" else 32_768
    questions = workload.load_questions(options)

    @cache
    def load_baseline():
        print(f"peak memory of the fast engine: {workload.get_peak_memory()}")
        dtype = select_compute_dtype(options.precision, device)
        model = load_causal(checkpoint.fetch_directory(), options.reader, dtype, measure_free_memory(device))
        if dtype == torch.float32:  # on a GPU, the matrices have the checkpoint's dtype
            model.float()
        score_full_prompts(model, reader.tokenizer.encode(questions[0], [(1,)])[0].golds, batch_tokens)
        return model

    print(f"{options.reader}, {options.precision}, {len(questions)} questions, {workload.describe_hardware(device)}")
    for label, max_positives in (("all positives", None), ("one positive", 1)):
        seconds, error = Counter(), 0.0
        for question in questions:
            # One gold answer: with more, the baseline would read each prompt again for each.
            question = replace(question, answers=question.answers[:1])
            positives = question.positives[:max_positives]
            contexts = [positives + (rank,) * copies for rank in question.negatives for copies in COPIES] + [positives]
            start = time.perf_counter()
            responses = reader.open(question).evaluate([Request(context, answer=False) for context in contexts])
            seconds["fast"] += time.perf_counter() - start

            golds = [encoded.golds[0] for encoded in reader.tokenizer.encode(question, contexts)]
            sample, model = golds[: options.stock_sample * len(COPIES)], load_baseline()
            start = time.perf_counter()
            expected = score_full_prompts(model, sample, batch_tokens)
            total, sampled = (sum(len(gold.prompt) for gold in subset) for subset in (golds, sample))
            seconds["baseline"] += (time.perf_counter() - start) * total / sampled
            error = max(error, *(abs(r.loglik - expected[gold]) for r, gold in zip(responses, sample, strict=False)))
        fast, slow = (seconds[name] / len(questions) for name in ("fast", "baseline"))
        print(f"{label}: {fast:.1f} s/question against {slow:.0f} s: {slow / fast:.1f}x; max difference {error:.0e}")


if __name__ == "__main__":
    main()
