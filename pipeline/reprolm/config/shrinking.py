"""Cutting any settings down to a minute on a CPU, with the choices in them left as they are."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from reprolm.config.compose import LENGTHS
from reprolm.core import phases
from reprolm.core.params import look_up
from reprolm.train.loop.settings import TeacherWeight

WIDTH, LAYERS, LENGTH, VOCABULARY = 64, 2, 128, 1024
_SOURCE_TOKENS, _MOST_SOURCES = 200_000, 3
_STEPS, _BATCH = {"pretrain": 160, "sft": 16, "align": 8}, {"pretrain": 8, "sft": 4, "align": 2}
# The head of a published tokenizer outweighs all else, and chats are rarely shorter.
FEW_STEPS, _CHAT_LENGTH = 24, 256
Values = dict[str, Any]


def shrunk(given: Values, keep: Sequence[str] = ()) -> Values:
    """A tiny model of the same family, on the start of the same sources, by the same methods.

    A published model cannot shrink, so a tiny one with its tokenizer is pretrained in its place.
    The keys that no recipe resets stay as they are, or the cuts would outlive this trial. So
    does each number among the keys in `keep`.
    """
    values = deepcopy(given)
    narrowing = max(values["model"]["width"] / WIDTH, 1)
    _model(values)
    _data(values)
    _layout(values)
    for name in phases.PHASES:
        _phase(values, name, narrowing)
    values["eval"] |= {"val_tokens": 16384, "sample_tokens": 16, "precision": "fp32", "tasks": []}
    values["eval"] |= {"task_data": {}, "task_folder": None, "baselines": [], "target": None}
    values["export"] |= {"megatron_tp": 1, "megatron_pp": 1}
    for key in (key for key in keep if isinstance(look_up(given, key), int | float)):
        section, _, name = key.rpartition(".")
        if holder := look_up(values, section) if section else values:
            holder |= dict.fromkeys(LENGTHS) if name in LENGTHS else {}
            holder[name] = look_up(given, key)
    return values


def _model(values: Values) -> None:
    model, tokenizer = values["model"], values["tokenizer"]
    if model["init_from"] and not tokenizer["init_from"]:
        tokenizer |= {key: model[key] for key in ("init_from", "revision")}
    if (teacher := values["pretrain"]["teacher"]) and not tokenizer["init_from"]:
        name, _, revision = teacher.partition("@")
        tokenizer |= {"init_from": name, "revision": revision or None}
    for phase in phases.TAUGHT:  # Nor can a teacher shrink.
        values[phase.name] |= {"teacher": None} | TeacherWeight().model_dump()
    if not tokenizer["init_from"]:
        tokenizer["vocab_size"] = min(tokenizer["vocab_size"], VOCABULARY)
    own_chats = any(
        not name.startswith("demo-")
        for phase in phases.FINE_TUNING
        for name in values[phase.name]["sources"]
    )
    everywhere = len(set(model["expert_layers"])) == model["layers"]
    model |= {
        "init_from": None,
        "revision": None,
        "length": min(model["length"], _CHAT_LENGTH if own_chats else LENGTH),
        "width": WIDTH,
        "layers": LAYERS,
        "heads": 4,
        "kv_heads": 4 if model["kv_heads"] == model["heads"] else 2,
        "ffn": 2 * WIDTH,
        "vocab_size": None,
        "rope_scaling": None,
    }
    if model["experts"]:
        model["expert_layers"] = list(range(0 if everywhere else 1, LAYERS))
        model |= {
            "experts": min(model["experts"], 4),
            "active_experts": min(model["active_experts"], 2),
        }


def _data(values: Values) -> None:
    """Each source is a stage, so only the first few stay. Token files cannot be read in part."""
    mix, quality = values["pretrain"]["mix"] or {}, values["filter"]["quality"]
    corpus = [name for name in values["corpus"] if mix.get(name, 1)][:_MOST_SOURCES]
    values["pretrain"]["mix"] = {name: mix[name] for name in corpus if mix} or None
    values |= {"corpus": corpus or ["sotu-early"], "pretokenized": []}
    budgets = dict.fromkeys(corpus + quality["good"] + quality["bad"], _SOURCE_TOKENS)
    for phase in phases.FINE_TUNING:
        budgets |= dict.fromkeys(values[phase.name]["sources"], _SOURCE_TOKENS // 2)
        values[phase.name] |= {"max_lost_share": 1.0, "val_share": 0.25}
    values["budgets"] = budgets or None
    values["filter"] |= {"val_share": max(values["filter"]["val_share"], 0.05), "benchmarks": []}


def _layout(values: Values) -> None:
    """Two ranks at most, which still go through the same engine."""
    parallel = values["parallel"]
    parallel["ranks"], parallel["pp"] = min(parallel["ranks"], 2), min(parallel["pp"], 2)
    parallel["tp"] = min(parallel["tp"], 2 // parallel["pp"])
    values["executor"] = {"workers": None, "ray": None}


def _phase(values: Values, name: str, narrowing: float) -> None:
    phase, steps = values[name], _STEPS.get(name, 8)
    steps = min(steps, FEW_STEPS) if values["tokenizer"]["init_from"] else steps
    phase |= {"steps": steps, "tokens": None, "epochs": None, "branch_from": None, "skip_steps": 0}
    phase |= dict.fromkeys(("batch", "micro_batch"), _BATCH.get(name, 2))
    phase |= {"precision": "fp32", "compile": "none", "val_tokens": 4096, "val_every": 0.5}
    phase |= {"log_every": max(1, steps // 16), "checkpoint_every": 1000, "keep_every": None}
    if name == phases.SFT.name or not values[phases.SFT.name]["sources"]:
        phase |= {"lora_embeddings": True} if "lora_rank" in phase else {}  # It starts as a base.
    phase |= {"max_tokens": min(phase["max_tokens"], 16)} if "max_tokens" in phase else {}
    if phase["warmup"] >= 1:
        phase["warmup"] = 0.05
    # The best rate grows as a model narrows. Scaled so, one that is too large stays too large.
    power = 1 if phase["optimizer"] == "adamw" else 0 if phase.get("base_width") else 0.5
    holder = phase if "lr" in phase else values
    holder["lr"] = min(float(f"{holder['lr'] * narrowing**power:.3g}"), 0.99)
