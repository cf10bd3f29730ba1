"""The plot style, shared plot elements, and rendering to SVG and PNG."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

BLUE, ORANGE, GREY = "#0b6aa8", "#d1550a", "#6b7280"

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#e8eaed",
    "font.size": 10,
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.hashsalt": "distractor",  # makes the SVG output deterministic
    "text.parse_math": False,  # a run's name may contain dollar signs
}


def create_panels(count: int = 1, columns: int = 2, share_y: bool = True) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(6.4 if columns == 1 else 10, 3.7 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, sharey=share_y).ravel().tolist()
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def plot_curve(
    axes: Axes, x: Sequence[Any], table: pl.DataFrame, color: Any, name: str = "estimate", **line_style: Any
) -> None:
    """Plot the column `name`, with its confidence interval as a band."""
    prefix = "" if name == "estimate" else f"{name}_"
    axes.plot(x, table[name].to_numpy(), color=color, **{"marker": "o", **line_style})
    low, high = (table[prefix + bound].to_numpy() for bound in ("low", "high"))
    axes.fill_between(x, low, high, color=color, alpha=0.14, linewidth=0)


def set_category_axis(axes: Axes, labels: Sequence[Any], title: str) -> list[int]:
    """Set and return evenly spaced tick positions for `labels`, such as 0, 1, 2, 4, all."""
    positions = list(range(len(labels)))
    axes.set_xticks(positions, [str(label) for label in labels])
    axes.set_xlabel(title)
    return positions


def set_percent_axis(axes: Axes, title: str) -> None:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, min(max(axes.get_ylim()[1], 0.05), 1.02))
    axes.set_ylabel(title)


def render_figure(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """Call `draw` with the plot style applied, and return the rendered files' contents by suffix."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, files = draw(), {}
        for suffix, metadata in (("svg", {"Date": None, "Creator": None}), ("png", {"Software": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=130, metadata=metadata)
            figure.set_layout_engine("none")  # layout is half of the cost, and is needed only once
            files[suffix] = buffer.getvalue()
    return files
