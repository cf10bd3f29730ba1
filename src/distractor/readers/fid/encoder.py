"""The T5 encoder over concatenated passages. It accounts for most of the FLOPs of the relative scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distractor.models.kernels import map_batches
from distractor.models.transfers import upload_indices
from distractor.readers.fid.layers import AttentionLayer, FeedForwardLayer, read_position_bias
from distractor.readers.fid.layout import Ints, pack_items
from distractor.readers.fid.operators import Operators, Transform


class Encoder:
    def __init__(self, stack: Any, embedding: Tensor, operators: Operators) -> None:
        self._operators = operators
        self._embedding = embedding
        self._plan_attention = operators.build_encoder_attention(read_position_bias(stack, operators.device))
        self._blocks = [
            (AttentionLayer(block.layer[0], operators), FeedForwardLayer(block.layer[1], operators))
            for block in stack.block
        ]

    def __call__(self, token_ids: Ints, token_offsets: Ints, token_budget: int) -> Tensor:
        """Return the final states as an operand, without the last norm's gain. Never waits for the device."""
        device, lengths = self._operators.device, np.diff(token_offsets)
        (uploaded,) = upload_indices(device, token_ids)

        def encode_passages(span: slice) -> Tensor:
            tokens = uploaded[token_offsets[span.start] : token_offsets[span.stop]]
            return self.run_layers(tokens, self._plan_attention(lengths[span]))

        return torch.cat(map_batches(encode_passages, list(pack_items(lengths, token_budget)), device))

    def run_layers(self, token_ids: Tensor, attend: Transform) -> Tensor:
        residual = self._embedding.index_select(0, token_ids)
        for attention, feed_forward in self._blocks:
            attention(residual, attend)
            feed_forward(residual)
        return self._operators.normalize_residual(residual)
