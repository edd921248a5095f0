"""All of `params.yaml`, and the checks that span stages."""

from operator import attrgetter
from typing import Literal, Self

from pydantic import model_validator

from reprolm.core import credentials, params, phases
from reprolm.core.errors import UserError
from reprolm.core.params import Name, Positive, Settings
from reprolm.data.chat.settings import ChatSplit
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.tokenize.settings import SystemPrompt, TokenizerSettings
from reprolm.evaluate.settings import EvalSettings
from reprolm.export.settings import ExportSettings
from reprolm.model.families import FAMILIES
from reprolm.model.settings import ModelSettings
from reprolm.runtime.settings import ExecutorSettings, HardwareSettings, ParallelSettings
from reprolm.train.loop.settings import BranchFrom, Rate, Seed, Teacher, check_layout
from reprolm.train.phases.finetune_settings import Supervised
from reprolm.train.phases.preference_settings import Alignment
from reprolm.train.phases.pretrain_settings import Pretraining
from reprolm.train.phases.rl_settings import Reinforcement

TRIAL_DOCUMENTS = 200
_MODELS = (".init_from", ".teacher", "eval.baselines", "eval.target")


class PretrainSettings(Teacher, BranchFrom, Pretraining):
    pass


class SftSettings(Teacher, BranchFrom, ChatSplit, SystemPrompt, Supervised):
    sources: list[Name] = []
    """Chat data; an empty list skips the phase."""


class AlignSettings(BranchFrom, ChatSplit, Alignment):
    sources: list[Name] = []
    """Preference data; an empty list skips the phase."""


class RlSettings(BranchFrom, ChatSplit, Reinforcement):
    sources: list[Name] = []
    """Prompts, each with its answer as the reply; an empty list skips the phase."""


class Params(Settings):
    version: Literal[1] = 1
    """The format of this file."""
    recipe: str = "base"
    """The recipe that these values came from. Only a label: change it with `reprolm use`."""
    lr: Rate = 3e-4
    """The peak learning rate of pretraining."""
    seed: Seed = 0
    """Seeds training only, never the splits, MinHash or the tokenizer."""
    trial: bool = False
    """Shrink the run to a few documents and steps."""
    sources: dict[Name, SourceSettings] = {}
    """Your own data, by name: {books: {path: books/*.jsonl}}. Recipes leave it alone."""
    corpus: list[Name] = []
    """The sources to pretrain on, from `sources` or the catalogue."""
    pretokenized: list[Name] = []
    """Sources that are Megatron .bin/.idx already, made with the same tokenizer."""
    budgets: dict[Name, Positive] | None = None
    """A recipe's max_tokens for each source. One that is set in `sources` wins."""
    filter: FilterSettings = FilterSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    model: ModelSettings = ModelSettings()
    pretrain: PretrainSettings = PretrainSettings(epochs=1)
    sft: SftSettings = SftSettings(epochs=1, weight_decay=0.0, micro_batch=4)
    align: AlignSettings = AlignSettings(epochs=1, weight_decay=0.0, micro_batch=2, lr=1e-6)
    rl: RlSettings = RlSettings(
        epochs=1,
        weight_decay=0.0,
        micro_batch=4,
        lr=1e-6,
        schedule="constant",
        compile="none",
        keep_best=False,
        val_tokens=250_000,
        log_every=1,
    )
    eval: EvalSettings = EvalSettings()
    export: ExportSettings = ExportSettings()
    executor: ExecutorSettings = ExecutorSettings()
    parallel: ParallelSettings = ParallelSettings()
    hardware: HardwareSettings = HardwareSettings()

    @property
    def budgeted_sources(self) -> dict[str, SourceSettings]:
        """`sources`, with `budgets` as the max_tokens of those that set none."""
        result = dict(self.sources)
        for name, tokens in (self.budgets or {}).items():
            own = result.get(name, SourceSettings())
            if "max_tokens" not in own.model_fields_set:
                result[name] = own.model_copy(update={"max_tokens": tokens})
        return result

    @model_validator(mode="after")
    def _phases_can_run(self) -> Self:
        if self.pretrain.steps != 0:
            check_layout("pretrain", self.pretrain, self.parallel)
        elif self.model.init_from is None:
            raise ValueError("pretrain.steps=0 leaves random weights. Set model.init_from too.")
        for name in (each.name for each in phases.FINE_TUNING):
            phase = getattr(self, name)
            if not phase.sources:
                continue
            check_layout(name, phase, self.parallel)
            if phase.steps == 0:
                raise ValueError(f"{name}.steps is 0. To skip the phase, set {name}.sources=[].")
            if phase.lora_rank and (self.parallel.tp > 1 or phase.optimizer == "muon"):
                raise ValueError(
                    f"{name}.lora_rank needs parallel.tp=1 and {name}.optimizer=adamw."
                )
        layout = self.parallel
        if self.rl.sources and (layout.engine != "torch" or layout.tp * layout.pp > 1):
            raise ValueError("rl needs parallel.engine=torch, with parallel.tp and .pp at 1.")
        for name in phases.PHASES:
            if getattr(self, name).skip_steps and not getattr(self, name).branch_from:
                raise ValueError(f"{name}.skip_steps needs {name}.branch_from.")
        if self.model.init_from is None:
            model = self.model
            self.parallel.check_shape(model.layers, model.kv_heads, model.ffn, model.experts)
        return self

    @model_validator(mode="after")
    def _data_is_there(self) -> Self:
        names = self.corpus + self.pretokenized
        published = self.tokenizer.init_from or self.model.init_from or self.pretrain.teacher
        if not names and self.pretrain.steps != 0:
            raise ValueError("corpus is empty. List a source, or set pretrain.steps=0.")
        if both := set(self.corpus) & set(self.pretokenized):
            raise ValueError(f"{min(both)} is in both corpus and pretokenized.")
        if self.pretokenized and not published:
            raise ValueError("pretokenized needs tokenizer.init_from: the one that made its ids.")
        _check_mix("pretrain", self.pretrain.mix, names)
        for name in (each.name for each in phases.FINE_TUNING):
            _check_mix(name, getattr(self, name).mix, getattr(self, name).sources)
        if (needed := FAMILIES[self.model.family].tokenizer) and not published:
            raise ValueError(
                f"model.family={self.model.family} needs its own tokenizer, as transformers "
                f"misreads any other. Set tokenizer.init_from={needed}, or another model.family."
            )
        rows = self.model.vocab_size
        if not published and rows is not None and rows < self.tokenizer.vocab_size:
            raise ValueError(
                f"model.vocab_size ({rows}) is below tokenizer.vocab_size "
                f"({self.tokenizer.vocab_size}). Set model.vocab_size=null to follow it."
            )
        return self

    @model_validator(mode="after")
    def _can_be_exported(self) -> Self:
        """With init_from, the shape is the checkpoint's, and resolve checks that."""
        model, formats = self.model, self.export.formats
        tuned = [own for p in phases.FINE_TUNING if (own := getattr(self, p.name)).sources]
        if "adapter" in formats and not (tuned and tuned[-1].lora_rank):
            raise ValueError(
                "export.formats lists adapter, which needs the last phase's lora_rank."
            )
        if model.rope_scaling and "megatron" in formats:
            raise ValueError("model.rope_scaling has no form in Megatron. Leave megatron out.")
        if model.init_from is None:
            if model.activation != "silu" and (others := {"gguf", "megatron"} & set(formats)):
                raise ValueError(f"{min(others)} needs model.activation=silu. Leave it out.")
            qkv = (model.heads + 2 * model.kv_heads) * model.width // model.heads
            self.export.check_shape(
                model.family,
                model.layers,
                model.heads,
                model.kv_heads,
                rows=[qkv, model.ffn],
                experts=model.experts,
                routed=len(set(model.expert_layers)),
                lone_expert=model.active_experts == 1,
            )
        return self


def _check_mix(phase: str, mix: dict[str, float] | None, names: list[str]) -> None:
    if mix is not None and set(mix) != set(names):
        raise ValueError(
            f"{phase}.mix weighs {', '.join(mix) or 'nothing'}, but the sources are "
            f"{', '.join(names) or 'none'}. Give each a weight, or set {phase}.mix=null."
        )
    if mix is not None and not any(mix.values()):
        raise ValueError(f"{phase}.mix needs a weight above 0.")


def check(values: dict[str, object], place: object) -> Params:
    """Typed settings. Every key must be present, as DVC compares the file and not our defaults."""
    settings = params.validate(Params, values, place)
    for key, value in params.flatten(values):
        if key.endswith(_MODELS) and credentials.holds_secret(str(value)):
            raise UserError(f"{place}: {key} holds a login, which git would keep. Export HF_TOKEN.")
    for key in params.keys(Params):
        group, _, name = key.rpartition(".")
        holder = attrgetter(group)(settings) if group else settings
        if name not in holder.model_fields_set or (group and params.look_up(values, group) is None):
            raise UserError(f"{place}: {key} is missing. `reprolm use` restores missing keys.")
    return settings
