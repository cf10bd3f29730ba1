"""Shared page components, and rendering of figures and pages to a store.

Imports are lazy, since flows and `status` need only REPORT_KEY.
"""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

lazy from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
lazy from matplotlib.figure import Figure

from distractor.storage.base import Store
lazy from distractor.reporting.formatting import TOO_FEW, Row, format_interval, format_value, get_bounds
lazy from distractor.reporting.plotting import render_figure
lazy from distractor.storage.tables import Tables

REPORT_KEY = "report.html"


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""


@dataclass(frozen=True)
class HtmlTable:
    """A formatted table. The first cell of each row is its heading. A cell without a note may be a plain string."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]


def build_estimate_cell(row: Row | None, kind: str, name: str = "estimate") -> Cell:
    if row is None:
        return Cell("")
    if row[name] is None:
        if row.get("left_out"):
            return Cell("", "too long" if row["too_long"] == row["left_out"] else "left out")
        return Cell("", "not defined")
    if not get_bounds(row, name):
        return Cell("", TOO_FEW)
    return Cell(format_value(row[name], kind), format_interval(row, kind, name).replace("%", ""))


def write_figure(store: Store, tables: Tables, name: str, draw: Callable[[Tables], Figure] | None) -> str | None:
    """Store the figure and return it as a data URL. If `draw` is None, delete its stored files and return None."""
    if draw is None:
        for suffix in ("svg", "png"):
            store.delete(f"figures/{name}.{suffix}")
        return None
    files = render_figure(lambda: draw(tables))
    for suffix, content in files.items():
        store.write(f"figures/{name}.{suffix}", content)
    return f"data:image/svg+xml;base64,{base64.b64encode(files['svg']).decode()}"


def write_page(store: Store, package: str, template: str, **content: Any) -> None:
    """Render `template` from the templates/ directory of `package`."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("distractor.reporting")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    store.write(REPORT_KEY, environment.get_template(template).render(content).encode())
