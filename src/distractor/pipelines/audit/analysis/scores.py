"""The distribution of relative scores: the paper's Figures 1 and 3."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from distractor.stats.intervals import PROPORTION_BOUNDS, Array, Indices, bootstrap_means, bootstrap_quantiles

_HISTOGRAM_BINS = 40


@dataclass(frozen=True)
class Scores:
    """The numeric columns of scores.parquet, ordered by question and rank."""

    frame: pl.DataFrame

    @classmethod
    def read(cls, rows: pl.LazyFrame) -> Scores:
        numeric = rows.select("question_id", pl.selectors.numeric()).sort("question_id", "rank")
        return cls(numeric.with_columns(question_index=pl.col("question_id").rle_id()).collect())

    def drop_nulls(self, *columns: str) -> Scores:
        """Return the negatives that have no null in `columns`."""
        return Scores(self.frame.drop_nulls(columns).with_columns(pl.col("question_index").rle_id()))

    def __getitem__(self, column: str) -> Array:
        return self.frame[column].cast(pl.Float64).to_numpy()

    @cached_property
    def question_indices(self) -> Indices:
        return self.frame["question_index"].to_numpy().astype(np.intp)

    def sum_per_question(self, values: Array) -> Array:
        """Return, for each question, the sum of its negatives' `values`."""
        return np.bincount(self.question_indices, weights=values).astype(float)

    @cached_property
    def negative_counts(self) -> Array:
        return np.bincount(self.question_indices).astype(float)

    def flag_questions_at_thresholds(self, thresholds: Array) -> Array:
        """Return [question, threshold]: 1 if a negative scores at or below it, averaged over audits if pooled."""
        keys = ["question_index", *{"audit"} & set(self.frame.columns)]
        min_scores = self.frame.group_by(keys).agg(pl.col("relative_score").min())
        indices, counts = (
            min_scores["question_index"].to_numpy(),
            np.zeros((len(self.negative_counts), len(thresholds))),
        )
        np.add.at(counts, indices, min_scores["relative_score"].to_numpy()[:, None] <= thresholds)
        return counts / np.bincount(indices)[:, None]


def compute_histogram(scores: Scores) -> pl.DataFrame:
    """Return Figure 1: the share of negatives with a score in [start, end)."""
    values = scores["relative_score"]
    # A round width with zero on an edge, so that no bin mixes scores of both signs.
    min_width = max(np.ptp(values), 0.01) / _HISTOGRAM_BINS
    width = min(w for step in (1, 2, 5, 10) if (w := step * 10 ** np.floor(np.log10(min_width))) >= min_width)
    bins = np.floor(values / width).astype(int)
    starts = np.arange(bins.min(), bins.max() + 1)
    counts = np.zeros((len(scores.negative_counts), len(starts)))
    np.add.at(counts, (scores.question_indices, bins - bins.min()), 1)
    edges = pl.DataFrame({"start": starts * width, "end": (starts + 1) * width, "negatives": counts.sum(0).astype(int)})
    return edges.hstack(bootstrap_means(counts, PROPORTION_BOUNDS, scores.negative_counts))


def compute_prevalence(scores: Scores, cutoff: float) -> pl.DataFrame:
    """Return Figure 3: the share of questions with a negative at or below each score."""
    thresholds = np.union1d(np.linspace(min(scores["relative_score"].min(), cutoff), 0, 41), [cutoff])
    return pl.DataFrame({"threshold": thresholds}).hstack(
        bootstrap_means(scores.flag_questions_at_thresholds(thresholds), PROPORTION_BOUNDS)
    )


def summarize_scores(scores: Scores, cutoff: float) -> pl.DataFrame:
    """Return the summary measures, one per row."""
    measures = {
        "questions_with_hard": bootstrap_means(
            scores.flag_questions_at_thresholds(np.array([cutoff])), PROPORTION_BOUNDS
        )
    }
    for prefix, column in (("", "relative_score"), ("one_copy_", "one_copy_score")):
        subset = scores.drop_nulls(column)
        if subset.frame.height:
            hard_counts = subset.sum_per_question((subset[column] <= cutoff).astype(float))
            measures[f"{prefix}hard_share"] = bootstrap_means(
                hard_counts[:, None], PROPORTION_BOUNDS, subset.negative_counts
            )
            measures[f"{prefix}median"] = bootstrap_quantiles(subset[column], subset.question_indices, [0.5])
    return pl.concat(row.select(pl.lit(name).alias("measure"), pl.all()) for name, row in measures.items())


def is_saturated(scores: Scores, cutoff: float) -> bool:
    """Return True if over half of the negatives are hard, so that `cutoff` no longer discriminates."""
    return bool((scores["relative_score"] <= cutoff).sum() > scores.frame.height / 2)
