"""The loss of a run by its parameters N and tokens D: E + A / N^a + B / D^b.

It is fitted as Hoffmann et al. (2022) do: by Huber loss on the log of the loss, from many starts.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.optimize import least_squares

from reprolm.core.errors import UserError

_LEAST_RUNS, _LEAST_LEVELS, _DELTA, _DRAWS = 6, 3, 1e-3, 100
FAR = 30
"""A prediction for more than this many times the largest run's compute gets a warning."""


@dataclass(frozen=True)
class ScalingLaw:
    parameters: np.ndarray
    tokens: np.ndarray
    losses: np.ndarray

    def __post_init__(self) -> None:
        if len(self.losses) < _LEAST_RUNS:
            raise UserError(
                f"a scaling law has five constants, so it needs {_LEAST_RUNS} runs or more, and "
                f"there are {len(self.losses)}."
            )
        logs = np.log([self.parameters, self.tokens])
        for name, own in zip(("sizes", "lengths"), logs, strict=True):
            if (levels := 1 + (np.diff(np.sort(own)) > 0.02).sum()) < _LEAST_LEVELS:
                raise UserError(
                    f"a scaling law needs {_LEAST_LEVELS} {name} or more, not {levels}."
                )
        if abs(np.corrcoef(logs)[0, 1]) > 0.999:
            raise UserError(
                "the tokens follow from the parameters in every run, so their effects cannot be "
                "told apart. Train some sizes for several lengths."
            )
        slopes = np.linalg.lstsq(np.c_[logs.T, np.ones(len(self.losses))], self.losses)[0][:2]
        if slopes.sum() > -1e-9:
            raise UserError("the loss does not fall as the runs grow, so no scaling law fits it.")

    def _scaled(self, parameters: np.ndarray | float, tokens: np.ndarray | float) -> np.ndarray:
        """Counted from the smallest run, so that the constants are all near 1."""
        return np.array([parameters / self.parameters.min(), tokens / self.tokens.min()])

    def _solve(self, losses: np.ndarray, starts: list[np.ndarray]) -> np.ndarray:
        runs = self._scaled(self.parameters, self.tokens)

        def errors(constants: np.ndarray) -> np.ndarray:
            return np.log(_loss(constants, runs) / losses)

        options = {"bounds": (1e-9, [np.inf] * 3 + [2, 2]), "loss": "huber", "f_scale": _DELTA}
        fits = (least_squares(errors, start, max_nfev=400, **options) for start in starts)
        return min(fits, key=lambda fit: fit.cost).x

    @cached_property
    def _constants(self) -> np.ndarray:
        floors, top = self.losses.min() * np.array([0.1, 0.5, 0.9]), self.losses.max()
        grid = product(floors, (0.15, 0.5), (0.15, 0.5))
        starts = [np.array([e, (top - e) / 2, (top - e) / 2, a, b]) for e, a, b in grid]
        return self._solve(self.losses, starts)

    def formula(self) -> dict[str, float]:
        e, size, length, a, b = self._constants.tolist()
        size, length = size * self.parameters.min() ** a, length * self.tokens.min() ** b
        return {"E": e, "A": float(size), "a": a, "B": float(length), "b": b}

    def __call__(self, parameters: np.ndarray | float, tokens: np.ndarray | float) -> np.ndarray:
        return _loss(self._constants, self._scaled(parameters, tokens))

    @cached_property
    def held_out_error(self) -> float | None:
        """The worst relative error on the largest size, without which there may be too few."""
        rest = self.parameters < self.parameters.max() / 1.02
        with suppress(UserError):
            law = ScalingLaw(self.parameters[rest], self.tokens[rest], self.losses[rest])
            predicted = law(self.parameters[~rest], self.tokens[~rest])
            return float(np.abs(predicted / self.losses[~rest] - 1).max())
        return None

    def interval(self, parameters: float, tokens: float) -> tuple[float, float]:
        """95% of the fits to resampled errors, and then wider by the held-out error."""
        fitted, count = self(self.parameters, self.tokens), len(self.losses)
        errors = np.log(self.losses / fitted) * np.sqrt(count / (count - 5))
        drawn = np.exp(np.random.default_rng(0).choice(errors, (_DRAWS, count + 1)))
        at = self._scaled(parameters, tokens)
        found = [_loss(self._solve(fitted * d[1:], [self._constants]), at) * d[0] for d in drawn]
        low, high = np.quantile([*found], [0.025, 0.975])
        own, error = float(self(parameters, tokens)), self.held_out_error or 0
        return min(low, own) * (1 - error), max(high, own) * (1 + error)

    def reach(self, parameters: float, tokens: float) -> str | None:
        """A warning, if this run is far from those that were fitted."""
        times = parameters * tokens / (self.parameters * self.tokens).max()
        if times > FAR:
            return f"this is {times:,.0f} times the largest run's compute, so it is a rough guess."
        for name, value, known in (
            ("parameters", parameters, self.parameters),
            ("tokens", tokens, self.tokens),
        ):
            if not known.min() / FAR**0.5 <= value <= known.max() * FAR:
                return f"no run had anywhere near {value:.3g} {name}, so it is a rough guess."
        return None


def _loss(constants: np.ndarray, runs: np.ndarray) -> np.ndarray:
    e, size, length, a, b = constants
    return e + size * runs[0] ** -a + length * runs[1] ** -b
