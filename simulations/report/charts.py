"""Learning curves, as SVG images for the page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

_COLOURS = ("#0072b2", "#009e73", "#d55e00")  # told apart with any colour vision
_STYLE: Any = {"font.size": 10, "axes.spines.top": False, "axes.spines.right": False}
_MOST_MARKED_ROUNDS = 40


def line_chart(
    rounds: Sequence[int], curves: Mapping[str, Sequence[float | None]], *, percent: bool
) -> str | None:
    """A data URI, or None if there is nothing to draw."""
    curves = {name: ys for name, ys in curves.items() if any(y is not None for y in ys)}
    if not curves:
        return None
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4, 2.8), layout="constrained")
        axes = figure.subplots()
        marker = "." if len(rounds) <= _MOST_MARKED_ROUNDS else ""
        for (name, values), colour in zip(curves.items(), _COLOURS, strict=False):
            heights = [float("nan") if value is None else value for value in values]
            axes.plot(rounds, heights, marker=marker, color=colour, label=name)
        axes.set_xlabel("cloud round")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if len(curves) > 1:
            axes.legend(frameon=False)
        else:
            axes.set_ylim(bottom=0)
        axes.grid(alpha=0.25)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
