"""What every engine does in the same way: weighting the loss, and summing figures over ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from reprolm.model.batch import Batch, send
from reprolm.model.network import Loss, Network
from reprolm.model.precision import choose_dtype
from reprolm.runtime.world import World
from reprolm.train.loop.readback import read_later
from reprolm.train.loop.training_job import Job

State = dict[str, Tensor]
Figures = dict[str, float]


class Engine(ABC):
    """One rank's part of the network and its optimizer. All ranks call each method together."""

    def __init__(self, job: Job, world: World) -> None:
        self.job, self.world = job, world
        layout = job.parallel
        # Ranks are ordered by pipeline stage, then data share, then tensor share.
        self.stage, within = divmod(world.rank, layout.dp * layout.tp)
        self.share = within // layout.tp
        self.dtype = choose_dtype(job.phase.precision, world.device)
        self.network = Network(
            job.config, self.dtype, job.masked, job.phase.recompute, self.stage, layout.pp, job.lora
        )
        self.network.objective = job.objective
        self.pass_rows = job.rank_batch if layout.pp > 1 else job.micro_batch
        """The rows of a rank in the smallest pass that this layout can make."""

    def start(self, step: int, batch: Batch, lr: float) -> Callable[[], Figures]:
        """Queue a step that learns from this rank's share of a batch.

        Calling the result waits for that step, and gives every rank the figures of the whole batch.
        """
        layout, size = self.job.parallel, self.job.sample(step + 1) - self.job.sample(step)
        units = self.world.sum(send(self.job.objective.units(batch), self.world.device))
        units = (units // (layout.tp * layout.pp)).double()
        # Each token counts the same, wherever it falls. Gradients are then averaged over ranks.
        self.network.loss_weight = (torch.full_like(units, layout.dp) / units).float()
        self.network.row_weight = layout.dp / size
        self._backward(batch.to(self.world.device))
        norm = self._update(step, lr)
        results = read_later(torch.cat([torch.stack([units, norm]), self._tally().double()]))
        return lambda: {**self._figures(size, *results()), "lr": lr}

    def step(self, step: int, batch: Batch, lr: float) -> Figures:
        """Start a step, and wait for its figures."""
        return self.start(step, batch, lr)()

    def _figures(self, rows: int, units: float, norm: float, *tally: float) -> Figures:
        names = self.job.objective.figures
        figures = {name: total / units for name, total in zip(names, tally, strict=False)}
        if routing := tally[len(names) :]:
            figures["balance_loss"] = routing[0] / rows
            figures |= {f"expert_load.{n}": load / rows for n, load in enumerate(routing[1:])}
        return {**figures, "grad_norm": norm}

    def measure(self, batch: Batch, objective: Loss | None = None) -> dict[str, float]:
        """Sum an objective's figures, with no gradient, over `pass_rows` x `parallel.dp` rows.

        Every rank passes the same batch, and runs its own share of it.
        """
        self.world.alive()
        self.network.objective = objective or self.job.objective
        with torch.no_grad():
            self._forward(batch.split(self.pass_rows)[self.share].to(self.world.device))
        sums = dict(zip(self.network.objective.figures, self._tally().tolist(), strict=False))
        self.network.objective = self.job.objective
        return sums

    def _tally(self) -> Tensor:
        """The objective's sums, then the experts' figures, since the last call, over all ranks."""
        return self.world.sum(self.network.take_tally(self.world.device)) / self.job.parallel.tp

    def _warm_up(self) -> None:
        """A step that changes nothing, so that the first real one is like any other.

        It compiles, creates lazy optimizer state, and lets DDP settle its buckets, whose order
        would otherwise make a resumed run's first step differ in its last bits.
        """
        batch = Batch.for_warm_up(self.pass_rows, self.job.data.length, self.job.masked)
        self._backward(batch.to(self.world.device))
        self._update(0, 0.0)
        self._tally()

    def _compile(self, layers: bool = True) -> None:
        if self.job.phase.compile != "none":
            self.network.compile_parts(self.job.phase.compile, layers)

    @abstractmethod
    def _forward(self, batch: Batch) -> None: ...

    @abstractmethod
    def _backward(self, batch: Batch) -> None:
        """Forward and backward, a micro-batch at a time."""

    @abstractmethod
    def _update(self, step: int, lr: float) -> Tensor:
        """Clip, step the optimizer and clear the gradients.

        Returns their norm before clipping, in float64 on the device.
        """

    @abstractmethod
    def state(self) -> State:
        """This rank's part of the trained weights and optimizer state, by checkpoint key."""

    @abstractmethod
    def restore(self, read_into: Callable[[State], None]) -> None:
        """Load a checkpoint: `read_into` fills the tensors of a state in place."""
