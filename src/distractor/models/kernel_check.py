"""Check CUDA kernels against their portable twins on the worker that will run them."""

import logging
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

log = logging.getLogger(__name__)

type KernelOutputs = Iterable[tuple[str, Tensor, Tensor]]
"""Each kernel's name, its output, and its portable twin's output for the same inputs."""


@torch.inference_mode()
def check_kernels(run_kernels: Callable[[], KernelOutputs], tolerance: float) -> str | None:
    """Return None if the kernels are usable, or else a warning for the user.

    `tolerance` bounds each element's error, relative to the largest magnitude in the twin's output.
    """
    try:
        for name, actual, expected in run_kernels():
            error = float((actual.float() - expected.float()).abs().max() / expected.float().abs().max())
            if not error <= tolerance:  # also true for NaN
                return _format_warning(
                    f"{name} differs from its portable implementation by {error:.1e}, above {tolerance:.0e}"
                )
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton propagates import, C compiler, assembler and driver errors
        log.debug("The CUDA kernels cannot be built.", exc_info=True)
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return _format_warning(f"they cannot be built ({type(error).__name__}: {cause[:200]})")
    return None


def _format_warning(cause: str) -> str:
    return f"The CUDA kernels were not used, because {cause}. Slower portable operators computed the results."
