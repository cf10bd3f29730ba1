"""Contexts in retrieval order, regardless of labels: truncated at a depth, or with one passage removed."""

from collections.abc import Iterator

from distractor.data.records import Question
from distractor.experiments.trial import Experiment, PlanSettings, Results, Trial, build_trial, list_prefixes

DEPTHS = (0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 750, 1000)


def plan_depth(question: Question, settings: PlanSettings, results: Results) -> Iterator[Trial]:
    for depth, ranks in list_prefixes(question.ranks, DEPTHS):
        yield build_trial(ranks, depth=depth)


def plan_leave_one_out(question: Question, settings: PlanSettings, results: Results) -> Iterator[Trial]:
    """`rank` is the removed passage, or None for the full context."""
    for removed in (None, *question.ranks):
        yield build_trial((rank for rank in question.ranks if rank != removed), rank=removed)


DEPTH = Experiment("depth", 1, {"depth": str, "ranks": list[int]}, plan_depth, needs_positive=False)
LEAVE_ONE_OUT = Experiment(
    "leave-one-out", 1, {"rank": int, "ranks": list[int]}, plan_leave_one_out, needs_likelihoods=True
)
