"""One positive at varying positions among the negatives, first to last."""

from collections.abc import Iterator

from distractor.data.records import Question
from distractor.experiments.trial import Experiment, PlanSettings, Results, Trial, build_trial

NEGATIVES = 19
POSITIONS = (0, 25, 50, 75, 100)


def plan_position(question: Question, settings: PlanSettings, results: Results) -> Iterator[Trial]:
    """Insert the top positive among the top negatives. `position` is the percentage of them that precede it.

    A multi-hop question's supporting passages move together.
    """
    negatives = question.negatives[:NEGATIVES]
    for position in POSITIONS if negatives else ():
        index = (position * len(negatives) + 50) // 100
        yield build_trial([*negatives[:index], *question.select_positives(1), *negatives[index:]], position=position)


POSITION = Experiment("position", 1, {"position": int, "ranks": list[int]}, plan_position, needs_order=True)
