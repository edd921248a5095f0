"""Settings that every training phase has."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, WrapValidator, model_validator

from reprolm.core.marks import HARMLESS, Through
from reprolm.core.params import Above0, Count, Name, Positive, Settings, Share
from reprolm.runtime.settings import ParallelSettings

Rate = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[Count, Field(lt=2**63)]
Trial = Annotated[bool, Through("steps")]
Beta = Annotated[float, Field(ge=0, lt=1)]


def _size_or_auto(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:  # It would complain once for each of the two.
        raise ValueError(f"{value!r} should be a whole number above 0, or auto.") from None


class PhaseSettings(Settings):
    steps: Annotated[Count | None, Through("steps")] = None
    """The length. Set exactly one of steps, tokens and epochs."""
    tokens: Annotated[Positive | None, Through("steps")] = None
    """Rounded up to a whole step."""
    epochs: Annotated[Above0 | None, Through("steps")] = None
    """Passes over the data. The last batch may be a short one."""
    drop_last: Annotated[bool, Through("padding")] = False
    """With epochs: leave out a short last batch, or fill it with repeats if it is the only one."""
    batch: Positive = 16
    """Sequences in a step, over all ranks."""
    micro_batch: Annotated[Positive | Literal["auto"], WrapValidator(_size_or_auto), HARMLESS] = 16
    """The most sequences that a device takes at once, or auto. It never changes the gradient."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """With muon, the layers' matrices use Muon and the rest AdamW."""
    adamw_lr_ratio: Above0 = 1.0
    """With muon: the learning rate of the AdamW parameters, as a multiple of the peak rate."""
    betas: Annotated[list[Beta], Field(min_length=2, max_length=2)] = [0.9, 0.95]
    """The decay rates of AdamW's two moments."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    """For matrices and embeddings; norms and biases have none."""
    clip: Above0 | None = 1.0
    """The largest gradient norm; null never clips."""
    schedule: Literal["cosine", "constant", "wsd"] = "cosine"
    """What follows the warm-up. wsd holds the peak, then falls in a line."""
    warmup: Annotated[float, Field(ge=0)] = 0.05
    """Steps of warm-up; below 1, a share of the run."""
    decay_share: Share = 0.2
    """With wsd: the share of the run over which the rate falls."""
    final_lr_ratio: Share = 0.1
    """Where cosine and wsd end, as a multiple of the peak rate."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """auto is bf16 where the processor has it. Master weights are always fp32."""
    compile: Annotated[Literal["none", "default", "max-autotune"], HARMLESS] = "default"
    """The torch.compile mode."""
    recompute: Annotated[bool, HARMLESS] = False
    """Recompute each layer in the backward pass, to save memory."""
    mix: Annotated[dict[Name, Annotated[float, Field(ge=0)]] | None, Through("mix")] = None
    """A weight for each source, as its share of the sequences; null weighs them by their size."""
    skip_steps: Annotated[Count, Through("skip")] = 0
    """With branch_from: leave out this many batches, to pass a loss spike."""
    val_tokens: Annotated[Positive, HARMLESS] = 1_000_000
    """Validation reads at most about this many tokens of each source."""
    val_every: Annotated[Above0, HARMLESS] = 1000
    """Steps between validations; below 1, a share of the run."""
    log_every: Annotated[Positive, HARMLESS] = 10
    """Steps between points of the curves. This and the next four keys rerun nothing."""
    checkpoint_every: Annotated[Positive, HARMLESS] = 1000
    """Steps between checkpoints."""
    checkpoint_minutes: Annotated[Above0 | None, HARMLESS] = 30.0
    """A checkpoint is also due after this long; null goes by steps alone."""
    keep_last: Annotated[Positive, HARMLESS] = 2
    """How many of the newest checkpoints stay."""
    keep_every: Annotated[Positive | None, HARMLESS] = None
    """A checkpoint is made and kept for good at each multiple of this step."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        chosen = [name for name in ("steps", "tokens", "epochs") if getattr(self, name) is not None]
        if len(chosen) != 1:
            raise ValueError(
                "set exactly one of {section}.steps, {section}.tokens and {section}.epochs, and "
                f"the others to null (set now: {', '.join(chosen) or 'none'})."
            )
        return self


class BranchFrom(Settings):
    """Only resolve reads this key. A stage reads the spec that it pins."""

    branch_from: str | None = None
    """A checkpoint to go on from, with its optimizer state and data position; or last."""


class TeacherWeight(Settings):
    teacher_weight: Annotated[float, Field(gt=0, le=1), Through("taught")] = 0.5
    """With a teacher: the divergence's share of the loss. The rest is the text's cross-entropy."""


class Teacher(Settings):
    """As `BranchFrom`."""

    teacher: str | None = None
    """A model to distil from, with the same vocabulary: a folder, or a Hub id or ID@REVISION."""


def check_layout(name: str, phase: PhaseSettings, parallel: ParallelSettings) -> None:
    if phase.batch % parallel.dp:
        raise ValueError(
            f"{name}.batch ({phase.batch}) must be a multiple of the {parallel.dp} ranks that "
            "split it (parallel.ranks / tp / pp)."
        )
    if phase.optimizer == "muon" and parallel.engine == "deepspeed":
        raise ValueError(
            f"{name}.optimizer=muon needs parallel.engine=torch, as DeepSpeed's Muon is wrong "
            f"with clipping. Or set {name}.optimizer=adamw."
        )
