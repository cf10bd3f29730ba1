"""Portable cross-attention for many contexts at once, with each passage's keys and values stored once.

T5's cross-attention has no position term. So k copies of a passage equal one copy with ln k added to its logits, and
a row's softmax can be computed a passage at a time and merged by the denominators. Both are exact.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distractor.models.kernels import Linear, compute_partial_attention
from distractor.models.transfers import upload_indices
from distractor.readers.fid.layout import ContextTable, Ints, PassageLayout, pack_items

# Folding costs `heads` times the attention FLOPs and no projection. It breaks even near head_width queries per
# passage; projection has the higher throughput, which halves that threshold.
_FOLD_BELOW_HEAD_WIDTHS = 0.5
_PROJECTION_TOKENS = 1024
_GROUP_PAIRS = 4096  # (row, segment) pairs between two merges; a folded pair counts once per head


class PortableProjection:
    """One layer's key and value weights."""

    def __init__(self, weight: Tensor, heads: int, device: torch.device, dtype: torch.dtype) -> None:
        self._linear = Linear(weight, device, dtype)
        self.by_head = weight.to(device, dtype, copy=True).view(2, heads, -1, weight.shape[1])

    def __call__(self, states: Tensor) -> Tensor:
        """[token, d_model] -> [2, 1, heads, token, head_width]"""
        return self._linear(states).view(1, len(states), *self.by_head.shape[:3]).permute(2, 0, 3, 1, 4)


class _Segment(NamedTuple):
    """Adjacent passages that the same rows read equally often."""

    tokens: slice
    rows: Ints
    counts: Ints
    is_cached: bool


class _SegmentGroup(NamedTuple):
    segments: Sequence[_Segment]
    rows: Tensor  # of all segments, concatenated
    log_counts: Tensor
    is_folded: bool


class PortablePassageMemory:
    """A passage is projected to keys and values only once enough queries have read it to amortize the projection."""

    def __init__(
        self, layers: Sequence[PortableProjection], states: Tensor, layout: PassageLayout, cache_tokens: int
    ) -> None:
        _, heads, head_width, _ = layers[0].by_head.shape
        self._layers, self._states, self._layout = layers, states, layout
        self._heads, self._min_queries = heads, _FOLD_BELOW_HEAD_WIDTHS * head_width
        self._cache_tokens = min(cache_tokens, len(states))
        self._cache: list[Tensor] = []
        self._query_counts = np.zeros(len(layout.token_offsets) - 1, np.int64)
        self._is_cached = np.zeros(len(self._query_counts), bool)

    def load_contexts(self, table: ContextTable) -> Callable[[Ints], Callable[[int, Tensor], Tensor]]:
        return partial(self._plan_attention, table)

    def _plan_attention(self, table: ContextTable, row_contexts: Ints) -> Callable[[int, Tensor], Tensor]:
        by_folding: dict[bool, list[_Segment]] = {False: [], True: []}
        for segment in self._list_segments(table, row_contexts):
            by_folding[not segment.is_cached and len(segment.rows) < self._min_queries].append(segment)
        groups = []
        for is_folded, segments in by_folding.items():
            sizes = (len(segment.rows) * (self._heads if is_folded else 1) for segment in segments)
            for span in pack_items(sizes, _GROUP_PAIRS):
                pairs = np.concatenate([(segment.rows, segment.counts) for segment in segments[span]], 1)
                rows, counts = upload_indices(self._states.device, *pairs)
                groups.append(_SegmentGroup(segments[span], rows.long(), counts.float().log()[:, None], is_folded))
        return partial(self._attend_to_groups, groups)

    def _list_segments(self, table: ContextTable, row_contexts: Ints) -> Iterator[_Segment]:
        questions, row_offsets = table.split_rows(row_contexts)
        for question, first_row, last_row in zip(questions, row_offsets, row_offsets[1:], strict=False):
            first, last = self._layout.passage_offsets[question : question + 2]
            counts = table.counts[np.arange(last - first)[:, None] + table.offsets[row_contexts[first_row:last_row]]]
            self._query_counts[first:last] += np.count_nonzero(counts, axis=1)
            self._fill_cache(first, last)
            is_cached, token_offsets = self._is_cached[first:last], self._layout.token_offsets[first:].tolist()
            differs = (counts[1:] != counts[:-1]).any(1) | (is_cached[1:] != is_cached[:-1])
            bounds = np.flatnonzero([True, *differs, True])
            for start, end in np.column_stack([bounds[:-1], bounds[1:]])[counts[bounds[:-1]].any(1)].tolist():
                rows, tokens = counts[start].nonzero()[0], slice(token_offsets[start], token_offsets[end])
                yield _Segment(tokens, first_row + rows, counts[start, rows], is_cached[start])

    def _fill_cache(self, first: int, last: int) -> None:
        """Project those of the passages `first` to `last` that have reached the query threshold and fit the cache."""
        offsets = self._layout.token_offsets[first : last + 1]
        needs_projection = (self._query_counts[first:last] >= self._min_queries) & (offsets[1:] <= self._cache_tokens)
        needs_projection &= ~self._is_cached[first:last]
        if needs_projection.any() and not self._cache:
            size = 2, 1, self._heads, self._cache_tokens, self._layers[0].by_head.shape[2]
            self._cache = [self._states.new_empty(size) for _ in self._layers]
        for start, end in (
            offsets[np.flatnonzero(np.diff(needs_projection, prepend=False, append=False))].reshape(-1, 2).tolist()
        ):
            chunk_count = -(-(end - start) // _PROJECTION_TOKENS)
            for layer, cache in zip(self._layers, self._cache, strict=True):
                destinations = cache[..., start:end, :].tensor_split(chunk_count, -2)
                for destination, states in zip(
                    destinations, self._states[start:end].tensor_split(chunk_count), strict=True
                ):
                    destination.copy_(layer(states))
        self._is_cached[first:last] |= needs_projection

    def _attend_to_groups(self, groups: Sequence[_SegmentGroup], layer: int, query: Tensor) -> Tensor:
        """query [row, heads * head_width] -> the same shape"""
        by_head = query.view(len(query), self._heads, -1)
        output = torch.zeros_like(by_head, dtype=torch.float32)
        totals = output.new_zeros(output.shape[:2])
        maxima = torch.full_like(totals, torch.finfo(torch.float32).min)
        for group in groups:
            attend = self._attend_folded if group.is_folded else self._attend_projected
            parts, log_weights = attend(layer, by_head.index_select(0, group.rows), group.segments)
            log_weights += group.log_counts
            previous = maxima
            maxima = maxima.scatter_reduce(0, group.rows[:, None].expand_as(log_weights), log_weights, "amax")
            rescale, weights = previous.sub_(maxima).exp_(), log_weights.sub_(maxima[group.rows]).exp_()
            totals.mul_(rescale).index_add_(0, group.rows, weights)
            output.mul_(rescale[..., None]).index_add_(0, group.rows, parts.float().mul_(weights[..., None]))
        return output.div_(totals[..., None]).flatten(1).to(query.dtype)

    def _attend_projected(self, layer: int, query: Tensor, segments: Sequence[_Segment]) -> tuple[Tensor, Tensor]:
        """query [pair, heads, head_width] -> the output in the same shape, and log-denominators [pair, heads]"""
        outputs, log_sums = [], []
        queries = query.transpose(0, 1)[None].split([len(segment.rows) for segment in segments], 2)
        for (tokens, _, _, is_cached), part in zip(segments, queries, strict=True):
            key, value = self._cache[layer][..., tokens, :] if is_cached else self._layers[layer](self._states[tokens])
            output, log_sum = compute_partial_attention(part, key, value, None)
            outputs.append(output.transpose(1, 2))
            log_sums.append(log_sum)
        return torch.cat(outputs, 1)[0], torch.cat(log_sums, 2)[0].T

    def _attend_folded(self, layer: int, query: Tensor, segments: Sequence[_Segment]) -> tuple[Tensor, Tensor]:
        """q·(Kx) = (Kᵀq)·x and Σp(Vx) = V(Σpx), so the states themselves serve as keys and values."""
        key_weight, value_weight = self._layers[layer].by_head
        folded = torch.bmm(query.transpose(0, 1), key_weight).transpose(0, 1).reshape(1, 1, -1, key_weight.shape[-1])
        queries, states = folded.split([len(segment.rows) * self._heads for segment in segments], 2), self._states
        results = [
            compute_partial_attention(part, keys := states[None, None, segment.tokens], keys, None)
            for segment, part in zip(segments, queries, strict=True)
        ]
        pooled, log_sums = (torch.cat(parts, 2) for parts in zip(*results, strict=True))
        output = torch.bmm(pooled.view(len(query), self._heads, -1).transpose(0, 1), value_weight.mT)
        return output.transpose(0, 1), log_sums.view(len(query), -1)
