"""Every use of a private API of torch or transformers. tests/models/test_private_api.py checks each one."""

from typing import Any

import torch
from torch import Tensor

_EXPECTED_BATCH_ROWS = 1024  # a hint for the layout of a packed weight


def is_onednn_bf16_supported() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def pack_onednn_weight(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _EXPECTED_BATCH_ROWS)
    return packed


def apply_onednn_linear(x: Tensor, packed_weight: Tensor, operation: str, algorithm: str) -> Tensor:
    """`operation` and `algorithm` name the activation that is fused into the matmul."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed_weight, None, operation, [], algorithm)
    return output


def apply_cpu_flash_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return unscaled attention, and the log of each softmax denominator, which the public function omits."""
    output, log_denominator = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, attn_mask=mask, scale=1.0
    )
    return output, log_denominator


def apply_addmm_relu(bias: Tensor, x: Tensor, matrix: Tensor) -> Tensor:
    """Return relu(bias + x @ matrix). On CUDA that is one kernel."""
    return torch._addmm_activation(bias, x, matrix)


def get_attention_implementation(model: Any) -> str:
    return str(model.config._attn_implementation)


def clear_weight_conversions(model: Any) -> None:
    """Stop `save_pretrained` from reversing the load-time `key_mapping`, which it does even for unmatched keys."""
    model._weight_conversions = []


def limit_to_one_gpu(training_arguments: Any) -> None:
    """Use at most one GPU: more may be visible to a worker, which would multiply the batch size."""
    training_arguments._n_gpu = min(training_arguments.n_gpu, 1)
