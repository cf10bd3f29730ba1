"""The fused twins of the portable operators. Each is one or a few launches, whatever the size of the batch."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
import triton
from torch import Tensor

from distractor.models import private_api
from distractor.models.transfers import upload_indices
from distractor.readers.fid.cuda import block_kernels, launch_options, row_kernels
from distractor.readers.fid.cuda.passage_memory import CudaPassageMemory
from distractor.readers.fid.cuda.products import HalfWeight, SplitWeight, TensorCoreWeight
from distractor.readers.fid.layout import Ints, PassageLayout, compute_offsets, split_ranges
from distractor.readers.fid.operators import (
    LayerAttention,
    Operators,
    PassageMemory,
    ResidualUpdate,
    Transform,
    expand_bias,
)
from distractor.readers.fid.targets import TreeRuns

# T5's feed-forward activations can exceed fp16's range. They are stored scaled, and the next product undoes that.
_HIDDEN_SCALE = 2.0**-6
_ROW_BLOCK = 1024


class CudaOperators(Operators):
    @property
    def _is_split(self) -> bool:
        return self.dtype == torch.float32

    def normalize_residual(self, residual: Tensor) -> Tensor:
        row_count, width = residual.shape
        output = torch.empty_like(residual, dtype=self.dtype)
        row_kernels.normalize_rows[(row_count,)](
            residual, output, self.shape.epsilon, width, triton.next_power_of_2(width)
        )
        return output

    def build_projection(self, weight: Tensor) -> Transform:
        return self._load_weight(weight).multiply_operand

    def build_output_projection(self, weight: Tensor) -> ResidualUpdate:
        return self._load_weight(weight).add_product

    def build_feed_forward(self, up: Tensor, gate: Tensor | None, down: Tensor) -> ResidualUpdate:
        if gate is None and self.shape.activation == "relu" and not self._is_split:
            # ReLU commutes with the scale, and cuBLAS fuses it into the product.
            matrix = HalfWeight(up * _HIDDEN_SCALE, self.device, self.dtype).matrix
            compute_hidden: Transform = partial(private_api.apply_addmm_relu, matrix.new_zeros(len(up)), matrix=matrix)
        else:
            weight = self._load_weight(up if gate is None else torch.cat([up, gate]))
            compute_hidden = partial(self._compute_hidden, weight, len(up))
        down_weight = self._load_weight(down)
        return lambda residual, operand: down_weight.add_product(residual, compute_hidden(operand), 1 / _HIDDEN_SCALE)

    def build_output_layer(self, weight: Tensor) -> Transform:
        loaded = self._load_weight(weight)
        return lambda residual: loaded.multiply_to_fp32(self.normalize_residual(residual))

    def reduce_logits(self, logits: Tensor) -> Tensor:
        output = logits.new_empty(len(logits), 3)
        row_kernels.reduce_logit_rows[(len(logits),)](logits, output, logits.shape[1], 2 * _ROW_BLOCK, num_warps=8)
        return output

    def build_encoder_attention(self, bias: Tensor) -> Callable[[Ints], Transform]:
        options = launch_options.get_block_options(self.shape, self.dtype)
        block_rows, tile_keys = options["BLOCK_ROWS"], options["TILE_KEYS"]
        # Beyond this distance between a block and a tile, their bias is constant.
        radius = triton.cdiv(bias.shape[1] // 2, 16) * 16 + max(block_rows, tile_keys)
        rows, keys = (
            torch.arange(*span, device=self.device) for span in [(block_rows,), (-radius, radius + tile_keys)]
        )
        tiled_bias = expand_bias(bias.to(torch.float32 if self._is_split else torch.float16), rows, keys)

        def plan_attention(lengths: Ints) -> Transform:
            offsets = compute_offsets(lengths)
            passages, starts = split_ranges(offsets, block_rows)
            block_table = np.column_stack([offsets[passages], lengths[passages], starts - offsets[passages]])
            (blocks,) = upload_indices(self.device, block_table)

            def compute_attention(qkv: Tensor) -> Tensor:
                output = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
                grid = (len(starts) * self.shape.heads,)
                block_kernels.attend_within_passages[grid](qkv, output, blocks, tiled_bias, radius, **options)
                return output

            return compute_attention

        return plan_attention

    def plan_tree_attention(self, trees: TreeRuns, bias: Tensor) -> Transform:
        depths = np.concatenate([np.tile(tree.depths, copies) for tree, copies in trees])
        distances = np.concatenate([np.tile(np.arange(len(tree)) - tree.parents, copies) for tree, copies in trees])
        rows = np.arange(len(depths))
        indices = upload_indices(self.device, rows, depths, rows - distances)
        return lambda qkv: self._attend_to_ancestors(qkv, qkv[:, qkv.shape[1] // 3 :], indices, bias, is_tree=True)

    def plan_cache_attention(self, cache: Tensor, cache_rows: Ints, step: int, bias: Tensor) -> LayerAttention:
        slots, depths = upload_indices(self.device, cache_rows * cache.shape[2] + step, np.full_like(cache_rows, step))
        indices = [slots, depths, slots]  # the kernel reads no parents from a cache
        return lambda layer, qkv: self._attend_to_ancestors(qkv, cache[layer], indices, bias, is_tree=False)

    def build_passage_memory(self, weights: Iterable[Tensor]) -> Callable[[Tensor, PassageLayout, int], PassageMemory]:
        options = launch_options.get_block_options(self.shape, self.dtype)
        return partial(CudaPassageMemory, list(map(self._load_weight, weights)), options)

    def _load_weight(self, weight: Tensor) -> TensorCoreWeight:
        return SplitWeight(weight, self.device) if self._is_split else HalfWeight(weight, self.device, self.dtype)

    def _compute_hidden(self, weight: TensorCoreWeight, width: int, operand: Tensor) -> Tensor:
        hidden, output = weight.multiply_operand(operand), operand.new_empty(len(operand), width)
        is_gated = hidden.shape[1] > width
        row_kernels.activate_rows[len(operand), triton.cdiv(width, _ROW_BLOCK)](
            hidden, output, _HIDDEN_SCALE, width, _ROW_BLOCK, self.shape.activation, is_gated
        )
        return output

    def _attend_to_ancestors(
        self, qkv: Tensor, past: Tensor, indices: list[Tensor], bias: Tensor, is_tree: bool
    ) -> Tensor:
        output = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
        options = launch_options.get_head_options(self.shape)
        block_heads = max(1, _ROW_BLOCK // options["BLOCK_WIDTH"])
        row_kernels.attend_to_ancestors[len(qkv), triton.cdiv(self.shape.heads, block_heads)](
            qkv, past, output, *indices, bias, bias.shape[1] // 2, BLOCK_HEADS=block_heads, IS_TREE=is_tree, **options
        )
        return output
