"""Refusing a key that the user has set, and that the other settings leave without effect.

`params.yaml` holds every key, so one counts as set when it differs from what its recipe gives.
"""

import json
from collections.abc import Iterator
from typing import Any

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from reprolm.config.changes import changes_at
from reprolm.config.compose import defaults
from reprolm.config.pipeline import Params
from reprolm.core import files, params, paths, phases
from reprolm.core.errors import UserError, warn
from reprolm.hub import published
from reprolm.model import context
from reprolm.model.families import check_trainable, shape_keys


def check_ignored_keys(settings: Params) -> None:
    """Reads the specs that resolve has pinned."""
    values, standard = dict(params.flatten(settings.model_dump())), dict(params.flatten(defaults()))
    idle = {key: why for key, why in _idle(settings) if values[key] != standard[key]}
    faults = {key: why for key, why in _misleading(settings) if values[key] != standard[key]}
    faults |= _shape(settings)
    if not (idle or faults):
        return
    given = standard | _given_by(settings.recipe)
    for key in (key for key in idle if values[key] != given[key]):
        warn(f"{key} has no effect, as {idle[key]}.")
    unset = {key: (None, given[key], *_given_earlier(key)) for key in faults}
    if faults := {key: why for key, why in faults.items() if values[key] not in unset[key]}:
        lines = [f"{key} is {_typed(values[key])}, but {why}." for key, why in faults.items()]
        words = " ".join(f"'{key}={_typed(given[key])}'" for key in faults)
        lines.append(f"Such a value would be ignored. To take it back: reprolm use {words}")
        raise UserError(f"{paths.PARAMS}: " + "\n  ".join(lines))


def _shape(settings: Params) -> Iterator[tuple[str, str]]:
    """Each shape key that says otherwise than `model.init_from`, which must be trainable."""
    model = settings.model
    try:
        folder = published.fetch(paths.MODEL_SPEC, ["config.json"])
    except UserError:  # A clone that has pulled the model needs none, and `pretrain` would fail.
        return
    if folder is None:
        return
    config, place = files.read_json(folder / "config.json"), f"model.init_from ({model.init_from})"
    check_trainable(config, place)
    shape = shape_keys(config)
    if rope := context.extended(config, model, place):
        shape |= {"rope_base": rope["rope_theta"], "rope_scaling": model.rope_scaling}
    for name, theirs in shape.items():
        if getattr(model, name) != theirs:
            yield f"model.{name}", f"{place} has {_typed(theirs)}"


def _misleading(settings: Params) -> Iterator[tuple[str, str]]:
    """Keys that promise another model than the one that would be trained."""
    tuned = {p.name: getattr(settings, p.name) for p in phases.FINE_TUNING}
    tuned = {name: phase for name, phase in tuned.items() if phase.sources}
    if settings.pretrain.steps == 0:
        yield "pretrain.branch_from", "pretrain.steps is 0"
        if tuned and all(phase.lr != settings.lr for phase in tuned.values()):
            rates = " and ".join(f"{name}.lr" for name in tuned)
            yield "lr", f"there is no pretraining for it to act on. Fine-tuning has {rates}"
    for name in (phase.name for phase in phases.FINE_TUNING if phase.name not in tuned):
        yield f"{name}.branch_from", f"{name}.sources is empty"
    for name in (phase.name for phase in phases.TAUGHT):
        if not getattr(settings, name).teacher:
            yield f"{name}.teacher_weight", f"{name}.teacher is null"
        elif name not in tuned and (name != "pretrain" or settings.pretrain.steps == 0):
            yield f"{name}.teacher", f"{name} does not train"
    if not settings.filter.quality.good:
        yield "filter.quality.keep", "filter.quality.good is empty"
    if not tuned:
        yield "sft.system", "no phase trains on chats"
    for name, phase in tuned.items():
        if not phase.lora_rank:
            for key in ("lora_alpha", "lora_targets", "lora_embeddings"):
                yield f"{name}.{key}", f"without {name}.lora_rank every weight is trained"
    for name in ("model", "tokenizer"):
        if getattr(settings, name).init_from is None:
            yield f"{name}.revision", f"{name}.init_from is null"


def _idle(settings: Params) -> Iterator[tuple[str, str]]:
    """Options of a choice that was not made, which only get a warning.

    Taking one back would change a finished run's fingerprint, and the tokenizer's are rightly left
    over from the run that made a snapshot.
    """
    if settings.tokenizer.init_from or settings.model.init_from or settings.pretrain.teacher:
        for key in ("vocab_size", "sample_bytes"):
            yield f"tokenizer.{key}", "the tokenizer is that of init_from"
    if settings.pretrain.optimizer != "muon":
        yield "pretrain.base_width", "pretrain.optimizer is not muon"
    if settings.model.init_from:
        yield "pretrain.zero_init", "the weights are those of model.init_from"
    for name in phases.PHASES:
        phase = getattr(settings, name)
        if phase.optimizer != "muon":
            yield f"{name}.adamw_lr_ratio", f"{name}.optimizer is not muon"
        if phase.schedule != "wsd":
            yield f"{name}.decay_share", f"{name}.schedule is not wsd"
        if phase.schedule == "constant":
            yield f"{name}.final_lr_ratio", f"{name}.schedule is constant"


def _given_by(recipe: str) -> dict[str, Any]:
    """The dotted keys that a recipe gives. The label may name none."""
    conf = paths.root() / paths.CONF  # `reprolm why` resolves in a folder that has none.
    if not (path := conf / f"recipe/{recipe}.yaml").is_file():
        return {}
    # A shape key in the recipe's own file, rather than in its preset, is set on purpose.
    own = {key for key, _ in params.flatten(params.read_yaml(path)) if key.startswith("model.")}
    with initialize_config_dir(str(conf), version_base=None):
        layers: Any = OmegaConf.to_container(compose(f"recipe/{recipe}"))
    return {key: value for key, value in params.flatten(layers) if key not in own}


def _given_earlier(key: str) -> list[Any]:
    """What an earlier release's default recipe put into `params.yaml` for this key."""
    changes = changes_at(paths.root())
    return [each.old for each in changes if each.key == key and each.new is not None]


def _typed(value: Any) -> str:
    """As `reprolm use` takes it."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
