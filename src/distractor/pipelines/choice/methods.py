"""The four methods of comparing an item's options, on top of a backbone that encodes an input as one vector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from distractor.data.items import Item
from distractor.pipelines.choice.design import Design
from distractor.pipelines.choice.encoding import ItemEncoder
from distractor.training.dropout import apply_dropout


@dataclass(frozen=True)
class Example:
    """An encoded item. Each of `option_groups` holds the option indices of one softmax: all options, or a pair."""

    item: Item
    option_groups: list[tuple[int, ...]]
    inputs: Any
    token_count: int


class MultipleChoiceModel(nn.Module, ABC):
    design: Design

    @abstractmethod
    def build_example(self, item: Item, rng: np.random.Generator | None = None) -> Example:
        """Return a training example if `rng` is given, else a prediction example."""

    @abstractmethod
    def forward(self, examples: Sequence[Example]) -> list[Tensor]:
        """Return the logits [option group, option in group] of each example."""

    def compute_summed_loss(self, examples: Sequence[Example]) -> Tensor:
        """Return the sum of the per-item losses. Each item has weight 1, whatever its number of option groups."""
        losses = []
        for example, logits in zip(examples, self(examples), strict=True):
            targets = [group.index(example.item.answer) for group in example.option_groups]
            losses.append(functional.cross_entropy(logits.float(), torch.tensor(targets, device=logits.device)))
        return torch.stack(losses).sum()

    def predict_probabilities(self, examples: Sequence[Example]) -> list[list[float]]:
        """Return each option's probability, summed over its option groups and normalized to 1 per item."""
        probabilities = []
        for example, logits in zip(examples, self(examples), strict=True):
            totals = np.bincount(np.ravel(example.option_groups), logits.float().softmax(-1).flatten().tolist())
            probabilities.append((totals / len(example.option_groups)).tolist())
        return probabilities


class TransformerChoiceModel(MultipleChoiceModel):
    def __init__(self, body: nn.Module, hidden_size: int, encoder: ItemEncoder, design: Design) -> None:
        """`body` maps the inputs of all examples to one tensor [input, hidden_size]."""
        super().__init__()
        self.body, self.encoder, self.design = body, encoder, design
        is_concat = design.method == "pair-concatenated"
        self.head = nn.Linear(2 * hidden_size, 2) if is_concat else nn.Linear(hidden_size, design.options_per_input)
        nn.init.normal_(self.head.weight, std=0.02)
        nn.init.zeros_(self.head.bias)

    def initialize_head(self, score_weight: Tensor) -> None:
        """Copy a checkpoint's relevance head [1, hidden_size] into `head`, if each input holds one option."""
        if self.design.options_per_input == 1:
            self.head.weight.data.copy_(torch.block_diag(*[score_weight] * self.head.out_features))

    def build_example(self, item: Item, rng: np.random.Generator | None = None) -> Example:
        method, options = self.design.method, list(range(len(item.options)))
        if not method.startswith("pair"):
            groups = [tuple(options if rng is None else rng.permutation(options).tolist())]
        elif rng is None:
            groups = list(permutations(options, 2))
        else:
            groups = [tuple(rng.permutation([item.answer or 0, n]).tolist()) for n in options if n != item.answer]
        input_options = groups if method.endswith("embedded") else [(option,) for option in options]
        inputs = self.encoder.encode_item(item, input_options)
        return Example(item, groups, inputs, sum(len(sequence.ids) for sequence in inputs))

    def forward(self, examples: Sequence[Example]) -> list[Tensor]:
        pooled = self.body([example.inputs for example in examples])
        pooled = apply_dropout(pooled, self.design.dropout * self.training)
        logits = []
        with torch.autocast(pooled.device.type, enabled=False):  # bf16 would round close scores to ties
            for example, vectors in zip(examples, pooled.float().split([len(e.inputs) for e in examples]), strict=True):
                groups = torch.tensor(example.option_groups, device=vectors.device)
                if self.design.method == "independent":
                    logits.append(self.head(vectors[groups])[..., 0])
                elif self.design.method == "pair-concatenated":
                    logits.append(self.head(vectors[groups].flatten(1)))
                else:
                    logits.append(self.head(vectors)[:, : groups.shape[1]])
        return logits
