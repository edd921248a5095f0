"""What the loop minimises. Pretraining and SFT differ only in their rows, so they share one."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from reprolm.data.rows.layout import TARGETS
from reprolm.model.batch import Batch
from reprolm.model.loss import Scorer
from reprolm.model.network import Loss


class Objective(Loss, Protocol):
    """A loss that is a mean over some unit, such as a token or a pair. It must be picklable.

    It trains on the job's stored rows, unless it is also a `batches.MakesBatches`. If it has
    `entries`, they join the run's identity.
    """

    def units(self, batch: Batch) -> Tensor:
        """How many things in this batch the loss is a mean over."""


@dataclass(frozen=True)
class NextToken:
    """The cross-entropy of each token that has a target. Validation leaves out the z-loss."""

    z_loss: float = 0.0
    figures = ("loss",)

    def units(self, batch: Batch) -> Tensor:
        return (batch.rows[:, TARGETS] >= 0).sum()

    def sums(self, head: Scorer, hidden: Tensor, batch: Batch) -> Tensor:
        targets, z_loss = batch.host[:, TARGETS], self.z_loss * torch.is_grad_enabled()
        return head(hidden, targets, torch.ones_like(targets), z_loss)[0][None]
