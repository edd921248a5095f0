"""The learning rate of each step."""

import math
from dataclasses import dataclass

from reprolm.train.loop.settings import PhaseSettings


@dataclass(frozen=True)
class Schedule:
    peak: float
    steps: int
    phase: PhaseSettings

    @property
    def warmup(self) -> int:
        return round(self.phase.warmup * (self.steps if self.phase.warmup < 1 else 1))

    @property
    def decay(self) -> int:
        """Over how many last steps a wsd rate falls."""
        return min(round(self.phase.decay_share * self.steps), self.steps - self.warmup)

    def lr(self, step: int) -> float:
        """The rate of a step, counted from 0. Neither the first nor the last has a rate of 0."""
        phase, warmup = self.phase, self.warmup
        if step < warmup:
            return self.peak * (step + 1) / warmup
        if phase.schedule == "cosine":
            height = (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2
        elif phase.schedule == "wsd":
            height = min(1.0, (self.steps - step) / max(self.decay, 1))
        else:
            height = 1.0
        return self.peak * (phase.final_lr_ratio + (1 - phase.final_lr_ratio) * height)
