"""Test whether each finding of the paper is reproduced, with the seeds pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from distractor.experiments.trial import ALL
from distractor.pipelines.audit.analysis.accuracy import average_per_question
from distractor.pipelines.audit.analysis.rows import StoredRows
from distractor.pipelines.audit.analysis.scores import Scores
from distractor.pipelines.paper import published_results
from distractor.reporting.formatting import format_value
from distractor.stats.intervals import PROPORTION_BOUNDS, Array, approximate_p_values, bootstrap_means
from distractor.storage.tables import Tables

_NEAR_ZERO_THRESHOLD = 1.0
_WORST_COUNT = "20"
_MAX_TAU = 0.2


@dataclass(frozen=True)
class PooledRows(StoredRows):
    """Pools audits of the same questions. Tables average within a question first, and thus over the audits."""

    others: Sequence[StoredRows] = ()

    def scan_scores(self) -> pl.LazyFrame:
        frames = [super().scan_scores(), *(rows.scan_scores() for rows in self.others)]
        return pl.concat(scores.with_columns(audit=index) for index, scores in enumerate(frames))

    def scan_evaluations(self, experiment: str) -> pl.LazyFrame:
        return pl.concat(
            [super().scan_evaluations(experiment), *(rows.scan_evaluations(experiment) for rows in self.others)]
        )


def evaluate_claims(rows: StoredRows, tables: Tables) -> pl.DataFrame | None:
    """Return one row per claim. `appears` is yes or no if the whole confidence interval agrees, else unclear."""
    claims = [*_test_accuracy_claims(rows), *_test_score_claims(rows, tables)]
    return pl.DataFrame(claims, schema_overrides={"low": pl.Float64, "high": pl.Float64}) if claims else None


def _test_accuracy_claims(rows: StoredRows) -> Iterator[dict[str, Any]]:
    def compute_cells(experiment: str, *keys: str) -> dict[Any, Array]:
        return average_per_question(rows.scan_evaluations(experiment).drop_nulls(keys), keys, rows.metric)

    def compute_change(grid: Any, positives: str = ALL) -> Any:
        return grid[positives, ALL] - grid[positives, "0"]

    def compute_extra_change(grid: Any) -> Any:
        return compute_change(grid, "1") - compute_change(grid)

    if rows.select_finished("grid").height:
        grid = compute_cells("grid", "positives", "negatives")
        measure = "all negatives added to all positives"
        paper = format_value(compute_change(published_results.GRID), "points")
        yield _test_drop("Accuracy falls with negatives", measure, compute_change(grid), paper)
        measure = "that change with one positive, minus that with all"
        paper = format_value(compute_extra_change(published_results.GRID), "points")
        yield _test_drop("More so with few positives", measure, compute_extra_change(grid), paper)
    if rows.select_finished("scores").height:
        copies = compute_cells("scores", "copies")
        (max_copies,) = max(copies)
        published = published_results.COPIES
        paper = format_value(published[max_copies] - published[0], "points") if max_copies in published else ""
        measure = f"{max_copies} copies of one negative added"
        yield _test_drop("Copies alone do it", measure, copies[max_copies,] - copies[0,], paper)
    if rows.select_finished("worst-first").height:
        accuracies = compute_cells("worst-first", "order", "negatives")
        if ("worst", _WORST_COUNT) in accuracies and not np.isnan(accuracies["worst", _WORST_COUNT]).any():
            yield _test_worst_negatives(accuracies)


def _test_worst_negatives(accuracies: dict[Any, Array]) -> dict[str, Any]:
    """Require an accuracy drop, over half of it from the worst negatives, and less from as many random ones."""
    claim = "A few negatives cause most of the drop"
    partial, total = (accuracies["worst", count] - accuracies["worst", "0"] for count in (_WORST_COUNT, ALL))
    share = f" (the worst give {partial.mean() / total.mean():.0%} of the whole drop)" if total.mean() < 0 else ""
    measure = f"the {_WORST_COUNT} worst against {_WORST_COUNT} random ones{share}"
    changes = accuracies["worst", _WORST_COUNT] - accuracies["random", _WORST_COUNT]
    row = _test_drop(claim, measure, changes, "about 20 give the whole drop")
    verdicts = {row["appears"], *(_test_drop(claim, "", drop, "")["appears"] for drop in (total, partial - total / 2))}
    return row | {"appears": next(verdict for verdict in ("no", "unclear", "yes") if verdict in verdicts)}


def _test_score_claims(rows: StoredRows, tables: Tables) -> Iterator[dict[str, Any]]:
    if "feature_correlations" not in tables:
        return
    scores = Scores.read(rows.scan_scored_negatives())
    near_zero_counts = scores.sum_per_question((np.abs(scores["relative_score"]) < _NEAR_ZERO_THRESHOLD).astype(float))
    share = bootstrap_means(near_zero_counts[:, None], PROPORTION_BOUNDS, scores.negative_counts).row(0, named=True)
    measure = f"share of scores within {_NEAR_ZERO_THRESHOLD:g} of zero"
    yield _test_claim("Most scores lie near zero", measure, share, "percent", "most", (0.5, 1))
    if taus := tables["feature_correlations"].drop_nulls("estimate").to_dicts():
        strongest = max(taus, key=lambda row: abs(row["estimate"]))
        measure = f"the strongest tau-b, of {strongest['feature'].replace('_', ' ')}"
        paper = f"{max(published_results.TAU.values())} in size"
        yield _test_claim("Features predict little", measure, strongest, "number", paper, (-_MAX_TAU, _MAX_TAU))


def _test_drop(claim: str, measure: str, changes: Array, paper: str) -> dict[str, Any]:
    estimate = bootstrap_means(changes[:, None]).row(0, named=True)
    row = _test_claim(claim, measure, estimate, "points", paper, (-np.inf, 0))
    return row if approximate_p_values(changes[:, None])[0] < 0.05 else row | {"appears": "unclear"}


def _test_claim(
    claim: str, measure: str, row: dict[str, Any], unit: str, paper: str, bounds: tuple[float, float]
) -> dict[str, Any]:
    low, high = (-np.inf, np.inf) if row["low"] is None else (row["low"], row["high"])
    appears = (
        "yes" if bounds[0] <= low and high <= bounds[1] else "no" if high < bounds[0] or low > bounds[1] else "unclear"
    )
    numbers = {name: row[name] for name in ("estimate", "low", "high", "questions")}
    return {"claim": claim, "appears": appears, "measure": measure, "unit": unit, **numbers, "paper": paper}
