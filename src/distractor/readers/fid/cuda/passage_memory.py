"""Cross-attention on a GPU: one launch per layer for all rows of all questions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distractor.models.transfers import upload_indices
from distractor.readers.fid.cuda import block_kernels
from distractor.readers.fid.cuda.products import TensorCoreWeight
from distractor.readers.fid.layout import ContextTable, Ints, PassageLayout, compute_offsets, split_ranges
from distractor.readers.fid.operators import LayerAttention


class CudaPassageMemory:
    """Keys and values are cached for as many layers as the budget allows, and projected in each pass for the rest."""

    def __init__(
        self,
        layers: Sequence[TensorCoreWeight],
        options: dict[str, Any],
        states: Tensor,
        layout: PassageLayout,
        cache_tokens: int,
    ) -> None:
        self._layers, self._options, self._states = layers, options, states
        self._cache = [layer.multiply_operand(states) for layer in layers[: len(layers) * cache_tokens // len(states)]]
        passages, starts = split_ranges(layout.token_offsets, options["TILE_KEYS"])
        first_passages = np.repeat(layout.passage_offsets[:-1], np.diff(layout.passage_offsets))
        tiles = [starts, layout.token_offsets[passages + 1] - starts, passages - first_passages[passages]]
        (self._tiles,) = upload_indices(states.device, np.column_stack(tiles))
        self._tile_offsets = np.searchsorted(passages, layout.passage_offsets)  # [question + 1]

    def load_contexts(self, table: ContextTable) -> Callable[[Ints], LayerAttention]:
        (counts,) = upload_indices(self._states.device, table.counts)
        return partial(self._plan_attention, table, counts, counts.float().log_())

    def _plan_attention(
        self, table: ContextTable, counts: Tensor, log_counts: Tensor, row_contexts: Ints
    ) -> LayerAttention:
        """A block's rows belong to one question. The device lists the tiles that they read."""
        options, device = self._options, self._states.device
        questions, row_offsets = table.split_rows(row_contexts)
        runs, starts = split_ranges(row_offsets, options["BLOCK_ROWS"])
        first_tiles, last_tiles = self._tile_offsets[questions[runs]], self._tile_offsets[questions[runs] + 1]
        slot_offsets, ends = compute_offsets(last_tiles - first_tiles), np.append(starts[1:], len(row_contexts))
        block_table = np.column_stack([starts, ends, slot_offsets[:-1], first_tiles, last_tiles])
        blocks, count_offsets = upload_indices(device, block_table, table.offsets[row_contexts])
        selected, selected_counts = blocks.new_empty(3 * int(slot_offsets[-1])), blocks.new_empty(len(starts))
        block_kernels.select_tiles[(len(starts),)](
            blocks, self._tiles, count_offsets, counts, selected, selected_counts, options["BLOCK_ROWS"], 64
        )

        def compute_attention(layer: int, query: Tensor) -> Tensor:
            key_value = (
                self._cache[layer] if layer < len(self._cache) else self._layers[layer].multiply_operand(self._states)
            )
            output = torch.empty_like(query)
            block_kernels.attend_to_passages[len(starts), options["HEADS"]](
                query, key_value, output, blocks, selected, selected_counts, count_offsets, log_counts, **options
            )
            return output

        return compute_attention
