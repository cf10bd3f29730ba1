"""Build a decoder-only reader from a checkpoint's directory."""

from pathlib import Path
from typing import Any

import torch

from distractor.models.devices import select_device
from distractor.models.kernels import optimize_linear_layers
from distractor.models.memory import measure_free_memory, measure_host_memory
from distractor.models.placement import count_weight_bytes, create_memory_error
from distractor.models.precision import select_compute_dtype
from distractor.models.upcasting import upcast_weights
from distractor.models.weights import load_causal
from distractor.readers.causal.kernel_selection import enable_attention_kernel, enable_linear_kernel
from distractor.readers.causal.overflow import OverflowRetryEngine
from distractor.readers.causal.probe import create_prefix_sharing_engine, has_finite_results
from distractor.readers.causal.reader import CausalEngine, CausalReader
from distractor.readers.causal.reference import ReferenceEngine
from distractor.readers.causal.tokens import CausalTokenizer, load_causal_tokenizer
from distractor.readers.protocol import ChatPrompt, ReaderOptions


def load_causal_reader(directory: Path, name: str, options: ReaderOptions) -> CausalReader:
    assert isinstance(options.prompt, ChatPrompt)
    device = select_device(options.device)
    tokenizer = load_causal_tokenizer(directory, name, options.prompt, options.answer_tokens)
    dtype, free_bytes = select_compute_dtype(options.precision, device), measure_free_memory(device)
    model = load_causal(directory, name, dtype, free_bytes, tokenizer.size)
    try:
        return build_causal_reader(model, name, tokenizer, dtype, options, use_triton=device.type == "cuda")
    except torch.OutOfMemoryError as error:
        raise create_memory_error(model, name, free_bytes) from error


def build_causal_reader(
    model: Any, name: str, tokenizer: CausalTokenizer, dtype: torch.dtype, options: ReaderOptions, use_triton: bool
) -> CausalReader:
    """Return a reader that computes in `dtype`. It modifies `model`, whose weights may be narrower than fp32."""
    reference, warnings = ReferenceEngine(model), list[str | None]()
    if dtype == torch.float16 and not has_finite_results(reference, tokenizer):
        dtype = torch.float32
        warnings.append(f"{name} overflows fp16, so it ran in fp32 arithmetic. --precision bf16 is faster.")
    if dtype == torch.float32:
        upcast_weights(model)
    dtypes = [dtype, torch.float32] if dtype == torch.float16 else [dtype]

    engine: CausalEngine = reference
    if options.engine == "fast":
        if fast := create_prefix_sharing_engine(reference, tokenizer, dtype):
            engine = fast
            warnings.append(enable_attention_kernel(fast, dtypes) if use_triton else None)
        else:
            warnings.append(f"{name} cannot share prefixes, so each prompt was run in full, which is slower.")
        if use_triton:
            warnings.append(enable_linear_kernel(model) if torch.float32 in dtypes else None)
        elif count_weight_bytes(model) < measure_host_memory():  # it may copy the weights
            optimize_linear_layers(model)
    if dtype == torch.float16:
        engine = OverflowRetryEngine(engine, model)
    return CausalReader(tokenizer, engine, options.list_token_budgets(), tuple(dict.fromkeys(filter(None, warnings))))
