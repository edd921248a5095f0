"""The checkpoint that a phase branches from, and what its branch may change. Imports no torch."""

from typing import Any

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.core.phases import Phase
from reprolm.data.rows.vocabulary import optional_json
from reprolm.model import context
from reprolm.model.settings import ModelShape
from reprolm.train.loop.runs import CHECKPOINT_FORMAT, Facts

_CONTEXT = ("model.length", "model.rope_base", "model.rope_scaling")
_FIXED = ("tokenizer", "optimizer", "seed", "start", "lora")


def parent_of(phase: Phase) -> Facts | None:
    """The `name` and the facts of the checkpoint that resolve has pinned, if any."""
    if (spec := optional_json(phase.branch_spec)).get("name") is None:
        return None
    files.check_format(paths.local(spec["name"]), spec["facts"].get("format"), CHECKPOINT_FORMAT)
    return {"name": spec["name"], **spec["facts"]}


def check_parent(phase: str, parent: Facts, ours: Facts) -> None:
    """Refuse what a branch cannot change. `ours` is its identity, or the part that is known."""
    theirs = parent["identity"]
    model = [key for key in ours | theirs if key.startswith("model.") and key not in _CONTEXT]
    for key in (*model, *(key for key in _FIXED if key in ours)):
        if theirs.get(key) != ours.get(key):
            what = "starting model" if key.endswith("start") else key
            raise UserError(
                f"{phase}.branch_from: {parent['name']} was trained with another {what} "
                f"({theirs.get(key)}, now {ours.get(key)}). To take only its weights, use "
                "`reprolm checkpoints export` and model.init_from."
            )
    if ours.get("steps") is not None and ours["steps"] <= parent["step"]:
        raise UserError(
            f"{phase}.branch_from is at step {parent['step']}, and the run ends there or "
            "before. The length counts from the first run's start, so make it longer."
        )


def branch_rope(shape: ModelShape, parent: Facts | None) -> context.Rope | None:
    """The scaled RoPE of a model from scratch, which needs a parent with a shorter context."""
    theirs: Facts = parent["identity"] if parent else {"length": shape.length}
    return shape.rope_scaling and context.rope_for(shape, theirs.get("rope", {}), theirs["length"])


def position(parent: Facts, length: int) -> dict[str, Any]:
    """The parent's `sample`, `skipped` and `drawn`, counted in rows of this length."""

    def rows(count: int) -> int:
        return count * parent["identity"]["length"] // length

    drawn = {name: rows(count) for name, count in parent["drawn"].items()}
    return {"sample": rows(parent["sample"]), "skipped": rows(parent["skipped"]), "drawn": drawn}
