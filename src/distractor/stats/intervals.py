"""95% intervals that resample questions. Passages and draws of one question are not independent; questions are."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse, stats

Array = NDArray[np.float64]
Indices = NDArray[np.integer]

MIN_QUESTIONS = 10  # with fewer, an estimate has no interval and is not reported as a finding
SIGNIFICANCE_LEVEL = 0.05
RESAMPLES = 2000
QUANTILE_RESAMPLES = 400
JACKKNIFE_GROUPS = 20

PROPORTION_BOUNDS, DIFFERENCE_BOUNDS = (0.0, 1.0), (-1.0, 1.0)


def generate_bootstrap_weights(n_questions: int, resamples: int = RESAMPLES) -> Iterator[Array]:
    """Yield batches [resample, question] of draw counts. The seed is fixed, so reports are reproducible."""
    return (batch.astype(float) for batch in _draw_counts(n_questions, resamples))


@lru_cache(2)  # most estimates of a report cover the same number of questions
def _draw_counts(n_questions: int, resamples: int) -> list[NDArray[np.uint8]]:
    rng = np.random.default_rng(0)
    draws = (rng.integers(n_questions, size=(100, n_questions)) for _ in range(resamples // 100))
    return [np.array([np.bincount(row, minlength=n_questions) for row in batch], np.uint8) for batch in draws]


def bootstrap_means(
    values: Array, bounds: tuple[float, float] | None = None, sizes: Array | None = None
) -> pl.DataFrame:
    """Return the mean of each column of `values` [question, column], as rows of estimate, low, high and questions.

    With `sizes` [question], `values` holds sums over a question's items, and the mean is over all items.
    """
    n = len(values)
    sizes = np.ones(n) if sizes is None else sizes
    estimate = values.sum(axis=0) / sizes.sum() if n else np.full(values.shape[1], np.nan)
    if n < MIN_QUESTIONS:
        return _build_estimates(estimate, None, n)
    resampled = np.concatenate(
        [weights @ values / (weights @ sizes)[:, None] for weights in generate_bootstrap_weights(n)]
    )
    low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
    if bounds:
        # If all questions have the same value, the bootstrap interval has zero width. The exact binomial bound gives
        # the largest proportion of differing questions that could have gone unobserved.
        max_unobserved, is_constant = 1 - 0.025 ** (1 / n), np.ptp(values / sizes[:, None], axis=0) == 0
        low = np.where(is_constant, estimate + (bounds[0] - estimate) * max_unobserved, low)
        high = np.where(is_constant, estimate + (bounds[1] - estimate) * max_unobserved, high)
    return _build_estimates(estimate, (low, high), n)


def bootstrap_quantiles(values: Array, question_ids: Indices, levels: list[float]) -> pl.DataFrame:
    """Return inverse-CDF quantiles of the pooled `values`. `question_ids` gives the question of each value."""
    order = np.argsort(values)
    questions, question_ids = np.unique(question_ids[order], return_inverse=True)
    # The sorted values form blocks. One product gives every block's weight, and only one block is then searched.
    n, block_size = len(questions), math.isqrt(len(values))
    block_counts = sparse.csr_array((np.ones(len(values)), (np.arange(len(values)) // block_size, question_ids)))
    block_questions = np.resize(question_ids, (block_counts.shape[0], block_size))  # a search ends before the padding

    def compute_quantiles(weights: Array) -> Array:
        """Return [resample, level] for `weights` [resample, question]."""
        ends, rows = (block_counts @ weights.T).cumsum(axis=0).T, np.arange(len(weights))[:, None]
        targets = (ends[:, -1:] * levels)[..., None]
        blocks = (ends[:, None] < targets).sum(axis=-1)
        starts = np.where(blocks > 0, ends[rows, blocks - 1], 0)
        cumulative = starts[..., None] + weights[rows[..., None], block_questions[blocks]].cumsum(axis=-1)
        return np.asarray(values[order[blocks * block_size + (cumulative < targets).sum(axis=-1)]])

    (estimate,) = compute_quantiles(np.ones((1, n)))
    if n < MIN_QUESTIONS:
        return _build_estimates(estimate, None, n)
    resampled = np.concatenate(list(map(compute_quantiles, generate_bootstrap_weights(n, QUANTILE_RESAMPLES))))
    low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
    return _build_estimates(estimate, (low, high), n)


def jackknife_correlation(statistic: Callable[[NDArray[np.bool_]], float], question_ids: Indices) -> pl.DataFrame:
    """Return `statistic`, a correlation over the items that a mask selects, with a delete-a-group jackknife interval.

    Groups consist of questions. Bootstrapping a rank correlation over millions of pairs is too expensive; this needs
    JACKKNIFE_GROUPS evaluations.
    """
    questions, question_ids = np.unique(question_ids, return_inverse=True)
    n, estimate = len(questions), np.array([statistic(np.ones(len(question_ids), dtype=bool))])
    if n < MIN_QUESTIONS or np.isnan(estimate[0]):
        return _build_estimates(estimate, None, n)
    group_count = min(n, JACKKNIFE_GROUPS)
    group_ids = np.random.default_rng(0).permutation(n)[question_ids] % group_count
    with ThreadPoolExecutor(2) as pool:  # sorting releases the GIL
        replicates = list(pool.map(lambda group: statistic(group_ids != group), range(group_count)))
    std_error = np.sqrt((group_count - 1) * np.var(replicates))
    margin = stats.t.ppf(0.975, group_count - 1) * std_error
    return _build_estimates(estimate, (np.maximum(estimate - margin, -1), np.minimum(estimate + margin, 1)), n)


def compute_paired_p_value(differences: Array) -> float:
    """Return the two-sided p-value for a zero mean: exact McNemar for binary outcomes, else a sign-flip test."""
    nonzero = differences[np.abs(differences) > 1e-12]
    if len(nonzero) == 0:
        return 1.0
    if np.ptp(np.abs(nonzero)) == 0:
        return float(stats.binomtest(int((nonzero > 0).sum()), len(nonzero)).pvalue)
    test = stats.permutation_test((nonzero,), np.mean, permutation_type="samples", batch=200, rng=0)
    return float(test.pvalue)


def approximate_p_values(differences: Array) -> Array:
    """Return the continuity-corrected normal approximation of the paired test per column of [question, column].

    A bootstrap interval excludes zero once four questions change in the same direction; this test does not.
    """
    magnitudes = np.abs(differences)
    correction = np.where(magnitudes > 1e-12, magnitudes, np.inf).min(axis=0)
    corrected_sum = np.maximum(np.abs(differences.sum(axis=0)) - correction, 0)
    return np.asarray(2 * stats.norm.sf(corrected_sum / np.maximum(np.linalg.norm(differences, axis=0), 1e-12)))


def correct_p_values(p_values: pl.Series) -> pl.Series:
    """Apply the Benjamini-Hochberg correction to the non-null p-values."""
    corrected, is_tested = p_values.to_numpy().copy(), p_values.is_not_null().to_numpy()
    corrected[is_tested] = stats.false_discovery_control(corrected[is_tested])
    return pl.Series(corrected).fill_nan(None)


def prefix_estimate_columns(estimates: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return the estimate and its bounds as `name`, `name_low` and `name_high`, for joining with other estimates."""
    return estimates.select(pl.col("estimate").alias(name), pl.col("low", "high").name.prefix(f"{name}_"))


def _build_estimates(estimate: Array, interval: tuple[Array, Array] | None, n: int) -> pl.DataFrame:
    low, high = interval or (np.full_like(estimate, np.nan),) * 2
    return pl.DataFrame({"estimate": estimate, "low": low, "high": high}).fill_nan(None).with_columns(questions=n)
