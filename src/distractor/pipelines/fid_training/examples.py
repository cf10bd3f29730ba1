"""The FiD training examples of each step, which depend only on the seed and the step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from distractor.data.records import Question
from distractor.pipelines.fid_training.packed_loss import Example
from distractor.readers.fid.tokens import FidTokenizer
from distractor.settings.training import Recipe
from distractor.training.trainer import get_epoch_order


class FidDataset(Dataset[Example]):
    """All examples of a training run, in order. The questions are reshuffled in each epoch."""

    def __init__(self, questions: Sequence[Question], tokenizer: FidTokenizer, recipe: Recipe, seed: int) -> None:
        self._questions = questions
        self._tokenizer = tokenizer
        self._recipe = recipe
        self._seed = seed

    def __len__(self) -> int:
        return self._recipe.steps * self._recipe.batch_size

    def __getitem__(self, index: int) -> Example:
        question = self.sample_question(index)
        return Example(self._tokenizer.encode_inputs(question)[1:], self._tokenizer.encode_targets(question)[0])

    def sample_question(self, index: int) -> Question:
        """Return the question of example `index`, with its sampled passages and one sampled gold answer."""
        epoch, position = divmod(index, len(self._questions))
        question = self._questions[get_epoch_order(len(self._questions), self._seed, epoch)[position]]
        recipe, rng = self._recipe, np.random.default_rng([self._seed, 1, index])
        answer = question.answers[rng.integers(len(question.answers))]
        positives = question.select_positives(
            recipe.positives or len(question.positives), lambda group: rng.permutation(group).tolist()
        )
        negatives: Any = rng.permutation(question.negatives) if recipe.negatives_by == "random" else question.negatives
        ranks = sorted([*positives, *negatives[: recipe.negatives]])
        return replace(question, answers=(answer,), passages=tuple(map(question.get_passage, ranks)))
