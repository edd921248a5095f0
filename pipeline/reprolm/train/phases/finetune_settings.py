"""What the sft and align stages share."""

from typing import Annotated

from reprolm.core.marks import Through
from reprolm.core.params import Above0, Positive, Settings
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.train.loop.settings import PhaseSettings, Rate, Seed, Trial


class FineTuning(PhaseSettings):
    lr: Rate = 1e-4
    """The peak learning rate of this phase."""
    lora_rank: Annotated[Positive | None, Through("lora")] = None
    """Train LoRA adapters of this rank, merged in the output; null trains every weight."""
    lora_alpha: Annotated[Above0 | None, Through("lora")] = None
    """An adapter is scaled by alpha / rank; null is twice the rank."""
    lora_embeddings: Annotated[bool, Through("lora")] = True
    """With LoRA, also train the embedding and head. A base model needs it to learn to stop."""


class FineTuneParams(Settings):
    seed: Seed
    trial: Trial
    parallel: ParallelSettings
    hardware: HardwareSettings


class SftParams(FineTuneParams):
    sft: FineTuning
