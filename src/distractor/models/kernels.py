"""Operators that use optimized CPU kernels. Each optimized kernel has a portable fallback, and the tests run both."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.pytorch_utils import Conv1D

from distractor.models import private_api

# transformers' name for an activation -> oneDNN's operation and algorithm
_ONEDNN_ACTIVATIONS = {None: ("none", ""), "relu": ("relu", ""), "gelu_new": ("gelu", "tanh")}

# oneDNN and torch each cache kernels for 1,024 shapes. Shapes rarely repeat, so that takes 2 GB and saves no time.
# A training step has about 200 shapes, which recur in every layer.
for _variable, _capacity in (("ONEDNN_PRIMITIVE_CACHE_CAPACITY", 256), ("LRU_CACHE_CAPACITY", 64)):
    os.environ.setdefault(_variable, str(max(_capacity, 8 * torch.get_num_threads())))


def map_batches[Batch](run: Callable[[Batch], Tensor], batches: Sequence[Batch], device: torch.device) -> list[Tensor]:
    """Apply `run` to each batch. On a CPU, batches run in parallel, which avoids a barrier after every operation."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, len(batches)) if device.type == "cpu" else 1
    if worker_count <= 1:
        return [run(batch) for batch in batches]

    def set_worker_threads() -> None:
        torch.get_num_threads()  # torch initializes a thread on first use, which would undo the next line
        torch.set_num_threads(thread_count // worker_count)

    try:
        with ThreadPoolExecutor(worker_count, initializer=set_worker_threads) as pool:
            return list(pool.map(torch.inference_mode()(run), batches))
    finally:
        torch.set_num_threads(thread_count)  # the workers also changed the default for new threads


def has_cpu_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (dtype == torch.float32 or private_api.is_onednn_bf16_supported())
    )


def should_use_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Require AVX-512: with AVX2, oneDNN's matmul is no faster than torch's, and a fused GELU slows it by a third."""
    return has_cpu_kernels(device, dtype) and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Linear:
    """x [..., in] -> [..., out], from a weight [out, in] that is copied.

    With AVX-512 it runs in oneDNN on a prepacked weight, at over twice torch's default fp32 throughput on AMD.
    """

    def __init__(self, weight: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        self._uses_onednn = should_use_onednn(device, dtype)
        self._weight = weight.detach().to(device, dtype, copy=True)
        if self._uses_onednn:
            self._weight = private_api.pack_onednn_weight(self._weight)

    def __call__(self, x: Tensor, activation: str | None = None) -> Tensor:
        if not self._uses_onednn:
            return get_activation_function(activation)(functional.linear(x, self._weight))
        fused = activation if activation in _ONEDNN_ACTIVATIONS else None
        operation, algorithm = _ONEDNN_ACTIVATIONS[fused]
        y = private_api.apply_onednn_linear(x, self._weight, operation, algorithm)
        return y if fused == activation else get_activation_function(activation)(y)


def optimize_linear_layers(model: nn.Module) -> None:
    """Route the linear layers of `model` through `Linear` where that is faster. For inference only."""

    def patch_forward(module: Any, weight: Tensor) -> None:
        linear = Linear(weight, weight.device, weight.dtype)

        def forward(input: Tensor) -> Tensor:
            output = linear(input.contiguous())
            return output if module.bias is None else output.add_(module.bias)

        module.forward = forward

    for module in model.modules():
        if type(module) in (nn.Linear, Conv1D):
            weight = cast(Tensor, module.weight)
            if should_use_onednn(weight.device, weight.dtype):
                patch_forward(module, weight.T.contiguous() if type(module) is Conv1D else weight)


def get_activation_function(name: str | None) -> Callable[[Tensor], Tensor]:
    # The two GELUs are mathematically equal, but transformers computes "gelu_new" in eight passes.
    function: Callable[[Tensor], Tensor] = ACT2FN[{None: "linear", "gelu_new": "gelu_pytorch_tanh"}.get(name, name)]
    return function


def compute_partial_attention(
    query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return unscaled attention and the log of each softmax denominator, so that partial results can be merged.

    query [batch, heads, queries, width], key and value [batch, heads, keys, width],
    padding [batch, 1, 1 or queries, keys]
    -> output like query, and fp32 [batch, heads, queries]
    """
    if has_cpu_kernels(query.device, query.dtype):
        return private_api.apply_cpu_flash_attention(query, key, value, padding)
    logits = query.float() @ key.float().mT  # bf16 would round large logits by 0.1 and more
    if padding is not None:
        logits += padding
    log_denominator = logits.logsumexp(-1, keepdim=True)
    return logits.sub_(log_denominator).exp_().to(value.dtype) @ value, log_denominator.squeeze(-1)
