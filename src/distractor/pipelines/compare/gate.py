"""The release gate: tests whether a candidate is worse than the baseline on a few predefined measures."""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from distractor.experiments.trial import ALL
from distractor.pipelines.audit.analysis import accuracy
from distractor.pipelines.audit.analysis.limitations import is_measurable, select_base_replies
from distractor.pipelines.audit.analysis.rows import StoredRows
from distractor.pipelines.audit.manifest import AuditManifest
from distractor.pipelines.compare.measures import COST, Measure, MeasureKind, Measures, pair_values
from distractor.settings import CompareSettings
from distractor.stats.intervals import (
    MIN_QUESTIONS,
    SIGNIFICANCE_LEVEL,
    Array,
    compute_paired_p_value,
    correct_p_values,
)

_POWER = 0.8
_EPSILON = 1e-9
_SCHEMA: dict[str, Any] = {
    "run": pl.String,
    "measure": pl.String,
    "kind": pl.String,
    "outcome": pl.String,
    "fall": pl.Float64,
    "questions": pl.Int64,
    "left_out": pl.Int64,
    "p": pl.Float64,
    "questions_needed": pl.Int64,
}


class Verdict(StrEnum):
    NOT_WORSE = "not worse"
    WORSE = "worse"
    UNDECIDED = "undecided"


class GateOutcome(StrEnum):
    """The result for one candidate and measure. Any value but PASSED and FELL leaves the gate undecided."""

    PASSED = "passed"
    FELL = "fell"
    NOT_SIGNIFICANT = "not significant"
    TOO_FEW = "too few questions"
    MISSING = "missing"
    LEFT_OUT = "replies left out"
    NOT_MEASURABLE = "baseline not measurable"
    TRUNCATED_REPLIES = "replies not comparable"


def run_gate(
    runs: Mapping[str, StoredRows], measures: Mapping[str, Measures], settings: CompareSettings
) -> pl.DataFrame:
    """Return one row per candidate and gated measure. `fall` is positive if the candidate is worse.

    p-values are one-sided, and corrected over these rows only.
    """
    (baseline_name, baseline), *candidates = runs.items()
    gated_measures = _select_measures(baseline, measures[baseline_name], settings.top_k)
    is_baseline_measurable = is_measurable(select_base_replies(baseline))
    rows, test_count = [], len(gated_measures) * len(candidates)
    for name, candidate in candidates:
        for measure in gated_measures:
            row: dict[str, Any] = {"outcome": GateOutcome.MISSING}
            if measure in measures[name] and measure in measures[baseline_name]:
                pairs = pair_values(measures[baseline_name][measure], measures[name][measure])
                row = _test_measure(pairs, measure == COST, settings.tolerance / 100, test_count)
            if not _are_replies_comparable(baseline.manifest, candidate.manifest):
                row["outcome"] = GateOutcome.TRUNCATED_REPLIES
            elif not is_baseline_measurable and row["outcome"] == GateOutcome.PASSED:
                row["outcome"] = GateOutcome.NOT_MEASURABLE
            rows.append(row | {"run": name} | measure.to_row())
    table = pl.DataFrame(rows, _SCHEMA)
    table = table.with_columns(p_corrected=correct_p_values(table["p"]), tolerance=settings.tolerance)
    has_regressed = (pl.col("outcome") == GateOutcome.NOT_SIGNIFICANT) & (pl.col("p_corrected") < SIGNIFICANCE_LEVEL)
    return table.with_columns(
        outcome=pl.when(has_regressed).then(pl.lit(GateOutcome.FELL.value)).otherwise("outcome"),
        questions_needed=pl.when(~has_regressed).then("questions_needed"),
    )


def get_verdict(gate: pl.DataFrame) -> Verdict:
    outcomes = set(gate["outcome"])
    if GateOutcome.FELL in outcomes:
        return Verdict.WORSE
    return Verdict.NOT_WORSE if outcomes == {GateOutcome.PASSED} else Verdict.UNDECIDED


def _are_replies_comparable(*runs: AuditManifest) -> bool:
    """Return False if some, but not all, of the language models' runs stored truncated replies."""
    return len({run.has_truncated_replies for run in runs if run.backend.has_finish_reasons}) < 2


def _select_measures(baseline: StoredRows, measures: Measures, top_k: Sequence[int | str]) -> list[Measure]:
    """Return the accuracy measures at `top_k`, and the default measures that the baseline has."""
    defaults = [COST]
    if not top_k and (depths := accuracy.compute_depth(baseline)) is not None:
        # Gate on the recommended depth. If that is the full list, the best smaller depth detects a worse ranking.
        shorter = depths.filter(~pl.col("depth").is_in(["0", ALL])).drop_nulls("estimate")
        best = shorter.sort("estimate", descending=True, maintain_order=True)["depth"].head(1)
        defaults = [*(Measure(MeasureKind.ACCURACY_AT_DEPTH, depth) for depth in (*best, ALL)), COST]
    values = {name: measures[name]["value"] for name in defaults if name in measures}
    available = [name for name, column in values.items() if column.count() >= max(1, min(MIN_QUESTIONS, len(column)))]
    return list(dict.fromkeys([*(Measure(MeasureKind.ACCURACY_AT_DEPTH, str(depth)) for depth in top_k), *available]))


def _test_measure(pairs: pl.DataFrame, is_cost: bool, tolerance: float, test_count: int) -> dict[str, Any]:
    """Return a gate row. A regression above `tolerance` is NOT_SIGNIFICANT until its p-value is corrected."""
    sign, worst_value = (-1, 1.0) if is_cost else (1, 0.0)
    regressions = sign * (pairs["baseline"] - pairs["value"]).drop_nulls().to_numpy()
    worst_regressions = sign * (pairs["baseline"] - pairs["value"].fill_null(worst_value)).to_numpy()
    row: dict[str, Any] = {"questions": len(regressions), "left_out": pairs["value"].null_count()}
    has_regressed = len(regressions) > 0 and regressions.mean() > tolerance + _EPSILON
    if len(regressions):
        row["fall"] = regressions.mean()
    if len(regressions) >= MIN_QUESTIONS:
        row["p"] = compute_paired_p_value(regressions) / 2 if regressions.mean() > 0 else 1.0
    if has_regressed:
        outcome = GateOutcome.NOT_SIGNIFICANT if len(regressions) >= MIN_QUESTIONS else GateOutcome.TOO_FEW
        return row | {"outcome": outcome, "questions_needed": _estimate_sample_size(regressions, test_count)}
    if row["left_out"] and worst_regressions.mean() > tolerance + _EPSILON:
        return row | {"outcome": GateOutcome.LEFT_OUT}
    if len(regressions) < MIN_QUESTIONS:
        return row | {"outcome": GateOutcome.TOO_FEW, "questions_needed": MIN_QUESTIONS}
    return row | {"outcome": GateOutcome.PASSED}


def _estimate_sample_size(regressions: Array, test_count: int) -> int:
    """Return the number of questions needed to detect the observed regression with power `_POWER`."""
    z_alpha, z_power = stats.norm.isf(SIGNIFICANCE_LEVEL / test_count), stats.norm.ppf(_POWER)
    # Connor's formula for McNemar's test, where the mean square is the variance under the null hypothesis.
    size = ((z_alpha * np.sqrt(np.mean(regressions**2)) + z_power * regressions.std()) / regressions.mean()) ** 2
    size = max(size, 1.25 * len(regressions), MIN_QUESTIONS)
    step = 10 ** (int(math.log10(size)) - 1)  # two significant digits
    return int(math.ceil(size / step) * step)
