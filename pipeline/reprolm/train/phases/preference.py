"""The objective of DPO (Rafailov et al., 2023).

The reference model is the starting one. Its margin on each pair is taken once, before the first
step, and kept with the run. So it cannot drift or be lost in a resume, and takes no device memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from reprolm.core import files
from reprolm.core.errors import Stopped
from reprolm.core.progress import Progress
from reprolm.data.rows.layout import POSITIONS, TARGETS, Dataset, spread
from reprolm.train.loop.engine import Engine
from reprolm.train.loop.objective import Scorer
from reprolm.train.loop.runs import REFERENCES
from reprolm.train.loop.validation import passes

# A fourth line of each row holds its pairs' reference margins, as the bits of float64s. That way
# they stay with their row through micro-batches and pipelines.
REFERENCE = 3
Margins = dict[int, np.ndarray]


def _replies(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's pair within its row, and 1 in a chosen reply, -1 in a rejected one, or 0."""
    segment = (rows[:, POSITIONS] == 0).cumsum(1) - 1
    return segment // 2, (1 - 2 * (segment % 2)) * (rows[:, TARGETS] >= 0)


def _by_pair(values: Tensor, pair: Tensor) -> Tensor:
    # A reply's log-probability is in the hundreds, and the margin a small difference of four.
    return torch.zeros_like(values, dtype=torch.float64).scatter_add_(1, pair, values.double())


@dataclass
class Preference:
    beta: float
    figures = ("loss", "margin", "accuracy")
    _watched: list[Tensor] | None = field(default=None, init=False)

    def units(self, rows: Tensor) -> Tensor:
        pair, side = _replies(rows)
        return (_by_pair(side.abs(), pair) > 0).sum()

    def sums(self, head: Scorer, hidden: Tensor, rows: Tensor) -> Tensor:
        pair, side = _replies(rows)
        with torch.no_grad():
            _, losses = head(hidden, rows[:, TARGETS], side)
        ahead, present = _by_pair(-losses * side, pair), _by_pair(side.abs(), pair) > 0
        if self._watched is not None:
            self._watched.append(ahead)
        reference = rows[:, REFERENCE].view(torch.float64) if rows.shape[1] > REFERENCE else ahead
        margin = self.beta * (ahead - reference)
        sums = (
            (torch.stack([-logsigmoid(margin), margin, margin > 0]) * present).sum((1, 2)).float()
        )
        if torch.is_grad_enabled():
            # DPO's gradient is that of a cross-entropy with this weight on each token.
            weights = self.beta * torch.sigmoid(-margin).gather(1, pair) * side
            surrogate, _ = head(hidden, rows[:, TARGETS], weights)
            sums = torch.cat([sums[:1] + (surrogate - surrogate.detach()), sums[1:]])
        return sums

    def prepare(self, engine: Engine, folder: Path) -> None:
        job, drawn = engine.job, dict[str, set[int]]()
        for name, index in map(job.data.locate, range(job.sample(job.steps))):
            drawn.setdefault(name, set()).add(index)
        train = {name: sorted(drawn.get(name, ())) for name in job.data.sources}
        val = {name: spread(rows, job.phase.val_tokens) for name, rows in job.val.items()}
        sources = self._referenced(engine, job.data.sources, train, folder / REFERENCES / "train")
        held_out = self._referenced(
            engine, job.val, val, folder / REFERENCES / f"val-{job.phase.val_tokens}"
        )
        engine.job = replace(job, data=replace(job.data, sources=sources), val=held_out)

    def _referenced(
        self,
        engine: Engine,
        sources: Mapping[str, Dataset],
        wanted: dict[str, list[int]],
        folder: Path,
    ) -> dict[str, Dataset]:
        result: dict[str, Dataset] = {}
        for name, dataset in sources.items():
            path = folder / f"{name}.npy"
            table = np.load(path) if path.exists() else np.zeros((0, 0))
            table = table[: min(engine.world.gather(len(table)))]
            if len(table) < len(wanted[name]):
                table = self._measure(engine, dataset, wanted[name], list(table))
                if engine.world.leads:
                    with files.atomic(path) as partial, partial.open("wb") as file:
                        np.save(file, table)
            if len(table) < len(wanted[name]):
                raise Stopped(
                    f"{engine.job.name}: stopped before the first step. `dvc repro` resumes."
                )
            result[name] = _Referenced(dataset, dict(zip(wanted[name], table, strict=True)))
        return result

    def _measure(
        self, engine: Engine, dataset: Dataset, indices: list[int], found: list[np.ndarray]
    ) -> np.ndarray:
        """A line of margins for each of these rows, going on from `found` until asked to stop."""
        world = engine.world
        speaks = engine.network.last and world.rank % engine.job.parallel.tp == 0
        with Progress("reference", len(indices), "seq", len(found), world.leads) as progress:
            for rows in passes(engine, dataset, indices[len(found) :]):
                self._watched = []
                engine.measure(rows)
                mine = torch.cat(self._watched).cpu().numpy() if speaks else None
                self._watched = None
                margins = np.concatenate([part for part in world.gather(mine) if part is not None])
                lines = [
                    np.trim_zeros(line, "b").copy() for line in margins[: len(indices) - len(found)]
                ]
                found += lines
                progress.advance(len(lines))
                if world.any(world.stop_requested)[0]:
                    break
        table = np.zeros((len(found), max(map(len, found), default=0)))
        for line, margins in zip(table, found, strict=True):
            line[: len(margins)] = margins
        return table


class _Referenced:
    def __init__(self, dataset: Dataset, margins: Margins) -> None:
        self.length, self._dataset, self._margins = dataset.length, dataset, margins

    def __len__(self) -> int:
        return len(self._dataset)

    def row(self, index: int) -> np.ndarray:
        line = np.pad(self._margins[index], (0, self.length - len(self._margins[index])))
        return np.vstack([self._dataset.row(index), line.view(np.int64)])
