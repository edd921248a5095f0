"""Reading `dvc.lock` and `dvc.yaml` without DVC, which takes a second to import."""

import hashlib
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from reprolm.core import git, params, paths

Entry = dict[str, Any]


def locked() -> dict[str, Entry]:
    return _stages(paths.LOCK)


def params_of(entry: Entry) -> dict[str, Any]:
    """The params that a locked stage read, under the names that it declares."""
    return entry.get("params", {}).get(str(paths.PARAMS), {})


def has_read(entry: Entry, file: Path) -> bool:
    """Whether a locked stage read this small file as it is now."""
    md5 = hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()
    return any((dep["path"], dep.get("md5")) == (str(file), md5) for dep in entry.get("deps", []))


def in_step(stages: dict[str, Entry]) -> dict[str, Entry]:
    """A lock's stages, without those that read an output which has been made again since.

    An experiment that stops at a stage still has the baseline's entries for the later ones.
    """
    made = {out["path"]: out.get("md5") for each in stages.values() for out in each.get("outs", [])}
    behind = [
        name
        for name, entry in stages.items()
        if any(made.get(d["path"], d.get("md5")) != d.get("md5") for d in entry.get("deps", []))
    ]
    for name in behind:
        outs = {out["path"] for out in stages[name].get("outs", [])}
        readers = (n for n in stages if any(d["path"] in outs for d in stages[n].get("deps", [])))
        behind += [reader for reader in readers if reader not in behind]
    return {name: entry for name, entry in stages.items() if name not in behind}


def locked_at(commit: str) -> dict[str, Entry]:
    return (YAML(typ="safe").load(git.ask("show", f"{commit}:./{paths.LOCK}")) or {}).get(
        "stages", {}
    )


def frozen() -> set[str]:
    """The frozen stages. DVC freezes those of a `foreach` only together, under its name."""
    graph = _stages(paths.PIPELINE)
    return {name for name, entry in graph.items() if entry.get("do", entry).get("frozen")}


def _stages(path: Path) -> dict[str, Entry]:
    return params.read_yaml(path).get("stages", {}) if path.exists() else {}
