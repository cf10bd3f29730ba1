"""Run a model in fp32 arithmetic while its weights stay in a 16-bit dtype."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from transformers.pytorch_utils import Conv1D

HALF_DTYPES = (torch.bfloat16, torch.float16)

type LinearFunction = Callable[[Tensor, Tensor], Tensor]
"""fp32 x [..., in], weight [out, in] in any float dtype -> fp32 [..., out]"""


class _Upcast(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


@contextmanager
def store_matrices_as(dtype: torch.dtype) -> Iterator[None]:
    """Give `dtype` to each fp32 parameter of two or more dimensions that is created on the meta device.

    `from_pretrained` builds a model there, and loads each weight in its parameter's dtype. Vectors and computed
    buffers, such as an embedding scale, thus keep the model's own dtype.
    """

    def convert_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        is_converted = parameter.is_meta and parameter.dim() > 1 and parameter.dtype == torch.float32 != dtype
        return nn.Parameter(parameter.to(dtype)) if is_converted else None

    with nn.modules.module.register_module_parameter_registration_hook(convert_parameter):
        yield


def upcast_weights(model: nn.Module) -> ExitStack:
    """Make each use of a 16-bit parameter read a temporary fp32 copy. Closing the returned stack reverts this."""
    stack = ExitStack()
    for module in list(model.modules()):
        names = [name for name, weight in module.named_parameters(recurse=False) if weight.dtype in HALF_DTYPES]
        if names and type(module) is nn.Embedding:  # converting the selected rows is enough
            stack.enter_context(module.register_forward_hook(lambda _, __, output: output.float()))
            continue
        for name in names:
            parametrize.register_parametrization(module, name, _Upcast(), unsafe=True)
            stack.callback(parametrize.remove_parametrizations, module, name, leave_parametrized=False)
    return stack


def apply_upcast_linear(x: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(x, weight.float())


def list_linear_layers(model: nn.Module) -> list[tuple[Any, Tensor]]:
    """Return each plain linear layer, with a view [out, in] of its stored weight."""
    layers = []
    for module in model.modules():
        if (layer_type := parametrize.type_before_parametrizations(module)) in (nn.Linear, Conv1D):
            weight = next(parameter for parameter in module.parameters() if parameter.dim() == 2).detach()
            layers.append((module, weight.T if layer_type is Conv1D else weight))
    return layers


def route_fp32_linear_layers(model: nn.Module, apply_linear: LinearFunction) -> None:
    """Compute linear layers with `apply_linear` whenever their input is fp32. For inference only."""

    def patch_forward(module: Any, weight: Tensor) -> None:
        stock_forward = module.forward

        def forward(input: Tensor) -> Any:
            if input.dtype != torch.float32:
                return stock_forward(input)
            output = apply_linear(input.to(weight.device), weight)
            return output if (bias := module.bias) is None else output.add_(bias)

        module.forward = forward

    for layer in list_linear_layers(model):
        patch_forward(*layer)
