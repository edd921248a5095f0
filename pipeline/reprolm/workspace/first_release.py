"""What is particular to workspaces of release 0.1."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reprolm.config.source_specs import HUB_KEYS
from reprolm.core import dvc_files, files, git, paths, phases
from reprolm.core.errors import UserError
from reprolm.workspace import dvc_lock

COMMIT = "38c05d563f48552e0b8abc0b22784ab7ea189f93"
_FILES = (
    ".dockerignore", ".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitignore", "CHANGELOG.md",
    "Dockerfile.rocm", "LICENSE", "Makefile", "README.md", "deploy", "docs", "dvc.yaml", "pipeline",
    "pyproject.toml", "requirements", "stages",
)  # fmt: skip
_DIGEST = "d51a64ca19e6d696fcbf6aec69fa719c9c6d115ca1b3f65ee0c878b1431ab89a"
# Every stage depended on it, and now none does.
_OLD_DEP = "pipeline/reprolm/core"
_BENCHMARKS = "data/raw/benchmarks"
_NEW_INPUTS = {
    "filter": {_BENCHMARKS, "data/raw/good", "data/raw/bad", str(paths.RULES_SPEC)},
    "tokenize": {_BENCHMARKS, "data/raw/corpus", "data/raw/protected"},
    "chat": {_BENCHMARKS},
    "pairs": {_BENCHMARKS, "data/chat/sft"},
    "pretrain": {str(phases.PRETRAIN.teacher_spec)},
    "sft": {str(phases.SFT.teacher_spec), str(phases.SFT.branch_spec)},
    "align": {str(phases.ALIGN.branch_spec)},
}


def is_held_by(commit: str) -> bool:
    """Whether a commit has this release's files unedited, whatever was done to its history."""
    listed = git.ask("ls-tree", "-r", commit, "--", *_FILES).splitlines()
    without_modes = [line.partition(" ")[2] for line in listed]
    return files.digest(without_modes) == _DIGEST


def require_upgraded() -> None:
    """Refuse to fetch and train everything again after the code of release 0.1 was replaced."""
    if not paths.LOCK.exists() or _OLD_DEP not in paths.LOCK.read_text():
        return
    locked = dvc_files.locked()
    costly = {*phases.PHASES, *(role.download for role in phases.ROLES.values())}
    entries = (entry for name, entry in locked.items() if name.partition("@")[0] in costly)
    deps = (dep["path"] for entry in entries for dep in entry.get("deps", []))
    if _OLD_DEP in deps:
        raise UserError(
            f"{paths.LOCK} was written by reprolm 0.1, so every stage would run again. "
            "`reprolm upgrade` keeps the finished ones."
        )


def mark_upgraded(locked: dict[str, Any]) -> None:
    """Let a stage that the upgrade leaves stale pass `require_upgraded`."""
    if "deps" in locked:
        locked["deps"] = [dep for dep in locked["deps"] if dep["path"] != _OLD_DEP]


def lock_new_inputs(repo: Any, locked: dict[str, Any]) -> None:
    """Lock the folders that a stage has come to depend on, as other stages saw them.

    What release 0.1 did not have, such as benchmarks or rules, is today an empty folder or spec.
    """
    specs: dict[Path, dict[str, Any]] = {paths.RULES_SPEC: {}}
    specs |= {
        p.branch_spec: {"key": f"{p.name}.branch_from", "name": None} for p in phases.FINE_TUNING
    }
    specs |= {p.teacher_spec: {"key": f"{p.name}.teacher", "name": None} for p in phases.TAUGHT}
    folders = [paths.RAW / name for name in ("benchmarks", "good", "bad")]
    with tempfile.TemporaryDirectory() as root:
        for folder in folders:
            files.keep_folder(root / folder)
        for path, spec in specs.items():
            files.write_json(root / path, spec)
        known = {str(p): dvc_lock.hashed(repo, str(p), Path(root)) for p in (*folders, *specs)}
    for path in (path for path in specs if locked and not path.exists()):
        files.write_json(path, specs[path])
    for folder in (folder for folder in folders[1:] if locked and not folder.exists()):
        files.keep_folder(folder)  # As resolve would. The first is a stage's output.
    seen = (*locked.get("filter", {}).get("deps", []), *locked.get("chat", {}).get("outs", []))
    known |= {each["path"]: each for each in seen}
    for stage in locked.keys() & _NEW_INPUTS.keys():
        deps = locked[stage].get("deps", [])
        new = (known.keys() & _NEW_INPUTS[stage]) - {dep["path"] for dep in deps}
        locked[stage]["deps"] = [*deps, *(dict(known[path]) for path in sorted(new))]


def unpinned_specs() -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Each download from a hub, with its spec's path, and that spec with the commit that it read.

    Release 0.1 noted the commit only in the download's manifest.
    """
    for role in phases.ROLES.values():
        for path in sorted((paths.SPECS / role.name).glob("*.json")):
            spec, raw = files.read_json(path), paths.RAW / role.name / path.stem
            on_hub = HUB_KEYS.keys() & spec["source"].keys()
            if on_hub and "commit" not in spec and (raw / files.MANIFEST).exists():
                # A ModelScope source's is of the files that were read, so a cap leaves it unknown.
                capped = {"modelscope", "max_docs"} <= spec["source"].keys()
                commit = None if capped else files.read_manifest(raw)["revision"]
                yield f"{role.download}@{path.stem}", path, spec | {"commit": commit}
