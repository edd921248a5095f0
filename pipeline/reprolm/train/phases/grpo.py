"""The objective of GRPO (Shao et al., 2024), with the loss of DAPO (Yu et al., 2025).

Each rollout is used for one update, so the policy ratio is 1 and is never clipped. What remains is
a cross-entropy with a weight on each token. There is no KL term, and so no reference model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from reprolm.core import files, paths
from reprolm.data.rows.layout import TARGETS
from reprolm.data.rows.vocabulary import optional_json
from reprolm.model.batch import Batch
from reprolm.model.loss import Scorer
from reprolm.train.loop.batches import Batches
from reprolm.train.loop.engine import Engine
from reprolm.train.phases.rollouts import Rollouts


@dataclass(frozen=True)
class Grpo:
    temperature: float
    tokenizer: Path
    source: str | None = None
    """The text of the file with the user's reward."""
    figures = ("loss",)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        source = optional_json(paths.REWARD_SPEC).get("source")
        return cls(settings["temperature"], paths.TOKENIZER.absolute(), source)

    @property
    def entries(self) -> dict[str, Any]:
        return {"reward_file": files.digest(self.source)} if self.source else {}

    def units(self, batch: Batch) -> Tensor:
        """One for each rank. The weights are already divided by the step's tokens."""
        return torch.tensor(1)

    def sums(self, head: Scorer, hidden: Tensor, batch: Batch) -> Tensor:
        targets = batch.host[:, TARGETS]
        # The engine's warm-up and the trials of `plan` and `doctor` have no advantages.
        weights = (batch.rows[:, TARGETS] >= 0) if batch.reference is None else batch.reference
        surrogate, _ = head(hidden / self.temperature, targets, weights)
        return (surrogate - surrogate.detach() - weights.sum().float())[None]

    def batches(self, engine: Engine, folder: Path) -> Batches:
        return Rollouts(engine, self.tokenizer, self.source)
