"""The lower bound on run time: the required FLOPs at the machine's peak matrix-multiplication rate."""

import time

import torch

from distractor.models.kernels import Linear
from distractor.readers.fid.targets import TargetTree


def measure_flop_rate(device, dtype, seconds=0.25):
    """Return the peak FLOP/s over several shapes and both libraries, each run for `seconds` with warm caches."""
    shapes = [(384, 768, 2048), (1024, 768, 768), (1024, 2048, 2048)] if device.type == "cpu" else [(8192,) * 3]
    rates, burst = [], 1 if device.type == "cpu" else 20
    for rows, width, out in shapes:
        x, weight = torch.randn(rows, width, device=device).to(dtype), torch.randn(out, width, device=device).to(dtype)
        for matmul in (Linear(weight, device, dtype), lambda x, weight=weight: x @ weight.T):
            float(matmul(x)[0, 0])
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                for _ in range(burst):
                    product = matmul(x)
                float(product[0, 0])  # reading a value synchronizes with the GPU
                calls += burst
            rates.append(2 * rows * width * out * calls / elapsed)
    return max(rates)


def count_flops(config, inputs, contexts, targets):
    """Return (encoder, decoder) FLOPs: matrix products only, with no padding and no repeated work."""
    width, inner = config.d_model, config.num_heads * config.d_kv
    feed_forward = (3 if config.is_gated_act else 2) * width * config.d_ff
    use_counts = {}
    for context in contexts:
        for tokens in {inputs[index] for index in context}:
            use_counts[tokens] = use_counts.get(tokens, 0) + 1
    encoder = sum(len(tokens) * (4 * width * inner + feed_forward + 2 * len(tokens) * inner) for tokens in use_counts)

    nodes = len(TargetTree(targets))
    projected_or_folded = (
        2 * len(tokens) * min(inner * (width + n * nodes), n * nodes * config.num_heads * width)
        for tokens, n in use_counts.items()
    )
    layer = len(contexts) * nodes * (6 * width * inner + feed_forward) + sum(projected_or_folded)
    decoder = config.num_decoder_layers * layer + len(contexts) * nodes * width * config.vocab_size
    return 2 * config.num_layers * encoder, 2 * decoder
