"""The checks that a training stage is given. `doctor/preflight.py` implements them."""

from typing import Protocol

import torch

from reprolm.runtime.world import World
from reprolm.train.loop.runs import Run
from reprolm.train.loop.training_job import Job


class Checks(Protocol):
    """The stage script passes them in, so that an edit of a check reruns no training.

    A check that fails raises `UserError`. The last two go to the ranks, and must be picklable.
    """

    def check_machine(self, job: Job, ranks: int) -> None:
        """Check the launcher's set-up, before it takes a device. `ranks` is this node's share."""

    def fit_memory(self, job: Job, device: torch.device, ranks: int) -> Job:
        """Return the job with a number for `micro_batch: auto`, and warn if it will not fit."""

    def check_disk(self, job: Job, run: Run) -> None:
        """Check that there is room for the checkpoints and the model."""

    def check_rank(self, job: Job, world: World) -> None:
        """Check one rank's node and kernels, before its first step."""

    def memory_advice(self, job: Job, device: torch.device) -> str:
        """The message for a rank that has run out of memory."""
