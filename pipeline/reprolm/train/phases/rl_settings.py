"""Settings of the rl stage."""

from typing import Annotated

from pydantic import Field

from reprolm.core.marks import HARMLESS
from reprolm.core.params import Above0, Positive
from reprolm.train.phases.finetune_settings import FineTuneParams, FineTuning

REWARDS = ("exact", "math", "code")


class Reinforcement(FineTuning):
    batch: Positive = 16
    """Prompts in a step, over all ranks."""
    reward: str = "exact"
    """exact, math, code, or a function of yours as FILE.py:FUNCTION."""
    reward_seconds: Above0 = 10.0
    """A reward that takes longer on a completion counts as a fault."""
    samples: Annotated[Positive, Field(ge=2)] = 8
    """Completions of each prompt, which are compared with each other."""
    temperature: Above0 = 1.0
    """Of the completions, in validation too."""
    max_tokens: Positive = 256
    """The longest completion. With its prompt it must also fit in model.length."""
    sample_batch: Annotated[Positive, HARMLESS] = 128
    """The most completions that a device writes at once."""
    patience: Annotated[Positive | None, HARMLESS] = 20
    """Stop after this many steps in which no prompt's rewards differ; null goes on."""


class RlParams(FineTuneParams):
    rl: Reinforcement
