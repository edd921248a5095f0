"""What the sft and align stages share."""

from reprolm.core.params import Above0, Positive, Settings
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.train.loop.settings import PhaseSettings, Rate, Seed


class FineTuning(PhaseSettings):
    lr: Rate = 1e-4
    """The peak learning rate of this phase."""
    lora_rank: Positive | None = None
    """Train LoRA adapters of this rank, merged in the output; null trains every weight."""
    lora_alpha: Above0 | None = None
    """An adapter is scaled by alpha / rank; null is twice the rank."""
    lora_embeddings: bool = True
    """With LoRA, also train the embedding and head. A base model needs it to learn to stop."""


class FineTuneParams(Settings):
    seed: Seed
    trial: bool
    parallel: ParallelSettings
    hardware: HardwareSettings


class SftParams(FineTuneParams):
    sft: FineTuning
