"""The measures that runs are compared on: one value per question, joined across runs by question text."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import polars as pl

from distractor.experiments.trial import ALL
from distractor.pipelines.audit.analysis.accuracy import select_cost_rows, select_depth_rows
from distractor.pipelines.audit.analysis.rows import StoredRows
from distractor.reporting.formatting import format_count


class MeasureKind(StrEnum):
    """Each value is the template of the measure's label."""

    ACCURACY_AT_DEPTH = "accuracy {}"
    RECALL_AT_DEPTH = "recall {}"
    COST = "cost of all negatives"
    ONE_POSITIVE = "accuracy with one positive and all negatives"
    ANY_POSITION = "accuracy with one positive at any position"
    POSITIVES_ALONE = "accuracy with the positives alone"
    COPIES = "accuracy with {} of a negative"
    HARD_SHARE = "share of negatives that are hard"


@dataclass(frozen=True)
class Measure:
    kind: MeasureKind
    size: str = ""  # the depth, or the number of copies

    def to_row(self) -> dict[str, str]:
        """Return the identifying table columns: the machine-readable `kind` and the display label `measure`."""
        passages = {ALL: "all retrieved passages", "1": "the top passage"}.get(
            self.size, f"the top {self.size} passages"
        )
        details = {
            MeasureKind.ACCURACY_AT_DEPTH: "closed-book" if self.size == "0" else f"with {passages}",
            MeasureKind.RECALL_AT_DEPTH: f"in {passages}",
            MeasureKind.COPIES: format_count(self.size, "copy", "copies"),
        }
        return {"measure": self.kind.value.format(details.get(self.kind)), "kind": self.kind.name}


type Measures = dict[Measure, pl.DataFrame]
"""For each measure: `question_key` and `value`, which is null if one of the question's contexts was excluded."""

COST = Measure(MeasureKind.COST)


def find_copy_counts(rows: StoredRows) -> dict[int, str]:
    """Return a mapping from each copy count in the run to the experiment that contains it."""
    return {
        count: name
        for name in ("copies", "scores")
        if rows.select_finished(name).height
        for count in rows.scan_evaluations(name).select(pl.col("copies").unique()).collect().to_series()
    }


def compute_measures(rows: StoredRows, depths: Sequence[str], cutoff: float | None, copies: int) -> Measures:
    """Return each measure that the run has. HARD_SHARE is omitted if `cutoff` is None."""
    correct = pl.col(rows.metric).cast(pl.Float64)
    sources: dict[Measure, tuple[pl.LazyFrame, pl.Expr]] = {}
    if rows.select_finished("depth").height:
        by_depth = select_depth_rows(rows, depths).collect().lazy()
        questions = rows.select_finished("depth").lazy().select("question_id", "recall_depth")
        for depth in depths:
            sources[Measure(MeasureKind.ACCURACY_AT_DEPTH, depth)] = by_depth.filter(depth=depth), correct
        for depth in (depth for depth in depths if depth != "0"):
            is_recalled = pl.col("recall_depth") <= (float("inf") if depth == ALL else int(depth))
            sources[Measure(MeasureKind.RECALL_AT_DEPTH, depth)] = questions, is_recalled.fill_null(False)
    if (cost_rows := select_cost_rows(rows)) is not None:
        # With weights 2 and -2, the mean over the two contexts equals their difference.
        sources[COST] = cost_rows, pl.when(negatives="0").then(2 * correct).otherwise(-2 * correct)
    if rows.select_finished("grid").height:
        cell = rows.scan_evaluations("grid").filter(positives="1", negatives=ALL)
        sources[Measure(MeasureKind.ONE_POSITIVE)] = cell, correct
    if rows.select_finished("position").height:
        sources[Measure(MeasureKind.ANY_POSITION)] = rows.scan_evaluations("position"), correct
    if rows.select_finished("scores").height:
        sources[Measure(MeasureKind.POSITIVES_ALONE)] = rows.scan_evaluations("scores").filter(copies=0), correct
        if copies:
            trials = rows.scan_evaluations(find_copy_counts(rows)[copies]).filter(copies=copies)
            sources[Measure(MeasureKind.COPIES, str(copies))] = trials, correct
        if cutoff is not None:
            sources[Measure(MeasureKind.HARD_SHARE)] = rows.scan_scores(), pl.col("relative_score") <= cutoff
    return {
        name: add_question_keys(rows, trials)
        .group_by("question_key")
        .agg(value=pl.when(value.null_count() == 0).then(value.mean()))
        .collect()
        for name, (trials, value) in sources.items()
    }


def pair_values(baseline: pl.DataFrame, candidate: pl.DataFrame) -> pl.DataFrame:
    """Return `baseline` and `value` for the common questions. `value` is null if the candidate excluded one."""
    measured = baseline.drop_nulls().rename({"value": "baseline"})
    return measured.join(candidate, on="question_key").sort("question_key")


def add_question_keys(rows: StoredRows, trials: pl.LazyFrame) -> pl.LazyFrame:
    return trials.join(rows.questions.lazy().select("question_id", "question_key"), on="question_id")
