"""Plots as SVG, by matplotlib with no display."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Panel = Callable[[Any], None]
"""Draws on one pair of axes."""


def svg(panels: Mapping[str, Panel], columns: int = 3) -> str:
    """The panels side by side, each under its title."""
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    # Names are the user's, and a dollar sign in one is no formula.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(5 * columns, 3.6 * rows), layout="constrained")
        for number, (title, draw) in enumerate(panels.items(), 1):
            draw(axes := figure.add_subplot(rows, columns, number, title=title))
            axes.grid(alpha=0.3)
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize="small")
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()
