"""Whether the differences between settings are larger than those between seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy import stats

# Seeds that spread this many times the usual variance are unstable, and say nothing of the others.
_WILD = 25


@dataclass(frozen=True)
class Place:
    mean: float
    behind: float
    """How much worse than the best."""
    margin: float | None
    """The half-width of that gap's 95% interval; None with one seed."""

    @property
    def is_noise(self) -> bool:
        return self.margin is not None and self.behind <= self.margin


def ranked(figures: Mapping[str, Sequence[float]], higher: bool = False) -> dict[str, Place]:
    """Best first, by Tukey's test, which allows for the winner being the luckiest of several."""
    means = {name: statistics.fmean(own) for name, own in figures.items()}
    order = sorted(means, key=means.__getitem__, reverse=higher)
    spread = {name: statistics.variance(own) for name, own in figures.items() if len(own) > 1}
    margins: dict[str, float] = {}
    if spread and len(order) > 1:
        limit = _WILD * statistics.median_low(spread.values())
        wild = {name: own for name, own in spread.items() if own > limit and len(spread) > 2}
        counts = {name: len(figures[name]) - 1 for name in spread.keys() - wild.keys()}
        freedom = sum(counts.values())
        pooled = sum(spread[name] * count for name, count in counts.items()) / freedom
        errors = {name: wild.get(name, pooled) / len(figures[name]) for name in order}
        reach = stats.studentized_range.ppf(0.95, len(order), freedom)
        margins = {n: float(reach * math.sqrt((errors[n] + errors[order[0]]) / 2)) for n in order}
    return {n: Place(means[n], abs(means[n] - means[order[0]]), margins.get(n)) for n in order}
