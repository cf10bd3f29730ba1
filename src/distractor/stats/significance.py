"""Significance tests on counts of correct answers, for systems that answered the same items."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import stats

from distractor.stats.intervals import Array


def compute_binomial_interval(correct_count: int, item_count: int) -> tuple[float, float]:
    """Return the 95% Clopper-Pearson interval."""
    low, high = stats.binomtest(correct_count, item_count).proportion_ci(method="exact")
    return float(low), float(high)


def compute_chi_square(counts: Sequence[int], item_count: int) -> tuple[float, float]:
    """Return Pearson's chi-square and p-value, treating systems as independent, with Yates' correction for two."""
    if sum(counts) in (0, item_count * len(counts)):
        return 0.0, 1.0
    result = stats.chi2_contingency([counts, item_count - np.asarray(counts)])
    return float(result.statistic), float(result.pvalue)


def compute_adjusted_residuals(counts: Sequence[int], item_count: int) -> pl.DataFrame:
    """Return each system's adjusted residual from the pooled rate, with raw and corrected p-values."""
    rate = np.mean(counts) / item_count
    standard_error = np.sqrt(item_count * rate * (1 - rate) * (1 - 1 / len(counts)))
    residuals = (np.asarray(counts) - item_count * rate) / (standard_error or 1)
    p_values = 2 * stats.norm.sf(np.abs(residuals))
    return pl.DataFrame(
        {"residual": residuals, "residual_p": p_values, "residual_p_corrected": apply_benjamini_hochberg(p_values)}
    )


def compute_cochran_q(outcomes: Array) -> tuple[float, float]:
    """Return Cochran's Q, the paired counterpart of the chi-square, and its p-value for binary [item, system]."""
    system_count, by_system, by_item = outcomes.shape[1], outcomes.sum(axis=0), outcomes.sum(axis=1)
    if not (disagreement := (by_item * (system_count - by_item)).sum()):
        return 0.0, 1.0
    statistic = system_count * (system_count - 1) * ((by_system - by_system.mean()) ** 2).sum() / disagreement
    return float(statistic), float(stats.chi2.sf(statistic, system_count - 1))


def apply_benjamini_hochberg(p_values: Sequence[float] | Array) -> Array:
    """Return the p-values adjusted for the false discovery rate."""
    return np.asarray(stats.false_discovery_control(p_values))
