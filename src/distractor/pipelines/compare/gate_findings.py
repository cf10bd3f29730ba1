"""Format the release gate's result as findings."""

from collections.abc import Iterator

import polars as pl

from distractor.pipelines.compare.gate import GateOutcome, Verdict, get_verdict
from distractor.pipelines.compare.measures import MeasureKind
from distractor.reporting.formatting import Row, format_count, format_p_value


def describe_gate(gate: pl.DataFrame, baseline: str) -> Iterator[str]:
    """Yield the verdict and the gated measures, then one finding per measure that did not pass."""
    if gate.is_empty():
        yield f"Gate: undecided. {baseline} has no measure to gate on. Audit both runs with the depth experiment."
        return
    verdict, tolerance = get_verdict(gate), format_count(f"{gate['tolerance'][0]:g}", "point")
    measures = "; ".join(gate["measure"].unique(maintain_order=True))
    passed = " No measure got worse by more than that." * (verdict == Verdict.NOT_WORSE)
    yield f"Gate: {verdict}. It tests, with a tolerance of {tolerance}: {measures}.{passed}"
    for row in gate.filter(pl.col("outcome") != GateOutcome.PASSED).to_dicts():
        yield _describe_outcome(row, baseline)


def _describe_outcome(row: Row, baseline: str) -> str:
    run, measure = row["run"], row["measure"]
    questions = format_count(row["questions"] or 0, "common question")
    match GateOutcome(row["outcome"]):
        case GateOutcome.FELL:
            p_value = format_p_value(row["p_corrected"])
            return f"{_describe_regression(row)} on {questions}, which is significant (p {p_value})."
        case GateOutcome.NOT_SIGNIFICANT:
            p_value = format_p_value(row["p_corrected"])
            return (
                f"{_describe_regression(row)} on {questions}, which could be chance (p {p_value}). "
                f"About {row['questions_needed']:,} questions would decide it."
            )
        case GateOutcome.TOO_FEW:
            return (
                f"{run} has only {questions} with {baseline} for the {measure}. "
                f"About {row['questions_needed']:,} questions or more would decide it."
            )
        case GateOutcome.LEFT_OUT:
            return (
                f"{run} has no graded reply for the {measure} on {format_count(row['left_out'], 'question')} that "
                f"{baseline} answered, which could hide a fall. Its own report says why they were left out."
            )
        case GateOutcome.NOT_MEASURABLE:
            return f"{baseline} is right on almost nothing, so a fall in the {measure} could not show."
        case GateOutcome.TRUNCATED_REPLIES:
            return f"The {measure} is not comparable: one run stored only the first line of each reply. Audit it again."
        case _:
            experiments = "scores and depth experiments" if row["kind"] == MeasureKind.COST.name else "depth experiment"
            return f"The {measure} is missing from {run} or {baseline}. Audit both with the {experiments}."


def _describe_regression(row: Row) -> str:
    direction = "rose" if row["kind"] == MeasureKind.COST.name else "fell"
    return f"In {row['run']}, the {row['measure']} {direction} by {100 * row['fall']:.1f} points"
