"""All positives with copies of one negative: the relative scores, and the bottom of the paper's Table 1."""

import math
from collections.abc import Iterable, Iterator, Sequence

from distractor.data.records import Question
from distractor.experiments.trial import Experiment, PlanSettings, Results, Row, Trial, arrange_context
from distractor.readers.protocol import Request


def compute_relative_scores(rows: Sequence[Row]) -> dict[int, float]:
    """Return relative scores by rank, from the rows of `scores`. A context that was too long gives infinity."""
    base, *with_copies = rows
    return {row["rank"]: math.inf if row["loglik"] is None else row["loglik"] - base["loglik"] for row in with_copies}


def _build_trials(question: Question, copy_counts: Iterable[int], settings: PlanSettings) -> Iterator[Trial]:
    yield Trial({"rank": None, "copies": 0}, Request(question.positives))
    for rank in question.negatives:
        one_copy = arrange_context(question.positives, (rank,), settings)
        before, after = one_copy[: one_copy.index(rank)], one_copy[one_copy.index(rank) + 1 :]
        for copies in copy_counts:
            yield Trial({"rank": rank, "copies": copies}, Request(before + (rank,) * copies + after))


def plan_scores(question: Question, settings: PlanSettings, results: Results) -> Iterator[Trial]:
    return _build_trials(question, settings.copies[-1:], settings)


def plan_copies(question: Question, settings: PlanSettings, results: Results) -> Iterator[Trial]:
    return _build_trials(question, settings.copies, settings)


SCORES = Experiment("scores", 1, {"rank": int, "copies": int}, plan_scores)
COPIES = Experiment("copies", 1, {"rank": int, "copies": int}, plan_copies)
