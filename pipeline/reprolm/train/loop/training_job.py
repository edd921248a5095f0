"""All that a rank needs to know to train."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from transformers import PreTrainedConfig

from reprolm.data.rows.layout import Dataset
from reprolm.model import weights
from reprolm.model.lora import Lora
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.train.loop.mixture import Mixture
from reprolm.train.loop.objective import NextToken, Objective
from reprolm.train.loop.settings import PhaseSettings


@dataclass(frozen=True)
class Branch:
    """A checkpoint of another run to go on from."""

    checkpoint: Path
    step: int
    sample: int
    skipped: int = 0
    """How many of the samples before `sample` were passed over."""


@dataclass(frozen=True)
class Job:
    """A phase's model, data and settings. It is pickled and sent to the ranks."""

    name: str
    """Of the phase, as in `core/phases.py`."""
    config: PreTrainedConfig
    start: Path | None
    """A folder of starting weights; None draws them from the seed."""
    data: Mixture
    val: Mapping[str, Dataset]
    masked: bool
    """Whether attention stays within each document or conversation of a row."""
    token_bytes: np.ndarray
    """The UTF-8 length of each token, for bits per byte."""
    lr: float
    steps: int
    phase: PhaseSettings
    parallel: ParallelSettings
    hardware: HardwareSettings
    objective: Objective = field(default_factory=NextToken)
    lora: Lora | None = None
    branch: Branch | None = None
    padding: int = 0
    """Blank rows at the end of the last batch. They are no samples, and carry no weight."""
    keep_best: bool = False
    """Whether the validated step with the lowest loss is passed on, rather than the last."""
    zero_init: bool = False
    base_width: int | None = None
    muon_by_gram: bool = True
    """Whether Muon may take its cheaper way, which rounds otherwise. A run keeps to one way."""

    def starting_weights(self) -> weights.Weights:
        drawn = weights.random_weights(self.config, self.data.seed, self.lora, self.zero_init)
        if self.start is None:
            return drawn
        stored = weights.stored_weights(self.config, self.start)
        return lambda name: drawn(name) if ".lora_" in name else stored(name)

    def sample(self, step: int) -> int:
        """The number of a step's first sample. It is all that a resume needs to find its data."""
        first_step, first = (self.branch.step, self.branch.sample) if self.branch else (0, 0)
        return first + (step - first_step) * self.phase.batch - self.padding * (step == self.steps)

    @property
    def first_step(self) -> int:
        return self.branch.step if self.branch else 0

    @property
    def val_every(self) -> int:
        every = self.phase.val_every
        return max(1, round(every * self.steps if every < 1 else every))

    @property
    def skipped(self) -> int:
        return self.branch.skipped if self.branch else 0

    def epochs(self) -> dict[str, float]:
        """How often each source will have been read by the end."""
        drawn = self.data.drawn(self.sample(self.steps))
        return {name: drawn.get(name, 0) / len(rows) for name, rows in self.data.sources.items()}

    @property
    def muon_scale(self) -> float:
        """Muon's rate as a multiple of `lr`. It holds the update's spectral norm across widths."""
        return (self.base_width / self.config.hidden_size) ** 0.5 if self.base_width else 1.0

    @property
    def head_size(self) -> int:
        config = self.config
        return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads

    @property
    def rank_batch(self) -> int:
        return self.phase.batch // self.parallel.dp

    @property
    def micro_batches(self) -> list[int]:
        """The sizes that divide a rank's share and fill a pipeline, largest first."""
        limit = max(1, self.rank_batch // self.parallel.pp)
        return [size for size in range(limit, 0, -1) if self.rank_batch % size == 0]

    @cached_property
    def micro_batch(self) -> int:
        limit = self.phase.micro_batch
        assert limit != "auto", "Checks.fit_memory settles it"
        return next(size for size in self.micro_batches if size <= limit)

    def changed(self, **phase: object) -> Self:
        """A copy with other values for these settings of its phase."""
        return replace(self, phase=self.phase.model_copy(update=phase))
