"""The geometry of a line chart, which the page draws as SVG."""

import math
from dataclasses import dataclass

from reprolm.provenance.record.tables import short

WIDTH, HEIGHT = 300, 190
LEFT, RIGHT, TOP, BOTTOM = 40, 286, 10, 166
Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: dict[str, Points]
    """By name, in the picture's own coordinates."""
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]


def chart(title: str, series: dict[str, Points], from_zero: bool = False) -> Chart | None:
    """Values against steps; None when there are no points."""
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    steps, values = zip(*(point for points in series.values() for point in points), strict=True)
    last = max(*steps, 1)
    levels = _ticks(0 if from_zero else min(values), max(values))

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / last, 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    return Chart(
        title,
        {name: [(x(step), y(value)) for step, value in points] for name, points in series.items()},
        [(x(step), _label(step)) for step in _ticks(0, last) if step <= last and step % 1 == 0],
        [(y(level), _label(level)) for level in levels],
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    span = max(high - low, abs(high) / 100) or 1
    unit = 10.0 ** math.floor(math.log10(span / 4))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first = math.floor(low / gap)
    return [count * gap for count in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _label(value: float) -> str:
    return short(value) if value >= 1000 else f"{value:.4g}"
