"""Where the loop's batches come from: the job's stored rows, or a source of the objective's own."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import torch

from reprolm.data.rows.layout import Dataset, blank_rows, spread
from reprolm.model.batch import Batch
from reprolm.runtime import hardware
from reprolm.train.loop.engine import Engine


class Batches(Protocol):
    """Every rank makes the same calls in the same order, so a source may run the model."""

    def at(self, step: int) -> Batch:
        """This rank's share of a step's batch. Steps count from 0.

        The loop asks only once the engine has the weights that this step will update.
        """

    def held_out(self, source: str) -> Iterator[Batch]:
        """The validation rows of one of `job.val`, in the groups that `engine.measure` takes."""


@runtime_checkable
class Generated(Protocol):
    """Batches that the model writes itself, and that are judged by more than a loss."""

    figures: dict[str, float]
    """Of the newest batch, over all ranks. `tokens` is how many it took."""

    def validate(self) -> dict[str, float]:
        """The held-out figures, with a `val_loss` by which steps rank."""


@runtime_checkable
class MakesBatches(Protocol):
    """An objective that adds fields to the stored rows, or generates rows with the model."""

    def batches(self, engine: Engine, folder: Path) -> Batches:
        """Called with the starting weights, also on a resume. `folder` is the run's."""


def open_batches(engine: Engine, folder: Path) -> Batches:
    objective = engine.job.objective
    if isinstance(objective, MakesBatches):
        return objective.batches(engine, folder)
    return StoredBatches(engine)


class StoredBatches:
    """The rows of `job.data` and `job.val`. A thread reads a step's rows during the step before."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._job = engine, engine.job
        self._reader = ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[Batch]] = {}

    def samples(self, step: int) -> range:
        """The sample numbers of this rank's share of a step. In the last, it may have none."""
        job = self._job
        first = job.sample(step) + self._engine.share * job.rank_batch
        return range(first, min(first + job.rank_batch, job.sample(step + 1)))

    def at(self, step: int) -> Batch:
        batch = (self._ahead.pop(step, None) or self._reader.submit(self._read, step)).result()
        if step + 1 < self._job.steps:
            self._ahead = {step + 1: self._reader.submit(self._read, step + 1)}
        return batch

    def held_out(self, source: str) -> Iterator[Batch]:
        dataset = self._job.val[source]
        return passes(self._engine, dataset, spread(dataset, self._job.phase.val_tokens))

    def _read(self, step: int) -> Batch:
        job = self._job
        rows = _padded(map(job.data.row, self.samples(step)), job.rank_batch, job.data.length)
        return Batch(hardware.staged_for(rows, self._engine.world.device))


def passes(engine: Engine, dataset: Dataset, indices: list[int]) -> Iterator[Batch]:
    """These rows in the groups that `engine.measure` takes, the last one padded with blank rows."""
    size = engine.pass_rows * engine.job.parallel.dp
    for start in range(0, len(indices), size):
        yield Batch(_padded(map(dataset.row, indices[start : start + size]), size, dataset.length))


def _padded(some: Iterable[np.ndarray], count: int, length: int) -> torch.Tensor:
    """These rows, and then blank ones up to `count`."""
    rows = blank_rows(count, length)
    for place, row in enumerate(some):
        rows[place] = row
    return torch.from_numpy(rows)
