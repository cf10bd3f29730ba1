"""Time BERT training and GPT prediction for multiple choice against transformers' models, at equal precision."""

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import transformers
import workload
from transformers import AutoModelForMultipleChoice, OpenAIGPTDoubleHeadsModel

from distractor.data.item_files import read_item_file
from distractor.models.checkpoint import resolve_checkpoint
from distractor.models.devices import select_device
from distractor.models.kernels import optimize_linear_layers
from distractor.models.precision import create_autocast, select_compute_dtype
from distractor.pipelines.choice import loading, prediction
from distractor.pipelines.choice.design import Design
from distractor.pipelines.choice.manifest import GridPoint
from distractor.pipelines.choice.trainer import ChoiceTrainer

DEVICE = select_device("auto")


def build_design(family):
    return Design(
        family=family, method="independent", format="option-separate", max_tokens=512, most_options=4, dropout=0.1
    )


def build_padded_batch(examples, length=None):
    """Return ids, mask and segments, each [item, option, token], padded to `length` or to the longest input."""
    length = length or max(len(option.ids) for example in examples for option in example.inputs)

    def pad(get_values):
        rows = [[[*get_values(option), *[0] * length][:length] for option in example.inputs] for example in examples]
        return torch.tensor(rows, device=DEVICE)

    return pad(lambda row: row.ids), pad(lambda row: [1] * len(row.ids)), pad(lambda row: row.segments)


def time_training(items, options):
    directory, size = resolve_checkpoint(options.bert).fetch_directory(), options.batch_size
    ours = loading.create_transformer(directory, options.bert, build_design("bert")).to(DEVICE)
    baseline = AutoModelForMultipleChoice.from_pretrained(directory).to(DEVICE).train()
    fields = {"system": "", "model": "", "start": None, "vocabulary": None, "inputs": {}, "seed": 0, "epochs": 1}
    point = GridPoint(design=ours.design, learning_rate=1e-5, batch_size=size, precision=options.precision, **fields)

    def run_baseline(examples, length):
        labels = torch.tensor([example.item.answer for example in examples], device=DEVICE)
        with create_autocast(options.precision, DEVICE):
            loss = baseline(*build_padded_batch(examples, length), labels=labels).loss
        loss.backward()

    with tempfile.TemporaryDirectory() as scratch:
        trainer = ChoiceTrainer(ours, {"train": items}, point, None, Path(scratch))
        methods = {
            "ours": (ours, lambda examples: trainer.training_step(ours, {"examples": examples})),
            "padded to the longest": (baseline, lambda examples: run_baseline(examples, None)),
            "padded to 512": (baseline, lambda examples: run_baseline(examples, 512)),
        }
        optimizers = {model: torch.optim.AdamW(model.parameters(), 1e-5, fused=True) for model in (baseline, ours)}
        seconds, peaks = Counter(), {}
        for step in range(options.steps + 1):
            examples = [trainer.train_dataset[step * size + index] for index in range(size)]
            for name, (model, backward) in methods.items():  # interleaved, as a shared machine's speed drifts
                start = time.perf_counter()
                backward(examples)
                optimizers[model].step()
                model.zero_grad()
                next(model.parameters()).sum().item()  # synchronizes with the GPU
                seconds[name] += (time.perf_counter() - start) * bool(step)  # the first step warms up
                peaks.setdefault(name, workload.get_peak_memory())
    dtype = select_compute_dtype(options.precision, DEVICE)
    print(f"training {options.bert}, {dtype}, {options.steps} steps of {size}")
    for name, elapsed in seconds.items():
        rate = options.steps * size / elapsed
        print(f"  {name}: {rate:.2f} items a second, {peaks[name]}; ours is {elapsed / seconds['ours']:.2f}x")


def load_gpt(name):
    transformers.logging.set_verbosity_error()
    directory = resolve_checkpoint(name).fetch_directory()
    ours = loading.create_transformer(directory, name, build_design("gpt")).to(DEVICE).eval()
    optimize_linear_layers(ours)
    return ours


def load_and_predict(name, items):
    prediction.predict_items(load_gpt(name), items, "fp32")


@torch.inference_mode()
def time_prediction(items, options):
    peak = workload.measure_peak_memory(load_and_predict, options.gpt, items)
    print(f"predicting with {options.gpt}, fp32, {len(items)} items; ours takes {peak}")
    ours, directory = load_gpt(options.gpt), resolve_checkpoint(options.gpt).fetch_directory()
    baseline = OpenAIGPTDoubleHeadsModel.from_pretrained(directory).to(DEVICE).eval()
    baseline.resize_token_embeddings(ours.body.stock.config.vocab_size, mean_resizing=False)
    baseline.transformer.load_state_dict(ours.body.stock.state_dict())
    baseline.multiple_choice_head.summary.load_state_dict(ours.head.state_dict())
    baseline.lm_head = torch.nn.Identity()  # the baseline needs no language-model head

    def predict_baseline(subset):
        for item in subset:  # one item at a time has the least padding
            ids, mask, _ = build_padded_batch([ours.build_example(item)])
            yield baseline(ids, mc_token_ids=mask.sum(-1) - 1).mc_logits[0].softmax(-1).tolist()

    seconds, probabilities = {}, {}
    methods = {
        "baseline": lambda subset: list(predict_baseline(subset)),
        "ours": lambda subset: prediction.predict_items(ours, subset, "fp32")["probabilities"].to_list(),
    }
    for name, method in methods.items():
        method(items[:1])
        start = time.perf_counter()
        probabilities[name] = torch.tensor(method(items), device="cpu")
        seconds[name] = time.perf_counter() - start
    print(f"  {len(items) / seconds['ours']:.2f} items/s against {len(items) / seconds['baseline']:.2f}: ", end="")
    error = (probabilities["ours"] - probabilities["baseline"]).abs().max()
    print(f"{seconds['baseline'] / seconds['ours']:.2f}x; largest difference {error:.0e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["train", "predict"])
    parser.add_argument("data", type=Path, help="items with four options")
    parser.add_argument("--bert", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--gpt", default="openai-community/openai-gpt")
    parser.add_argument("--precision", default="bf16", help="the precision of training")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--predicted", type=int, default=12)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    items = [item for _, item in read_item_file(options.data, str(options.data))]
    print(workload.describe_hardware(DEVICE))
    if options.work == "train":
        time_training(items, options)
    else:
        time_prediction(random.Random(0).sample(items, options.predicted), options)


if __name__ == "__main__":
    main()
