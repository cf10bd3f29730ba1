"""Correlates of a low score: the paper's Table 2 and Figures 5 and 6, and agreement with leave-one-out."""

import math

import numpy as np
import polars as pl
from scipy import stats

from distractor.pipelines.audit.analysis.scores import Scores
from distractor.stats import intervals
from distractor.stats.intervals import (
    DIFFERENCE_BOUNDS,
    PROPORTION_BOUNDS,
    Array,
    Indices,
    bootstrap_means,
    prefix_estimate_columns,
)

FEATURES = ("longest_ngram", "shared_words", "cosine", "rank")
_QUANTILES = [0.05, 0.2, 0.5, 0.95]
_MAX_BINS = 10
_MAX_PAIRWISE_ITEMS = 400  # up to here, comparing all pairs is faster than the overhead of a SciPy call
_MIN_BIN_SIZE = 20  # a 5% quantile of fewer values is only their minimum


def compute_tau(x: Array, y: Array) -> float:
    """Return Kendall's tau-b, or NaN if `x` or `y` is constant."""
    if len(x) < 2 or not (x.min() < x.max() and y.min() < y.max()):
        return np.nan
    if len(x) > _MAX_PAIRWISE_ITEMS:
        return float(stats.kendalltau(x, y, method="asymptotic").statistic)
    x_greater, y_greater = x[:, None] > x, y[:, None] > y
    surplus = np.count_nonzero(x_greater & y_greater) - np.count_nonzero(x_greater & y_greater.T)
    tau = surplus / math.sqrt(np.count_nonzero(x_greater)) / math.sqrt(np.count_nonzero(y_greater))
    return max(-1.0, min(float(tau), 1.0))


def compute_agreement(x: Array, y: Array, question_indices: Indices) -> pl.DataFrame:
    """Return tau pooled over all pairs, and the mean tau within a question. Items must be ordered by question."""
    pooled = intervals.jackknife_correlation(lambda mask: compute_tau(x[mask], y[mask]), question_indices)
    starts = np.flatnonzero(np.diff(question_indices)) + 1
    taus = np.array([compute_tau(a, b) for a, b in zip(np.split(x, starts), np.split(y, starts), strict=True)])
    within = bootstrap_means(taus[~np.isnan(taus), None], DIFFERENCE_BOUNDS)
    return pooled.hstack(prefix_estimate_columns(within, "within")).with_columns(
        within_questions=within["questions"], negatives=len(x)
    )


def compute_binned_quantiles(x: Array, y: Array, question_indices: Indices, levels: list[float]) -> pl.DataFrame | None:
    """Return quantiles of `y` in bins of `x` with about equal counts. `value` is the bin's median `x`."""
    bin_count = max(1, min(_MAX_BINS, len(x) // _MIN_BIN_SIZE))
    edges = np.unique(np.quantile(x, np.arange(1, bin_count) / bin_count, method="inverted_cdf"))
    bins = np.searchsorted(edges, x)
    tables = [
        pl.DataFrame({"quantile": levels})
        .select(start=x[mask].min(), end=x[mask].max(), value=np.median(x[mask]), quantile="quantile")
        .hstack(intervals.bootstrap_quantiles(y[mask], question_indices[mask], levels))
        .with_columns(negatives=int(mask.sum()))
        for mask in (bins == index for index in np.unique(bins))
        if mask.sum() >= _MIN_BIN_SIZE
    ]
    return pl.concat(tables) if tables else None


def compute_feature_correlations(scores: Scores) -> pl.DataFrame:
    """Return Table 2, signed: below zero, a higher feature value correlates with a lower score."""
    return pl.concat(
        _label_rows(feature, compute_agreement(subset[feature], subset["relative_score"], subset.question_indices))
        for feature in FEATURES
        if (subset := scores.drop_nulls(feature)).frame.height
    )


def compute_feature_quantiles(scores: Scores) -> pl.DataFrame | None:
    """Return the data of Figures 5 and 6."""
    tables = []
    for feature in FEATURES:
        if (subset := scores.drop_nulls(feature)).frame.height:
            x, y = subset[feature], subset["relative_score"]
            if (table := compute_binned_quantiles(x, y, subset.question_indices, _QUANTILES)) is not None:
                tables.append(_label_rows(feature, table))
    return pl.concat(tables) if tables else None


def compute_leave_one_out_agreement(scores: Scores) -> pl.DataFrame | None:
    """Return the correlation between a low score and the gain from removing the negative. Above zero is agreement."""
    tables = []
    for column in ("relative_score", "one_copy_score"):
        subset = scores.drop_nulls(column, "leave_one_out")
        if subset.frame.height:
            table = compute_agreement(subset[column], -subset["leave_one_out"], subset.question_indices)
            is_same_worst = subset.frame.group_by("question_index", maintain_order=True).agg(
                same=pl.col(column).arg_min() == pl.col("leave_one_out").arg_max()
            )["same"]
            same_worst = bootstrap_means(
                is_same_worst.to_numpy()[subset.negative_counts > 1, None].astype(float), PROPORTION_BOUNDS
            )
            table = table.select(pl.lit(column).alias("score"), pl.all())
            tables.append(table.hstack(prefix_estimate_columns(same_worst, "same_worst")))
    return pl.concat(tables) if tables else None


def _label_rows(feature: str, table: pl.DataFrame) -> pl.DataFrame:
    return table.select(pl.lit(feature).alias("feature"), pl.all())
