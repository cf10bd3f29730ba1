"""A grid of positive counts by negative counts: the top of the paper's Table 1."""

from collections.abc import Iterator
from functools import cache, partial

from distractor.data.records import Question
from distractor.experiments.trial import (
    ALL,
    Experiment,
    PlanSettings,
    Results,
    Trial,
    arrange_context,
    build_trial,
    list_prefixes,
    shuffle_ranks,
)

POSITIVES = (1, 2, 4, 8)
NEGATIVES = (0, 1, 2, 4, 8, 16, 32, 64)


def plan_grid(question: Question, settings: PlanSettings, results: Results) -> Iterator[Trial]:
    """Within a draw, a row shares its positives and a column its negatives.

    For a multi-hop question, a row of size k has k positives for each hop.
    """
    sizes = [size for size in POSITIVES if size <= max(map(len, question.positive_groups))]
    for draw in range(settings.draws):
        shuffle = cache(partial(shuffle_ranks, question=question, settings=settings, purpose=f"grid {draw}"))
        rows = [*((str(size), question.select_positives(size, shuffle)) for size in sizes), (ALL, question.positives)]
        columns = list_prefixes(shuffle(question.negatives), NEGATIVES)
        for row, positives in rows:
            for column, negatives in columns:
                yield build_trial(
                    arrange_context(positives, negatives, settings), positives=row, negatives=column, draw=draw
                )


GRID = Experiment("grid", 1, {"positives": str, "negatives": str, "draw": int, "ranks": list[int]}, plan_grid)
