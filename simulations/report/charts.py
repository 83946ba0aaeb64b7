"""The style that all plots share, and a run's learning curves."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

COLOURS = ("#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which is safe for colour-blind readers."""
STYLE: Any = {
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a name with dollar signs stays text
    "pdf.fonttype": 42,  # TrueType, as publishers refuse the default Type 3 fonts
}
_MAX_MARKED_ROUNDS = 40


class Curves(NamedTuple):
    """The learning curves of one stage of a run."""

    unit: str
    steps: Sequence[int]
    values: Mapping[str, Sequence[float | None]]


def new_axes(*, height: float = 2.8, legend_rows: int = 0) -> tuple[Figure, Axes]:
    """Return a new figure and its axes, with room below for a legend of ``legend_rows`` entries."""
    figure = Figure(figsize=(4, height + 0.1 * legend_rows), layout="constrained")
    axes = figure.subplots()
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return figure, axes


def add_legend(figure: Figure) -> None:
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)


def render_figure(figure: Figure, kind: Literal["svg", "pdf"]) -> bytes:
    image = io.BytesIO()
    metadata = {"Date" if kind == "svg" else "CreationDate": None, "Creator": None}
    with warnings.catch_warnings(action="ignore"):  # such as warnings of missing glyphs
        figure.savefig(image, format=kind, metadata=metadata)
    return image.getvalue()


def data_uri(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def learning_chart(stages: Sequence[Curves], *, percent: bool) -> str | None:
    """Draw the stages side by side as a data URI, or return None if there is nothing to draw."""
    names = [
        name
        for name in stages[0].values
        if any(y is not None for stage in stages for y in stage.values[name])
    ]
    if not names:
        return None
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(4, 2.8), layout="constrained")
        widths = [min(len(stage.steps), _MAX_MARKED_ROUNDS // 4) + 1 for stage in stages]
        [panels] = figure.subplots(1, len(stages), sharey=True, squeeze=False, width_ratios=widths)
        for axes, stage in zip(panels, stages, strict=True):
            marker = "." if len(stage.steps) <= _MAX_MARKED_ROUNDS else ""
            for name, colour in zip(names, COLOURS, strict=False):
                heights = [float("nan") if y is None else y for y in stage.values[name]]
                axes.plot(stage.steps, heights, marker=marker, color=colour, label=name)
            axes.grid(alpha=0.25)
            axes.set_xlabel(stage.unit)
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        if percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if len(names) > 1:
            axes.legend(frameon=False)
        else:
            axes.set_ylim(bottom=0)
        return data_uri(render_figure(figure, "svg"))
