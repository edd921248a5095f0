"""The learning rate of each step."""

import math
from dataclasses import dataclass

from reprolm.train.loop.settings import PhaseSettings


@dataclass(frozen=True)
class Schedule:
    peak: float
    steps: int
    phase: PhaseSettings

    def lr(self, step: int) -> float:
        """The rate of a step, counted from 0. Neither the first nor the last has a rate of 0."""
        phase = self.phase
        warmup = round(phase.warmup * self.steps if phase.warmup < 1 else phase.warmup)
        if step < warmup:
            return self.peak * (step + 1) / warmup
        if phase.schedule == "cosine":
            height = (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2
        elif phase.schedule == "wsd":
            decay = min(round(phase.decay_share * self.steps), self.steps - warmup)
            height = min(1.0, (self.steps - step) / max(decay, 1))
        else:
            height = 1.0
        return self.peak * (phase.final_lr_ratio + (1 - phase.final_lr_ratio) * height)
