"""Every training that a model's weights have had, for `trace` and the card. Imports no torch."""

from pathlib import Path
from typing import Any

from reprolm.core import files, paths
from reprolm.core.phases import PRETRAIN, Phase
from reprolm.train.loop import runs
from reprolm.train.loop.parents import parent_of, position
from reprolm.train.loop.runs import Facts


def of_new_run(phase: Phase, start: Path | None) -> Facts:
    """What a run and its checkpoints record beyond their identity."""
    manifests = (m for role in phase.roles for m in paths.RAW.glob(f"{role.name}/*/manifest.json"))
    return {
        "sources": runs.source_checksums() if phase == PRETRAIN else {},
        "parent": parent_of(phase),
        "licenses": {m.parent.name: files.read_json(m).get("license") for m in sorted(manifests)},
        "earlier": of_model(start) if start else [],
    }


def of_model(folder: Path) -> list[dict[str, Any]]:
    """The legs of a stored model. One that was trained elsewhere has a single `foreign` one."""
    path = folder / paths.LINEAGE
    return files.read_json(path) if path.exists() else [{"foreign": True}]


def of_checkpoint(phase: str, facts: Facts) -> list[dict[str, Any]]:
    """The legs that lead to a checkpoint, oldest first: one for each run that took steps."""
    lineage, length = facts["lineage"], facts["identity"]["length"]
    earlier, after, before = lineage.get("earlier", []), 0, {}
    if parent := lineage.get("parent"):
        earlier, after = of_checkpoint(phase, parent), parent["step"]
        before = position(parent, length)["drawn"]
    elif "model.start" in facts["identity"] and not earlier:  # Release 0.1 recorded none.
        earlier = [{"foreign": True}]
    sources = [
        {"name": name, "tokens": rows * length, "license": lineage.get("licenses", {}).get(name)}
        for name, drawn in facts["drawn"].items()
        if (rows := drawn - before.get(name, 0))
    ]
    leg = {"phase": phase, "first": after + 1, "last": facts["step"], "length": length}
    return [*earlier, leg | {"sources": sources}]
