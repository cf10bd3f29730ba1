"""Gold answers as prefix trees. Imports no torch."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from distractor.models.types import Tokens
from distractor.readers.fid.layout import Ints, compute_offsets

_MAX_NODES = 32  # portable self-attention within a tree is quadratic


class TargetTree:
    """Targets merged at their common prefixes. A node is a prefix; the decoder predicts one token from each.

    A *step* is one token of one target. The steps of all targets are concatenated.
    """

    def __init__(self, targets: Sequence[Tokens]) -> None:
        step_prefixes = _list_prefixes(targets)
        self.targets = targets
        self.nodes = {prefix: node for node, prefix in enumerate(dict.fromkeys(step_prefixes))}
        self.depths = np.array([len(prefix) for prefix in self.nodes])
        self.parents = np.array([self.nodes[prefix[:-1]] if prefix else -1 for prefix in self.nodes])
        self.step_nodes = np.array([self.nodes[prefix] for prefix in step_prefixes])
        self.step_tokens = np.concatenate(targets)
        self.step_offsets = compute_offsets(list(map(len, targets)))

    def __len__(self) -> int:
        return len(self.nodes)

    def list_input_tokens(self, start_id: int) -> list[int]:
        return [prefix[-1] if prefix else start_id for prefix in self.nodes]

    def build_mask(self) -> NDArray[np.bool_]:
        """Return a mask [node, node] that is True where the column is not a prefix of the row."""
        mask = np.ones((len(self),) * 2, dtype=bool)
        for path in np.split(self.step_nodes, self.step_offsets[1:-1]):
            mask[np.ix_(path, path)] = ~np.tri(len(path), dtype=bool)
        return mask

    def find_greedy_answers(self, argmax_tokens: Ints, end_id: int, max_tokens: int) -> Iterator[tuple[int, Tokens]]:
        """Yield (context, answer) where the greedy answer stays in the tree. `argmax_tokens` is [context, node]."""
        is_reached = np.ones(argmax_tokens.shape, dtype=bool)
        for prefix, node in self.nodes.items():
            if prefix:
                parent = self.parents[node]
                is_reached[:, node] = is_reached[:, parent] & (argmax_tokens[:, parent] == prefix[-1])
        is_last = (self.depths == max_tokens - 1) | ((self.depths < max_tokens) & (argmax_tokens == end_id))
        contexts, nodes = np.argwhere(is_reached & is_last).T
        prefixes, last_tokens = list(self.nodes), argmax_tokens[contexts, nodes]
        for context, node, token in zip(contexts.tolist(), nodes.tolist(), last_tokens.tolist(), strict=True):
            yield context, prefixes[node] if token == end_id else (*prefixes[node], token)


type TreeRuns = Sequence[tuple[TargetTree, int]]
"""The rows of a decoder pass: for each pair, that number of copies of the tree's nodes."""


def build_target_trees(targets: Sequence[Tokens]) -> Iterator[TargetTree]:
    """Yield trees that contain each distinct target once. Only a single-target tree can exceed _MAX_NODES."""
    group: list[Tokens] = []
    for target in sorted(set(targets)):
        if group and len(set(_list_prefixes([*group, target]))) > _MAX_NODES:
            yield TargetTree(group)
            group = []
        group.append(target)
    if group:
        yield TargetTree(group)


def _list_prefixes(targets: Sequence[Tokens]) -> list[Tokens]:
    return [target[:length] for target in targets for length in range(len(target))]
