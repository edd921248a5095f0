"""A validation loss by the weights w of a mix: c + exp(t . w), as in Olmix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import least_squares, minimize

from reprolm.core.errors import UserError

_FOLDS = 10


@dataclass(frozen=True)
class MixLaw:
    mixes: np.ndarray
    """A row of weights that sum to 1 for each run."""
    losses: np.ndarray

    def __post_init__(self) -> None:
        runs, sources = self.mixes.shape
        if sources < 2 or runs < sources + 3:
            raise UserError(
                f"a mix needs 2 sources or more, and 3 more runs than sources. There are {runs} "
                f"runs of {sources}."
            )
        if np.linalg.matrix_rank(self.mixes, tol=1e-4) < sources:
            raise UserError(
                "some sources never vary, or only together, so their effects cannot be told apart."
            )
        if not np.ptp(self.losses):
            raise UserError("every run has the same loss, so there is nothing to fit.")

    @cached_property
    def _constants(self) -> np.ndarray:
        return _solve(self.mixes, self.losses)

    def __call__(self, mixes: np.ndarray) -> np.ndarray:
        return _loss(self._constants, mixes)

    def held_out(self) -> np.ndarray:
        """Each run's loss, as a fit without it predicts."""
        found, fold = np.zeros(len(self.losses)), np.arange(len(self.losses)) % _FOLDS
        for out in (fold == number for number in set(fold)):
            found[out] = _loss(_solve(self.mixes[~out], self.losses[~out]), self.mixes[out])
        return found


def _loss(constants: np.ndarray, mixes: np.ndarray) -> np.ndarray:
    return constants[0] + np.exp(np.minimum(mixes @ constants[1:], 50))


def _solve(mixes: np.ndarray, losses: np.ndarray) -> np.ndarray:
    fits, spread = [], max(np.ptp(losses), 1e-9)
    for floor in losses.min() - spread * np.array([0.05, 0.5, 3]):
        start = np.r_[floor, np.linalg.lstsq(mixes, np.log(losses - floor))[0]]
        fit = least_squares(
            lambda c: _loss(c, mixes) - losses, start, loss="huber", f_scale=spread / 20
        )
        fits.append(fit)
    return min(fits, key=lambda fit: fit.cost).x


def best_mix(laws: Sequence[MixLaw], least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """The weights within these bounds that give the lowest mean loss. The problem is convex."""
    start = least + (most - least) * (1 - least.sum()) / max((most - least).sum(), 1e-12)
    found = minimize(
        lambda mix: float(np.mean([law(mix) for law in laws])),
        start,
        method="SLSQP",
        bounds=list(zip(least, most, strict=True)),
        constraints={"type": "eq", "fun": lambda mix: mix.sum() - 1},
        tol=1e-10,
    )
    return found.x
