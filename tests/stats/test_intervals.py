"""Check each statistic against its definition or an analytically derived case."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from distractor.pipelines.audit.analysis import features
from distractor.stats import intervals
from distractor.stats.intervals import DIFFERENCE_BOUNDS, PROPORTION_BOUNDS


def get_first_row(table):
    return table.row(0, named=True)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_proportion_interval_matches_binomial_quantiles():
    result = get_first_row(intervals.bootstrap_means(np.repeat([1.0, 0.0], [30, 70])[:, None], PROPORTION_BOUNDS))
    assert (result["estimate"], result["questions"]) == (0.3, 100)
    assert [result["low"], result["high"]] == pytest.approx(stats.binom.ppf([0.025, 0.975], 100, 0.3) / 100, abs=0.011)


def test_duplicating_items_within_questions_does_not_narrow_the_interval(rng):
    values = rng.normal(size=(40, 1))
    single, replicated = (
        intervals.bootstrap_means(values),
        intervals.bootstrap_means(values * 50, sizes=np.full(40, 50.0)),
    )
    assert replicated.row(0) == pytest.approx(single.row(0))


def test_pooled_mean_is_weighted_by_item_count():
    result = get_first_row(intervals.bootstrap_means(np.array([[1.0], [0.0]]), sizes=np.array([1.0, 9.0])))
    assert result["estimate"] == 0.1


def test_constant_values_use_the_exact_binomial_bound():
    exact = stats.binomtest(0, 20).proportion_ci().high
    assert intervals.bootstrap_means(np.zeros((20, 1)), PROPORTION_BOUNDS).row(0)[:3] == pytest.approx((0, 0, exact))
    assert intervals.bootstrap_means(np.ones((20, 1)), PROPORTION_BOUNDS).row(0)[:3] == pytest.approx((1, 1 - exact, 1))
    assert intervals.bootstrap_means(np.zeros((20, 1)), DIFFERENCE_BOUNDS).row(0)[:3] == pytest.approx(
        (0, -exact, exact)
    )


@pytest.mark.parametrize(("n", "estimate"), [(0, None), (9, 1.0)])
def test_too_few_questions_return_null_bounds(n, estimate):
    assert intervals.bootstrap_means(np.ones((n, 1)), PROPORTION_BOUNDS).row(0) == (estimate, None, None, n)


@pytest.mark.parametrize("level", [0.001, 0.25, 0.5, 1])
@pytest.mark.parametrize("max_size", [1, 8, 200])
def test_quantiles_match_a_naive_bootstrap_over_questions(rng, level, max_size):
    by_question = [rng.normal(shift, size=rng.integers(max_size) + 1) for shift in rng.normal(size=15)]
    question_ids = np.repeat(np.arange(15), [len(values) for values in by_question])

    def compute_quantile(weights):
        pooled = np.concatenate([np.tile(values, int(w)) for values, w in zip(by_question, weights, strict=True)])
        return np.quantile(pooled, level, method="inverted_cdf")

    resampled = [
        compute_quantile(w)
        for batch in intervals.generate_bootstrap_weights(15, intervals.QUANTILE_RESAMPLES)
        for w in batch
    ]
    result = intervals.bootstrap_quantiles(np.concatenate(by_question), question_ids, [level])
    assert result.row(0) == pytest.approx((compute_quantile(np.ones(15)), *np.quantile(resampled, [0.025, 0.975]), 15))


def test_jackknife_of_a_mean_matches_the_t_interval(rng):
    values = rng.normal(scale=0.3, size=15)
    result = get_first_row(
        intervals.jackknife_correlation(lambda mask: np.repeat(values, 3)[mask].mean(), np.repeat(np.arange(15), 3))
    )
    assert (result["low"], result["high"]) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_tau_b_equals_its_definition_with_ties(rng):
    x, y = rng.integers(4, size=(2, 30)).astype(float)
    signs = np.array([(np.sign(x[i] - x[j]), np.sign(y[i] - y[j])) for i, j in combinations(range(30), 2)])
    assert features.compute_tau(x, y) == pytest.approx(signs.prod(1).sum() / np.sqrt(np.abs(signs).sum(0).prod()))
    assert np.isnan(features.compute_tau(x, np.ones(30)))


@pytest.mark.parametrize("size", [2, 3, 90, 400, 401])
def test_tau_equals_scipy_exactly(rng, size):
    for _ in range(20):
        x, y = rng.choice([-np.inf, 0, 1, 2.5], size), rng.normal(size=size).round(1)
        np.testing.assert_equal(features.compute_tau(x, y), stats.kendalltau(x, y).statistic)
    assert np.isnan(features.compute_tau(np.r_[np.nan, y[1:]], y))


def test_pooled_and_within_question_tau_can_disagree():
    # Two questions: x and y are negatively correlated within each, and positively correlated between them.
    x, y = np.array([0.0, 1, 10, 11]), np.array([1.0, 0, 11, 10])
    result = get_first_row(features.compute_agreement(x, y, np.array([0, 0, 1, 1])))
    assert (result["estimate"], result["within"]) == pytest.approx(((4 - 2) / 6, -1))


def test_tau_interval_has_nominal_coverage_for_clustered_data(rng):
    true_tau, covered_count = 2 / np.pi * np.arcsin(0.5), 0
    for _ in range(60):
        pairs = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], (40, 6))
        x, y = (pairs[:, 1:] + 2 * pairs[:, :1]).reshape(-1, 2).T
        result = get_first_row(
            intervals.jackknife_correlation(
                lambda mask, x=x, y=y: features.compute_tau(x[mask], y[mask]), np.repeat(np.arange(40), 5)
            )
        )
        covered_count += result["low"] <= true_tau <= result["high"]
    assert 52 <= covered_count < 60


def test_binned_quantiles_use_equal_size_bins():
    x = np.arange(200.0)
    table = features.compute_binned_quantiles(x, -x, np.arange(200) // 2, [0.05, 0.5])
    assert table["negatives"].unique().to_list() == [20]
    assert table.select("start", "end", "value", "estimate").rows()[:2] == [(0, 19, 9.5, -19), (0, 19, 9.5, -10)]


def test_approximate_p_values_match_mcnemar_with_continuity_correction():
    differences = np.column_stack([np.repeat([1.0, -1, 0], [15, 5, 30]), np.zeros(50)])
    assert intervals.approximate_p_values(differences) == pytest.approx([stats.chi2.sf((10 - 1) ** 2 / 20, 1), 1])


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ([1] * 8 + [-1] * 2 + [0] * 50, 2 * (1 + 10 + 45) / 2**10),  # exact McNemar
        ([0.1, 0.2, 0.3, 0.4, 0], 2 / 2**4),  # only all-plus and all-minus are as extreme
        ([0] * 12, 1),
    ],
)
def test_paired_p_value_matches_exact_enumeration(differences, expected):
    assert intervals.compute_paired_p_value(np.array(differences, dtype=float)) == pytest.approx(expected)
