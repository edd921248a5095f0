"""Settings of the eval stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from reprolm.core import phases
from reprolm.core.params import Count, Positive, Settings
from reprolm.data.rows.settings import DocumentMasks, ModelLength
from reprolm.runtime.settings import ExecutorSettings, HardwareDevice

HUMANEVAL = "humaneval"
UNIGRAM = "unigram"
DEVICE = r"^(auto|cpu|(cuda|npu)(:\d+)?)$"

Precision = Literal["auto", "fp32", "bf16", "fp16"]
_Text = Annotated[str, Field(min_length=1)]


class EvalSettings(Settings):
    val_tokens: Positive = 1_000_000
    """The held-out loss reads at most about this many tokens of each source."""
    prompts: list[str] = ["The"]
    """Texts for the pretrained model to continue."""
    chat_prompts: list[str] = ["Hello!"]
    """Messages for the fine-tuned model to answer."""
    sample_tokens: Positive = 80
    """The most tokens in a sample."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU, and bf16 on a GPU that has it."""
    tasks: list[_Text] = []
    """lm-eval tasks, groups or tags; amd-135m for that model's ten; humaneval."""
    task_data: dict[_Text, _Text] = {}
    """Local data for a task: {piqa: piqa.jsonl}, or a folder with a copy of its dataset."""
    task_folder: _Text | None = None
    """A folder with lm-eval task definitions of your own."""
    shots: Count | None = None
    """Solved examples in each prompt; null is each task's own number."""
    limit: Positive | None = None
    """Score only this many examples of each task; null scores all."""
    batch_tokens: Positive = 4096
    """About this many tokens of a task go through the model at once."""
    baselines: list[_Text] = []
    """Other models to score on the tasks: folders, or Hub ids as ID or ID@REVISION."""
    run_code: bool = False
    """Let humaneval run the code that models write. Read docs/evaluation.md first."""
    code_samples: Positive = 1
    """Solutions for each HumanEval problem; 10 adds pass@10, and 100 pass@100."""
    code_temperature: Annotated[float, Field(ge=0)] = 0.0
    """For HumanEval and speculative decoding; 0 takes the likeliest token."""
    code_tokens: Positive = 512
    """The most tokens in a solution."""
    target: _Text | None = None
    """A larger model, named as a baseline is, for which the last phase drafts on HumanEval."""
    target_device: Annotated[str, Field(pattern=DEVICE)] | None = None
    """Such as cpu, cuda or cuda:1; null is the draft's device."""
    target_precision: Precision = "auto"
    """As precision, for the target."""
    draft_tokens: Positive | None = None
    """Tokens that the draft proposes for each pass of the target; null measures the fastest."""

    @field_validator("tasks", "baselines")
    @classmethod
    def _no_repeats(cls, names: list[str]) -> list[str]:
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"lists {twice[0]} twice. Remove one.")
        return names

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if HUMANEVAL in self.tasks and not self.run_code:
            raise ValueError(
                "{section}.tasks lists humaneval, which runs code that a model wrote. Read the "
                "warning in docs/evaluation.md, then set {section}.run_code=true."
            )
        if self.code_samples > 1 and not self.code_temperature:
            raise ValueError(
                "{section}.code_samples is above 1, but at {section}.code_temperature=0 all are "
                "the same. Set it to 0.2 for pass@1, or 0.8 for pass@100."
            )
        if self.baselines and not self.tasks:
            raise ValueError("{section}.baselines are scored on {section}.tasks, which is empty.")
        if taken := {UNIGRAM, *phases.PHASES}.intersection(self.baselines):
            name = min(taken)
            raise ValueError(f"{{section}}.baselines: {name} names one of ours. Write ./{name}.")
        return self

    def for_trial(self) -> Self:
        """A few examples of everything."""
        caps = {"limit": 2, "code_samples": 2, "code_tokens": 16}
        return self.model_copy(update={k: min(getattr(self, k) or v, v) for k, v in caps.items()})


class EvalParams(Settings):
    trial: bool
    eval: EvalSettings
    model: ModelLength
    pretrain: DocumentMasks
    hardware: HardwareDevice
    executor: ExecutorSettings
