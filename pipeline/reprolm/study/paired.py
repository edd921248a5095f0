"""Differences between models that were scored on the same examples."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Measure:
    """A figure that is a sum over examples, divided by the sum of their sizes."""

    sums: np.ndarray
    sizes: np.ndarray

    @property
    def value(self) -> float:
        return float(self.sums.sum() / self.sizes.sum())

    def minus(self, other: "Measure") -> tuple[float, float]:
        """The difference, and the half-width of its 95% interval; infinite for one example.

        Pairing takes out how hard each example is, which is most of either figure's own error.
        """
        gap, count = Measure(self.sums - other.sums, self.sizes), len(self.sums)
        if count < 2:
            return gap.value, math.inf
        residuals = gap.sums - gap.value * gap.sizes
        error = math.sqrt(count / (count - 1) * (residuals**2).sum()) / gap.sizes.sum()
        return gap.value, float(stats.t.ppf(0.975, count - 1) * error)
