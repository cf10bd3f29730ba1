"""The T5 decoder over the contexts of many questions: likelihoods in one pass, greedy answers step by step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distractor.models.transfers import download_tensor, upload_indices
from distractor.models.types import Tokens
from distractor.readers.fid.budget import INITIAL_CACHE_STEPS, Budget
from distractor.readers.fid.layers import AttentionLayer, FeedForwardLayer, read_position_bias
from distractor.readers.fid.layout import Ints, compute_offsets, pack_items
from distractor.readers.fid.operators import LayerAttention, Operators
from distractor.readers.fid.targets import TargetTree

type PlanCrossAttention = Callable[[Ints], LayerAttention]
type ScoredContexts = tuple[TargetTree, Ints]
"""A tree of targets, and the contexts in which to score it."""


@dataclass(frozen=True)
class DecoderOutput:
    """Each field is indexed by context."""

    logliks: NDArray[np.float64]  # of the most likely target
    answers: NDArray[np.object_]  # tuples of token ids, without the end token
    is_finite: NDArray[np.bool_]  # if False, the other fields are meaningless
    needs_answer: NDArray[np.bool_]


class Decoder:
    def __init__(self, model: Any, embedding: Tensor, operators: Operators) -> None:
        stack, config = model.decoder, model.config
        self._operators = operators
        self._embedding = embedding
        self._start_id, self._end_id = config.decoder_start_token_id, config.eos_token_id
        self._vocab_size = len(model.lm_head.weight)
        self._bias = read_position_bias(stack, operators.device)
        self._blocks = [
            (AttentionLayer(own, operators), AttentionLayer(cross, operators), FeedForwardLayer(dense, operators))
            for own, cross, dense in (block.layer for block in stack.block)
        ]
        scale = config.d_model**-0.5 if config.model_type == "t5" and config.scale_decoder_outputs else 1.0
        self._compute_logits = operators.build_output_layer(
            model.lm_head.weight * (stack.final_layer_norm.weight * scale)
        )

    def decode(
        self,
        plan_attention: PlanCrossAttention,
        scored: Sequence[ScoredContexts],
        needs_answer: NDArray[np.bool_],
        max_tokens: int,
        budget: Budget,
    ) -> DecoderOutput:
        """Score the targets in `scored`, and answer in the contexts of the mask `needs_answer`."""
        count = len(needs_answer)
        answers = np.fromiter(repeat((), count), object)
        output = DecoderOutput(np.full(count, -np.inf), answers, np.ones(count, bool), needs_answer.copy())
        pieces = [
            (tree, piece)
            for tree, contexts in scored
            for piece in _split_evenly(contexts, budget.decoder_rows // len(tree))
        ]
        for span in pack_items((len(tree) * len(contexts) for tree, contexts in pieces), budget.decoder_rows):
            self._score_targets(plan_attention, pieces[span], max_tokens, budget, output)
        for contexts in _split_evenly(np.flatnonzero(output.needs_answer & output.is_finite), budget.answer_rows):
            self._generate_answers(plan_attention, contexts, max_tokens, budget, output)
        return output

    def run_layers(
        self,
        token_ids: Ints,
        attend_to_self: LayerAttention,
        attend_to_passages: LayerAttention,
        labels: Ints,
        logit_rows: int,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return `reduce_logits` of each row, and the logit of each (row, token) of `labels`, sorted by row."""
        label_rows, label_tokens = labels
        tokens, *indices = upload_indices(self._operators.device, token_ids, label_rows % logit_rows, label_tokens)
        residual = self._embedding.index_select(0, tokens)
        for layer, (self_attention, cross_attention, feed_forward) in enumerate(self._blocks):
            self_attention(residual, partial(attend_to_self, layer))
            cross_attention(residual, partial(attend_to_passages, layer))
            feed_forward(residual)
        reduced, selected = [], []
        bounds = np.searchsorted(label_rows, range(0, len(token_ids) + logit_rows, logit_rows))
        for states, (start, end) in zip(residual.split(logit_rows), pairwise(bounds), strict=True):
            logits = self._compute_logits(states)
            if start < end:
                selected.append(logits[indices[0][start:end], indices[1][start:end]])
            reduced.append(self._operators.reduce_logits(logits).flatten())
        values = download_tensor(torch.cat(reduced + selected)).astype(np.float64)
        return values[: 3 * len(token_ids)].reshape(-1, 3), values[3 * len(token_ids) :]

    @np.errstate(invalid="ignore")  # NaN is reported through `is_finite`
    def _score_targets(
        self,
        plan_attention: PlanCrossAttention,
        pieces: Sequence[ScoredContexts],
        max_tokens: int,
        budget: Budget,
        output: DecoderOutput,
    ) -> None:
        """Run one row for each context and node. That also determines the greedy answers that stay in a tree."""
        row_offsets = compute_offsets([len(tree) * len(contexts) for tree, contexts in pieces])
        row_contexts = np.concatenate([contexts.repeat(len(tree)) for tree, contexts in pieces])
        step_rows = [
            start + len(tree) * np.arange(len(contexts))[:, None] + tree.step_nodes
            for start, (tree, contexts) in zip(row_offsets, pieces, strict=False)
        ]
        step_tokens = np.concatenate([np.tile(tree.step_tokens, len(contexts)) for tree, contexts in pieces])
        labels = np.stack([np.concatenate(step_rows, axis=None), step_tokens])
        order = np.argsort(labels[0], kind="stable")
        attend = self._operators.plan_tree_attention([(tree, len(contexts)) for tree, contexts in pieces], self._bias)
        reduced, sorted_logits = self.run_layers(
            np.concatenate([np.tile(tree.list_input_tokens(self._start_id), len(c)) for tree, c in pieces]),
            lambda _, qkv: attend(qkv),
            plan_attention(row_contexts),
            labels[:, order],
            budget.logit_rows,
        )
        logprobs = np.empty_like(sorted_logits)
        logprobs[order] = sorted_logits
        logprobs -= (reduced[:, 1] + reduced[:, 2])[labels[0]]
        output.is_finite[row_contexts[labels[0, ~np.isfinite(logprobs)]]] = False

        by_piece = np.split(logprobs, np.cumsum([rows.size for rows in step_rows])[:-1])
        argmax_tokens = np.split(reduced[:, 0].astype(np.int64), row_offsets[1:-1])
        for (tree, contexts), steps, tokens in zip(pieces, by_piece, argmax_tokens, strict=True):
            logliks = np.add.reduceat(steps.reshape(len(contexts), -1), tree.step_offsets[:-1], axis=1).max(1)
            output.logliks[contexts] = np.maximum(output.logliks[contexts], logliks)
            context_ids = contexts.tolist()
            for index, answer in tree.find_greedy_answers(tokens.reshape(len(contexts), -1), self._end_id, max_tokens):
                output.answers[context_ids[index]], output.needs_answer[context_ids[index]] = answer, False

    def _generate_answers(
        self, plan_attention: PlanCrossAttention, contexts: Ints, max_tokens: int, budget: Budget, output: DecoderOutput
    ) -> None:
        """Decode greedily. A context leaves the batch when its answer ends, and the cache when that next grows."""
        operators, no_labels = self._operators, np.empty((2, 0), np.int64)
        token_ids, cache_rows = np.full(len(contexts), self._start_id), np.arange(len(contexts))
        cache = operators.allocate_cache(len(self._blocks), len(contexts), min(max_tokens, INITIAL_CACHE_STEPS))
        prefixes, prefix_ids = list[Tokens]([()]), np.zeros(len(contexts), np.int64)
        for step in range(max_tokens):
            if step == cache.shape[2]:
                cache = cache.index_select(1, *upload_indices(operators.device, cache_rows))
                previous, cache_rows = cache, np.arange(len(contexts))
                cache = operators.allocate_cache(len(self._blocks), len(contexts), min(max_tokens, 2 * step))
                cache[:, :, :step] = previous
                del previous
            attend = operators.plan_cache_attention(cache, cache_rows, step, self._bias)
            reduced, _ = self.run_layers(token_ids, attend, plan_attention(contexts), no_labels, budget.logit_rows)
            is_finite = np.isfinite(reduced).all(1)
            output.is_finite[contexts[~is_finite]] = False
            is_active = is_finite & (reduced[:, 0] != self._end_id)
            if not is_active.any():
                break
            contexts, cache_rows = contexts[is_active], cache_rows[is_active]
            token_ids = reduced[is_active, 0].astype(np.int64)
            # Most contexts agree, so each distinct prefix is built once.
            pairs, prefix_ids = np.unique(prefix_ids[is_active] * self._vocab_size + token_ids, return_inverse=True)
            extensions = (divmod(pair, self._vocab_size) for pair in pairs.tolist())
            prefixes = [(*prefixes[index], token) for index, token in extensions]
            output.answers[contexts] = np.fromiter(prefixes, object)[prefix_ids]


def _split_evenly(contexts: Ints, max_size: int) -> list[Ints]:
    return np.array_split(contexts, -(-len(contexts) // max(1, max_size))) if len(contexts) else []
