"""What the loop minimises. Pretraining and SFT differ only in their rows, so they share one."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from reprolm.data.rows.layout import TARGETS

if TYPE_CHECKING:
    from reprolm.train.loop.engine import Engine

Scorer = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""A `loss.Head`."""


class Objective(Protocol):
    @property
    def figures(self) -> tuple[str, ...]:
        """The names of what `sums` returns, the loss first."""

    def units(self, rows: Tensor) -> Tensor:
        """How many things in these rows the loss is a mean over."""

    def sums(self, head: Scorer, hidden: Tensor, rows: Tensor) -> Tensor: ...

    def prepare(self, engine: "Engine", folder: Path) -> None:
        """Called while the engine still has the starting weights. `folder` is the run's."""


class NextToken:
    figures = ("loss",)

    def units(self, rows: Tensor) -> Tensor:
        return (rows[:, TARGETS] >= 0).sum()

    def sums(self, head: Scorer, hidden: Tensor, rows: Tensor) -> Tensor:
        return head(hidden, rows[:, TARGETS], torch.ones_like(rows[:, TARGETS]))[0][None]

    def prepare(self, engine: "Engine", folder: Path) -> None:
        pass
