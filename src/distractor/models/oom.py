"""Retry with a smaller budget after an out-of-memory error."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


@torch.inference_mode()
def retry_on_oom[Budget: DataclassInstance, Result](budget: Budget, run: Callable[[Budget], Result]) -> Result:
    """Return `run(budget)`, halving each field of `budget` whenever the device runs out of memory.

    The next call starts from the full budget, so that one large question does not slow a worker permanently.
    """
    while True:
        try:
            return run(budget)
        except torch.OutOfMemoryError:
            halved = replace(budget, **{name: max(1, size // 2) for name, size in asdict(budget).items()})
            if halved == budget:
                raise
            budget = halved
