"""The training part of gpu.py: FiD steps in bf16, against stock fused attention, padded to the longest passage."""

import engine
import floor
import random_t5
import torch
from plain_fid import compute_padded_loss

from distractor.models.precision import create_autocast
from distractor.pipelines.fid_training.packed_loss import Example, compute_summed_loss

STEPS = 6
SHAPES = ((1, 100), (8, 20))  # questions and passages of one pass, near the default of 32,768 tokens


def run_benchmark(device, questions, shape=random_t5.T5_BASE):
    model = random_t5.build_model(shape, device)
    tokenizer = random_t5.build_tokenizer(model.config)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    losses = {
        "ours": lambda batch: compute_summed_loss(model, batch) / sum(len(example.target) for example in batch),
        "padded": lambda batch: compute_padded_loss(model, batch, max(len(p) for e in batch for p in e.passages)),
    }

    def run_steps(compute_loss, batches):
        for batch in batches:
            with create_autocast("bf16", device):
                loss = compute_loss(batch)
            loss.backward()
            optimizer.step()
            model.zero_grad()
        return loss.item()

    rate = floor.measure_flop_rate(device, torch.bfloat16)
    for batch_size, passage_count in SHAPES:
        examples = [
            Example(tokenizer.encode_inputs(q)[1 : passage_count + 1], tokenizer.encode_targets(q)[0])
            for q in questions[: STEPS * batch_size]
        ]
        batches = [examples[start : start + batch_size] for start in range(0, len(examples), batch_size)]
        with torch.no_grad():
            model.eval()
            ours, padded = (compute_loss(batches[0]).item() for compute_loss in losses.values())
        if abs(ours - padded) > 1e-4:
            raise SystemExit(f"The training loss is {ours:.6f}, and the padded one {padded:.6f}.")
        model.train()
        seconds = {}
        for name, compute_loss in losses.items():
            run_steps(compute_loss, batches[:2])
            seconds[name] = engine.time_call(run_steps, compute_loss, batches)[0]
        # The backward pass takes twice the forward pass's FLOPs.
        flops = 3 * sum(
            sum(floor.count_flops(model.config, e.passages, [range(len(e.passages))], [e.target])) for e in examples
        )
        print(
            f"training, {batch_size} x {passage_count} passages: loss within {abs(ours - padded):.0e}; "
            f"{len(examples) / seconds['ours']:.1f} questions/s, {seconds['padded'] / seconds['ours']:.2f}x padded, "
            f"{flops / rate / seconds['ours']:.0%} of the floor"
        )
