"""A scripted reader with known hard negatives must produce the analytically derived tables."""

import polars as pl
import pytest

from distractor.api import open_run
from distractor.pipelines.audit.analysis.cohort import Cohort, select_cohort
from distractor.pipelines.audit.analysis.marks import Mark
from distractor.settings import ReportSettings
from support.scripted import build_scripted_record, run_scripted_audit

# 8 negatives at ranks 3 to 10, with harm increasing by rank. In 30 of 40 questions the last is hard.
MILD_HARMS = [0.05, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65]
RECORDS = [build_scripted_record(number, [*MILD_HARMS, 6 if number % 4 else 0.75]) for number in range(40)]


def compute_audit_tables(out, records, **settings):
    return open_run(run_scripted_audit(out, records, **settings).location).tables()


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    experiments = "scores,copies,grid,worst-first,depth,leave-one-out"
    return compute_audit_tables(tmp_path_factory.mktemp("tables") / "run", RECORDS, experiments=experiments, draws=20)


def get_column(table, name="estimate", **cell):
    return table.filter(**cell)[name].to_list() if cell else table[name].to_list()


def test_grid_accuracy_matches_the_probability_of_drawing_the_hard_negative(tables):
    for positives in ("1", "2", "all"):
        assert get_column(tables["grid"], "negatives", positives=positives) == ["0", "1", "2", "4", "8", "all"]
        expected = [1 - 0.75 * n / 8 for n in (0, 1, 2, 4, 8, 8)]
        assert get_column(tables["grid"], positives=positives) == pytest.approx(expected, abs=0.04)
    assert get_column(tables["grid"], "change", positives="all", negatives="all") == [-0.75]


def test_copies_average_over_negatives_and_share_the_grid_baseline(tables):
    assert get_column(tables["copies"]) == [1] + [1 - 0.75 / 8] * 7
    corner = tables["grid"].filter(positives="all", negatives="0")
    assert tables["copies"].filter(copies=0).drop("copies").equals(corner.drop("positives", "negatives"))


def test_the_worst_negative_accounts_for_the_entire_accuracy_drop(tables):
    assert get_column(tables["worst_first"], order="worst") == [1] + [0.25] * 9
    random = get_column(tables["worst_first"], order="random")
    assert random == pytest.approx([1 - 0.75 * n / 8 for n in (*range(9), 8)], abs=0.15)
    change = get_column(tables["worst_first"], "change", order="worst", negatives="1")
    assert change == pytest.approx([0.25 - random[1]])
    by_threshold = tables["worst_first_by_threshold"].filter(order="worst")
    assert get_column(by_threshold) == [1, 1] + [0.25] * 6
    assert get_column(by_threshold, "added") == [0, 0, 0.75, 0.75, 0.75, 3, 7, 8]


def test_depth_includes_closed_book_and_the_drop_at_the_last_passage(tables):
    assert tables["depth"].select("depth", "passages", "estimate", "recall").rows() == [
        ("0", 0, 0, 0),
        *((str(k), k, 1, 1) for k in (1, 2, 3, 5, 7)),
        ("all", 10, 0.25, 1),
    ]


def test_summary_histogram_and_prevalence_match_the_score_distribution(tables):
    summary = dict(tables["score_summary"].select("measure", "estimate").rows())
    assert summary == pytest.approx(
        {
            "questions_with_hard": 0.75,
            "hard_share": 0.75 / 8,
            "median": -0.45,
            "one_copy_hard_share": 0,
            "one_copy_median": -0.45 / 7,
        }
    )
    histogram = tables["score_histogram"]
    assert (histogram["negatives"].sum(), histogram["estimate"].sum()) == (320, pytest.approx(1))
    assert histogram.filter(pl.col("end") < -5)["negatives"].sum() == 30
    for threshold, share in tables["prevalence"].select("threshold", "estimate").rows():
        assert share == (1 if threshold >= -0.75 else 0.75)


def test_rank_correlation_matches_the_analytic_tau(tables):
    # Of 320 * 319 / 2 pairs, 8 * 780 tie in rank, and 7 * 780 + 435 + 45 tie in score. All the others are discordant.
    untied_rank, untied_score = 51040 - 6240, 51040 - 5940
    rank = tables["feature_correlations"].filter(feature="rank").row(0, named=True)
    assert (rank["estimate"], rank["within"]) == pytest.approx((-((untied_rank / untied_score) ** 0.5), -1))
    assert "cosine" not in tables["feature_correlations"]["feature"]


def test_leave_one_out_agrees_when_harms_are_additive(tables):
    assert tables["leave_one_out"].select("within", "same_worst").rows() == [pytest.approx((1, 1))] * 2


def test_scripted_hard_negatives_are_listed_first(tables):
    hardest = tables["hardest_negatives"]
    assert hardest.head(30).select("rank", "score", "mark", "answer").unique().rows() == [
        (10, -6, Mark.DISTRACTION, "wrong")
    ]
    assert hardest["mark"][30] == Mark.UNCHANGED


def test_no_table_contains_nan(tables):
    assert not any(table.select(pl.selectors.float().is_nan()).to_numpy().any() for table in tables.values())


def test_a_saturated_reader_is_ranked_within_each_question_by_one_copy_score(tmp_path):
    records = [build_scripted_record(0, [70, 63, 0]), build_scripted_record(1, [7, 14, 0])]
    tables = compute_audit_tables(tmp_path / "run", records)
    assert tables["basis"]["saturated"].item()
    assert tables["hardest_negatives"].select("copies", "score").rows() == [(1, -10), (1, -2), (1, -9), (1, -1)]
    assert tables["hardest_negatives"].select("answer_copies", "answer").unique().rows() == [(1, "wrong")]


def test_copies_weight_questions_equally_regardless_of_negative_count(tmp_path):
    tables = compute_audit_tables(
        tmp_path / "run", [build_scripted_record(0, [5]), build_scripted_record(1, [0] * 9)], min_negatives=1
    )
    assert get_column(tables["copies"], copies=64) == [0.5]


def test_tables_that_share_a_cohort_cover_the_same_questions(tmp_path):
    records = [build_scripted_record(99, []), *RECORDS[:20]]
    run_scripted_audit(tmp_path / "run", records, limit=13)
    tables = compute_audit_tables(tmp_path / "run", records, experiments="copies", min_negatives=0)
    counts = {count for name in ("grid", "copies", "worst_first") for count in tables[name]["questions"]}
    assert counts == set(get_column(tables["funnel"], "questions", stage="cohort")) == {12}


def test_the_funnel_accounts_for_every_question_and_depth_keeps_those_without_a_positive(tmp_path):
    records = [
        build_scripted_record(0, [0] * 4, positives=0),
        build_scripted_record(1, [0]),
        build_scripted_record(2, []) | {"answers": []},
        *RECORDS[3:8],
    ]
    tables = compute_audit_tables(tmp_path / "run", records, limit=4, experiments="grid,depth")
    assert get_column(tables["funnel"], "questions") == [8, 1, 1, 6, 2, 4, 1, 3, 4, 5]
    assert set(get_column(tables["grid"], "questions")) == {3}
    assert set(get_column(tables["depth"], "questions")) == {5}
    assert get_column(tables["depth"], depth="7") == [0.8]  # questions with fewer passages use all of them


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ([(10, 90)] * 3, {}, (8, 64)),
        ([(1, 19)] * 3, {}, (1, 16)),
        ([(8, 12), (8, 12), (1, 19), (1, 19)], {}, (8, 8)),
        ([(8, 12), (1, 19), (1, 19), (0, 20), (0, 20)], {}, (1, 16)),
        ([(8, 12), (8, 12), (1, 19), (1, 19)], {"min_negatives": 16}, (1, 16)),
        ([(1, 19)], {"min_positives": 8, "min_negatives": 64}, (8, 64)),
    ],
)
def test_the_cohort_is_the_largest_grid_that_half_of_the_usable_questions_fill(sizes, settings, expected):
    questions = pl.DataFrame(sizes, ["n_positives", "n_negatives"], orient="row")
    assert select_cohort(questions, ReportSettings(**settings)) == Cohort(*expected)
