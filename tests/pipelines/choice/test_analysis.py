"""The paper's published statistics, and the tables of a study with synthetic predictions."""

import numpy as np
import polars as pl
import pytest

from distractor.data.items import Item
from distractor.pipelines.choice.analysis import compute_study_tables
from distractor.pipelines.choice.page import write_choice_report
from distractor.stats import significance
from distractor.storage.locations import open_store
from distractor.storage.tables import write_tables


@pytest.mark.parametrize(
    ("counts", "items", "statistic", "p"),
    [
        ([55, 58, 66, 72], 114, 6.3364, 0.0963),
        ([66, 38], 114, 12.8886, 3.306e-4),
        ([66, 45], 114, 7.0224, 8.050e-3),
        ([16, 17, 18, 19], 89, 0.3556, 0.9492),
        ([36, 30, 24, 19], 186, 6.9977, 0.0720),
        ([0, 0], 5, 0, 1),
    ],
)
def test_chi_square(counts, items, statistic, p):
    assert significance.compute_chi_square(counts, items) == pytest.approx((statistic, p), rel=1e-3)


@pytest.mark.parametrize(
    ("counts", "items", "index", "residual", "corrected"),
    [
        ([55, 58, 66, 72], 114, 3, 2.0110, 0.1773),
        ([36, 30, 24, 19], 186, 0, 2.0950, 0.0965),
        ([36, 30, 24, 19], 186, 3, -1.9753, 0.0965),
    ],
)
def test_adjusted_residuals(counts, items, index, residual, corrected):
    row = significance.compute_adjusted_residuals(counts, items).row(index, named=True)
    assert (row["residual"], row["residual_p_corrected"]) == pytest.approx((residual, corrected), rel=1e-3)


def test_residual_of_largest_model_is_significant_before_correction():
    assert significance.compute_adjusted_residuals([55, 58, 66, 72], 114)["residual_p"][3] == pytest.approx(
        0.0443, rel=2e-3
    )


def test_binomial_interval_is_exact_and_cochran_q_of_two_systems_equals_mcnemar():
    assert significance.compute_binomial_interval(0, 10) == pytest.approx((0, 1 - 0.025**0.1))
    outcomes = np.array([[1, 0]] * 9 + [[0, 1]] * 3 + [[1, 1]] * 5, float)
    assert significance.compute_cochran_q(outcomes)[0] == pytest.approx((9 - 3) ** 2 / 12)


ITEMS = [Item(str(n), "<script>", "q", ("right", "trap", "other"), 0, ((), ("E4",), ())) for n in range(114)]


def compute_tables(*systems):
    """Each system is (model, method, format, *grid). `grid` has the (dev, test) correct counts by setting and epoch."""
    settings, predictions = [], []
    for model, method, format, *grid in systems:
        for epochs in grid:
            key = str(len(settings))
            names = {"system": f"{model} {method} {format}", "model": model, "method": method, "format": format}
            settings.append(
                names | {"setting": key, "learning_rate": 1.0, "dropout": 0.1, "batch_size": 8, "epochs": len(epochs)}
            )
            predictions += [
                {"setting": key, "epoch": epoch, "split": split, "correct": n < correct, "choice": int(n >= correct)}
                for epoch, counts in enumerate(epochs, 1)
                for split, correct in zip(("dev", "test"), counts, strict=True)
                for n in range(114)
            ]
    return compute_study_tables(pl.DataFrame(settings), pl.DataFrame(predictions), ITEMS, "test")


def test_selection_uses_only_dev_accuracy():
    tables = compute_tables(
        ("a", "independent", "option-separate", [(50, 114), (60, 110)], [(61, 20), (70, 10), (65, 100)])
    )
    assert tables["systems"].select("setting", "epoch", "count").rows() == [("1", 2, 10)]


def test_tables_match_published_method_comparison_and_report_escapes_html(tmp_path):
    methods = {"independent": 66, "pair-embedded": 66, "all-embedded": 38, "pair-concatenated": 45}
    systems = [("base", method, "option-separate", [(1, correct)]) for method, correct in methods.items()]
    other_systems = [("base", "in-document", 60), ("large", "option-separate", 72), ("large", "in-document", 78)]
    tables = compute_tables(
        *systems, *((model, "independent", format, [(2, correct)]) for model, format, correct in other_systems)
    )
    pairs = tables["pairs"].filter(factor="method")
    assert pairs["chi_square_p_corrected"].to_list() == pytest.approx([1, 9.917e-4, 0.01207], rel=1e-3)
    assert pairs["mcnemar_p"].to_list() == pytest.approx([1, 2**-27, 2**-20])
    assert tables["groups"].group_by("factor").agg(pl.col("group").n_unique()).sort("factor").rows() == [
        ("format", 2),
        ("method", 1),
        ("model", 2),
    ]
    assert tables["interactions"].select("model", "change").rows() == [("large", pytest.approx(12 / 114))]
    assert tables["types"].select("count", "out_of").row(0) == (48, 114)
    assert tables["fooling_options"].select("item_id", "text", "fooled").row(0) == ("78", "trap", 7)

    write_tables(store := open_store(str(tmp_path)), tables)
    assert "differs from base independent option-separate by \N{MINUS SIGN}24.6 points" in " ".join(
        write_choice_report(store, 1 / 3, [], {})
    )
    assert "<script>" not in store.read("report.html").decode()
