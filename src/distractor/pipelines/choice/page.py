"""The report page of a multiple-choice study."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from distractor.reporting.formatting import (
    Row,
    format_change,
    format_count,
    format_estimate,
    format_p_value,
    format_value,
)
from distractor.reporting.pages import Cell, HtmlTable, build_estimate_cell, write_figure, write_page
from distractor.reporting.plotting import BLUE, GREY, create_panels
from distractor.storage.base import Store
from distractor.storage.tables import Tables, read_tables

TYPE_NAMES = {
    "E1": "negation",
    "E2": "a side point",
    "E3": "the doc's own words wrongly combined",
    "E4": "meaning from outside the doc",
    "E5": "other",
}
_PAPER_REFERENCES = {"model": "Figure 8", "method": "Table 1", "format": "Figure 9"}


def write_choice_report(store: Store, chance: float, cautions: Sequence[str], facts: Mapping[str, Any]) -> list[str]:
    """Write the figure and the page from tables/, and return the findings."""
    tables = read_tables(store)
    findings = list(_generate_findings(tables, chance))
    write_page(
        store,
        __package__,
        "choice.html",
        findings=findings,
        cautions=cautions,
        image=write_figure(store, tables, "accuracy", partial(_draw_accuracy, chance=chance)),
        sections=list(_build_sections(tables)),
        wrong_options=tables["fooling_options"].head(50).to_dicts() if "fooling_options" in tables else [],
        systems=tables["systems"].height,
        facts=facts,
    )
    return [*findings, *cautions]


def _generate_findings(tables: Tables, chance: float) -> Iterator[str]:
    systems = tables["systems"]
    best = systems.row(systems["dev_accuracy"].arg_max() or 0, named=True)
    yield (
        f"{best['system']}{', the best on dev,' * (systems.height > 1)} answers {format_estimate(best, 'percent')} of "
        f"{format_count(best['out_of'], best['split'] + ' item')} right. Chance is {format_value(chance, 'percent')}."
    )
    if "pairs" in tables:
        significant = tables["pairs"].filter(pl.col("mcnemar_p_corrected") < 0.05).to_dicts()
        for row in significant:
            p = format_p_value(row["mcnemar_p_corrected"])
            yield f"{row['system']} differs from {row['against']} by {format_change(row)}, corrected p {p}."
        if not significant:
            yield "No system differs clearly from the first of its group."
    if "types" in tables:
        totals = tables["types"].group_by("type", maintain_order=True).agg(pl.col("count", "out_of").sum())
        label, count, out_of = max(totals.rows(), key=lambda row: row[1] / row[2])
        yield f"Wrong options of type {_format_type(label)} were chosen most often: {count:,} times of {out_of:,}."


def _format_type(label: str) -> str:
    return f"{label} ({TYPE_NAMES[label]})" if label in TYPE_NAMES else label


def _build_sections(tables: Tables) -> Iterator[tuple[str, str, HtmlTable]]:
    for group in tables["groups"].partition_by("group") if "groups" in tables else ():
        first = group.row(0, named=True)
        pairs = tables["pairs"].filter(group=first["group"]).to_dicts()
        pair_cells: list[Sequence[Cell | str]] = [[""] * 3, *map(_build_pair_cells, pairs)]
        headings = ["system", "accuracy", "residual", "points from the first", "chi-square", "McNemar"]
        rows = [
            [row["system"], *_build_rate_cells(row), *cells]
            for row, cells in zip(group.to_dicts(), pair_cells, strict=True)
        ]
        title = f"{_PAPER_REFERENCES[first['factor']]}: by {first['factor']}"
        yield title, _describe_tests(first), HtmlTable(headings, rows)
    if "interactions" in tables:
        rows = [
            [
                Cell(row["model"], row["method"]),
                row["against"],
                build_estimate_cell(row, "points", "change"),
                _build_p_cell(row, "p"),
            ]
            for row in tables["interactions"].to_dicts()
        ]
        note = "What in-document gains for one model, minus what it gains for the other. Paired on the items."
        yield "Model by format", note, HtmlTable(["model", "against", "points", "p"], rows)
    for group in tables["types"].partition_by("type") if "types" in tables else ():
        rows = [
            [row["system"], f"{row['count']} of {row['out_of']}", *_build_rate_cells(row)] for row in group.to_dicts()
        ]
        title = f"Table 3: wrong options of type {_format_type(group['type'][0])}"
        note = _describe_tests(group.row(0, named=True))
        yield title, note, HtmlTable(["system", "chosen", "rate", "residual"], rows)
    rows = [
        [
            Cell(row["system"], "selected" * row["selected"]),
            *(f"{row[name]:g}" for name in ("learning_rate", "dropout", "batch_size")),
            f"{row['epoch']} of {row['epochs']}",
            format_value(row["dev_accuracy"], "percent"),
        ]
        for row in tables["settings"].to_dicts()
    ]
    headings = ["system", "rate", "dropout", "batch", "best epoch", "dev accuracy"]
    yield "Settings", "Epoch and setting are selected on dev alone.", HtmlTable(headings, rows)


def _describe_tests(row: Row) -> str:
    if "chi_square" not in row:
        return ""
    return (
        f"Chi-square {row['chi_square']:.2f}, p {format_p_value(row['chi_square_p'])}. "
        f"Paired, by Cochran's Q: {row['cochran_q']:.2f}, p {format_p_value(row['cochran_p'])}."
    )


def _build_p_cell(row: Row, column: str, prefix: str = "") -> Cell:
    return Cell(f"{prefix}p {format_p_value(row[column + '_corrected'])}", f"uncorrected {format_p_value(row[column])}")


def _build_rate_cells(row: Row) -> list[Cell | str]:
    """Return the rate and its adjusted residual, which a single system lacks."""
    rate = build_estimate_cell(row, "percent")
    if "residual" not in row:
        return [rate, ""]
    return [rate, _build_p_cell(row, "residual_p", f"{format_value(row['residual'], 'number')}, ")]


def _build_pair_cells(row: Row) -> list[Cell | str]:
    return [
        build_estimate_cell(row, "points", "change"),
        _build_p_cell(row, "chi_square_p", f"{row['chi_square']:.2f}, "),
        _build_p_cell(row, "mcnemar_p"),
    ]


def _draw_accuracy(tables: Tables, chance: float) -> Figure:
    systems = tables["systems"].reverse()
    figure, (axes,) = create_panels()
    figure.set_size_inches(9, 1.2 + 0.45 * systems.height)
    positions, accuracy = range(systems.height), systems["estimate"].to_numpy()
    margins = accuracy - systems["low"].to_numpy(), systems["high"].to_numpy() - accuracy
    axes.errorbar(accuracy, positions, xerr=margins, fmt="o", color=BLUE, capsize=3, markersize=6)
    axes.axvline(chance, color=GREY, linewidth=1, ls="--")
    axes.annotate("chance", (chance, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom", color=GREY)
    axes.set_yticks(positions, [name[-70:] for name in systems["system"]])
    axes.set(xlabel=f"{systems['split'][0]} accuracy", xlim=(0, None), ylim=(-0.6, systems.height - 0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure
