"""Time FiD training steps against a padded FiD baseline with the same questions, batch, precision and optimizer."""

import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch
import transformers
import workload
from plain_fid import compute_padded_loss

from distractor.models.checkpoint import resolve_checkpoint
from distractor.models.devices import select_device
from distractor.models.precision import create_autocast, select_compute_dtype
from distractor.models.weights import copy_weights_to_device, load_t5
from distractor.pipelines.fid_training.trainer import FidTrainer
from distractor.readers.fid.tokens import load_fid_tokenizer
from distractor.readers.registry import BACKENDS
from distractor.settings.training import Recipe


def main():
    parser = workload.create_parser(__doc__)
    parser.add_argument("--passages", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--precision", default="bf16")
    parser.set_defaults(questions=24, reader="google/flan-t5-small")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    questions = [replace(q, passages=q.passages[: options.passages]) for q in workload.load_questions(options)]
    size, device = options.batch_size, select_device("auto")
    directory = resolve_checkpoint(options.reader).fetch_directory()
    recipe = Recipe(data="unused", batch_size=size, precision=options.precision).apply_reader_defaults(BACKENDS["fid"])
    model = load_t5(directory, options.reader).train()
    copy_weights_to_device(model, device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def run_baseline(examples):
        with create_autocast(options.precision, device):
            loss = compute_padded_loss(model, examples, recipe.passage_tokens)
        loss.backward()

    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = load_fid_tokenizer(directory, options.reader, recipe.build_fid_prompt())
        trainer = FidTrainer(model, tokenizer, questions, questions, recipe, 0, Path(scratch))
        methods = {
            "packed": lambda examples: trainer.training_step(model, {"examples": examples}),
            "padded": run_baseline,
        }
        seconds, peaks, tokens, steps = Counter(), {}, 0, len(questions) // size - 1
        for step in range(steps + 1):
            examples = [trainer.train_dataset[step * size + index] for index in range(size)]
            tokens += sum(example.token_count for example in examples) * bool(step)
            for name, backward in methods.items():  # interleaved, as a shared machine's speed drifts
                start = time.perf_counter()
                backward(examples)
                norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                model.zero_grad()
                norm.item()  # synchronizes with the GPU
                seconds[name] += (time.perf_counter() - start) * bool(step)  # the first step warms up
                peaks.setdefault(name, workload.get_peak_memory())

    dtype = select_compute_dtype(options.precision, device)
    print(f"{options.reader}, {dtype}, {steps} steps of {size} questions, {workload.describe_hardware(device)}")
    print(f"{options.passages} passages of {tokens / steps / size / options.passages:.0f} tokens on average")
    for name, elapsed in seconds.items():
        print(f"{name}: {steps * size / elapsed:.2f} questions/s, {seconds['padded'] / elapsed:.2f}x, {peaks[name]}")


if __name__ == "__main__":
    main()
