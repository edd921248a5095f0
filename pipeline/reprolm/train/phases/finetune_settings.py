"""What the sft, align and rl stages share."""

from typing import Annotated, Literal

from pydantic import Field

from reprolm.core.marks import Through
from reprolm.core.params import Above0, Positive, Settings
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.train.loop.settings import PhaseSettings, Rate, Seed, TeacherWeight, Trial

_Target = Literal["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_Targets = Annotated[list[_Target], Field(min_length=1)]


class FineTuning(PhaseSettings):
    val_tokens: Annotated[Positive, Through("best")] = 1_000_000
    """Validation reads at most about this many tokens of each source."""
    val_every: Annotated[Above0, Through("best")] = 0.2
    """Steps between validations; below 1, a share of the run."""
    keep_best: Annotated[bool, Through("best")] = True
    """Pass on the validated step with the lowest loss; false passes on the last."""
    lr: Rate = 1e-4
    """The peak learning rate of this phase."""
    lora_rank: Annotated[Positive | None, Through("lora")] = None
    """Train LoRA adapters of this rank, merged in the output; null trains every weight."""
    lora_alpha: Annotated[Above0 | None, Through("lora")] = None
    """An adapter is scaled by alpha / rank; null is twice the rank."""
    lora_targets: Annotated[_Targets | None, Through("lora")] = None
    """The linear maps that get an adapter; null is all of them."""
    lora_embeddings: Annotated[bool, Through("lora")] = True
    """With LoRA, also train the embedding and head. A base model needs it to learn to stop."""


class FineTuneParams(Settings):
    seed: Seed
    trial: Trial
    parallel: ParallelSettings
    hardware: HardwareSettings


class Supervised(TeacherWeight, FineTuning):
    pass


class SftParams(FineTuneParams):
    sft: Supervised
