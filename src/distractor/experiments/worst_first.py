"""All positives with the lowest-scoring negatives, against as many random ones: the paper's Figure 2."""

from collections.abc import Iterator

from distractor.data.records import Question
from distractor.experiments.copies import compute_relative_scores
from distractor.experiments.trial import (
    Experiment,
    PlanSettings,
    Results,
    Trial,
    arrange_context,
    build_trial,
    list_prefixes,
    shuffle_ranks,
)

COUNTS = (*range(9), 12, 16, 20, 24, 32, 48, 64)
THRESHOLDS = (-16.0, -8.0, -4.0, -2.0, -1.0, -0.5, -0.1, 0.0)


def plan_worst_first(question: Question, settings: PlanSettings, results: Results) -> Iterator[Trial]:
    """A row has either `negatives`, a count, or a score `threshold`. `added` is the number of negatives used."""
    scores = compute_relative_scores(results["scores"])
    orders = {
        "worst": sorted(question.negatives, key=scores.__getitem__),
        "random": shuffle_ranks(question.negatives, question, settings, "worst-first"),
    }
    for order, ranks in orders.items():
        by_count = [(label, None, negatives) for label, negatives in list_prefixes(ranks, COUNTS)]
        by_score = [(None, limit, ranks[: sum(score <= limit for score in scores.values())]) for limit in THRESHOLDS]
        for label, limit, negatives in [*by_count, *by_score]:
            cell = {"order": order, "negatives": label, "threshold": limit, "added": len(negatives)}
            yield build_trial(arrange_context(question.positives, negatives, settings), **cell)


WORST_FIRST = Experiment(
    "worst-first",
    1,
    {"order": str, "negatives": str, "threshold": float, "added": int, "ranks": list[int]},
    plan_worst_first,
    depends_on=("scores",),
    needs_likelihoods=True,
)
