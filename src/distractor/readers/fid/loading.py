"""Build a FiD reader from a model, with the fastest operators that work on its device."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from distractor.errors import BadInputError
from distractor.models.devices import select_device
from distractor.models.kernel_check import KernelOutputs, check_kernels
from distractor.models.memory import measure_free_bytes
from distractor.models.precision import select_compute_dtype
from distractor.models.weights import copy_weights_to_device, load_t5
from distractor.readers.fid.fast import FastEngine
from distractor.readers.fid.operators import ModelShape, Operators
from distractor.readers.fid.reader import FidReader
from distractor.readers.fid.reference import ReferenceEngine
from distractor.readers.fid.tokens import FidTokenizer, load_fid_tokenizer
from distractor.readers.protocol import FidPrompt, ReaderOptions

KERNEL_TOLERANCES = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def load_fid_reader(directory: Path, name: str, options: ReaderOptions) -> FidReader:
    assert isinstance(options.prompt, FidPrompt)
    device, tokenizer = select_device(options.device), load_fid_tokenizer(directory, name, options.prompt)
    model, dtype = load_t5(directory, name, tokenizer.size), select_compute_dtype(options.precision, device)
    free_bytes = measure_free_bytes(device)
    try:
        if options.engine == "reference":
            # Unmodified T5 overflows in fp16.
            engine = ReferenceEngine(model, device, torch.float32 if dtype == torch.float16 else dtype)
            return FidReader(tokenizer, engine, options.answer_tokens)
        if has_triton_kernels(device):
            copy_weights_to_device(model, torch.device("cpu"))  # the reader keeps the model, for its fallback
        return create_fast_reader(model, tokenizer, device, dtype, options.answer_tokens)
    except torch.OutOfMemoryError as error:
        size = model.num_parameters() * dtype.itemsize / 1e9
        raise BadInputError(
            f"{name} does not fit in memory: its weights take {size:.1f} GB at precision {options.precision}, and "
            f"the device has {free_bytes / 1e9:.1f} GB free."
            + " --precision fp16 halves the size."
            * (dtype.itemsize > 2)
        ) from error


def has_triton_kernels(device: torch.device) -> bool:
    return device.type == "cuda"


def create_fast_reader(
    model: Any, tokenizer: FidTokenizer, device: torch.device, dtype: torch.dtype, answer_tokens: int
) -> FidReader:
    shape = ModelShape.from_config(model.config)

    def create_portable_reader(device: torch.device, dtype: torch.dtype, *warnings: str) -> FidReader:
        engine = FastEngine(model, Operators(shape, device, dtype))
        return FidReader(tokenizer, engine, answer_tokens, warnings=warnings)

    @cache
    def load_fallback() -> FidReader:
        with suppress(torch.OutOfMemoryError):  # a second copy of the weights may not fit
            return create_portable_reader(device, torch.float32)
        return create_portable_reader(torch.device("cpu"), torch.float32)

    if not has_triton_kernels(device):
        return create_portable_reader(device, dtype)
    if warning := _check_operators(model.config, device, dtype):
        # The portable operators do not scale activations into the range of fp16.
        return create_portable_reader(device, torch.float32 if dtype == torch.float16 else dtype, warning)
    from distractor.readers.fid.cuda.operators import CudaOperators

    engine = FastEngine(model, CudaOperators(shape, device, dtype))
    return FidReader(tokenizer, engine, answer_tokens, load_fallback)


def _check_operators(config: Any, device: torch.device, dtype: torch.dtype) -> str | None:
    def run_kernels() -> KernelOutputs:
        from distractor.readers.fid.cuda.comparison import compare_operators  # imports Triton, which may be missing

        return compare_operators(config, device, dtype)

    return check_kernels(run_kernels, KERNEL_TOLERANCES[dtype])
