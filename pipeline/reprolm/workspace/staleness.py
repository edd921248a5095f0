"""Which stages the next `dvc repro` will run, and why. DVC's own hashes are the judge."""

import contextlib
import json
import os
import runpy
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dvc.dependency import ParamsDependency

from reprolm.config.pipeline import Params
from reprolm.config.render import render
from reprolm.core import dvc_files, paths, stage_code
from reprolm.core.errors import UserError
from reprolm.core.params import flatten
from reprolm.core.stage_code import Code
from reprolm.provenance.record import artifacts
from reprolm.workspace import dvc_lock

RESOLVE = "resolve"
_LONGEST_VALUE = 60


@dataclass(frozen=True)
class Reason:
    kind: Literal["code", "setting", "spec", "data", "output", "new"]
    text: str


@dataclass(frozen=True)
class Verdict:
    stage: str
    reasons: list[Reason]
    """Why it will run, whatever the stages before it write."""
    after: list[str]
    """The stages that it reads from, and that will or may run."""
    upstream: list[str]
    """All the stages that it reads from."""
    frozen: bool
    seconds: float | None
    """How long it took last time."""


def verdicts() -> list[Verdict]:
    """One for each stage but resolve, each after those that it reads from. Nothing is changed."""
    found: dict[Any, Verdict] = {}
    with resolved_apart() as resolved, dvc_lock.repository() as repo:
        locked = dvc_files.locked()

        def judge(stage: Any) -> Verdict:
            if stage in found:
                return found[stage]
            name, above = stage.addressing, repo.index.graph.successors(stage)
            before = {other: judge(other) for other in above if other.addressing != RESOLVE}
            waiting = [other for other, own in before.items() if own.reasons or own.after]
            record = dvc_lock.record_of(repo, name, locked.get(name, {}))
            reasons = [Reason("new", "it has not run yet")]
            if any(each.hash_info for each in (*stage.deps, *stage.outs)):
                reasons = list(_outputs(stage))
                if not stage.frozen:
                    code = _code(stage, record, dvc_lock.declared(stage))
                    reasons += [*_settings(stage), *code, *_inputs(stage, waiting, resolved)]
            found[stage] = Verdict(
                name,
                reasons,
                [] if stage.frozen else [other.addressing for other in waiting],
                [own.stage for own in before.values()],
                stage.frozen,
                _seconds(name, record),
            )
            return found[stage]

        for stage in repo.index.stages:
            if getattr(stage, "name", None) not in (None, RESOLVE):  # A .dvc file has no name.
                judge(stage)
    return list(found.values())


@contextlib.contextmanager
def resolved_apart(values: dict[str, Any] | None = None) -> Iterator[Path]:
    """A folder with the specs that resolve would write. In the workspace it would also prune.

    `values` take the place of `params.yaml`.
    """
    root, before = Path.cwd(), os.environ.get("DVC_ROOT")
    with tempfile.TemporaryDirectory(prefix="reprolm-why-") as name:
        if paths.SPECS.is_dir():
            shutil.copytree(paths.SPECS, Path(name) / paths.SPECS)
        for path in filter(Path.exists, (paths.PARAMS, paths.PIPELINE, paths.LOCK)):
            shutil.copyfile(path, Path(name) / path)
        if values:
            (Path(name) / paths.PARAMS).write_text(render(Params, values), "utf-8")
        os.environ["DVC_ROOT"] = before or str(root)
        try:
            with contextlib.chdir(name):
                runpy.run_path(str(root / "stages/resolve.py"))["main"]()
        finally:
            if before is None:
                del os.environ["DVC_ROOT"]
        yield Path(name)


def _outputs(stage: Any) -> Iterator[Reason]:
    if stage.changed_stage():
        yield Reason("new", f"its command in {paths.PIPELINE} has changed")
    states = {out.def_path: state for out in stage.outs for state in out.status().values()}
    for state in dict.fromkeys(states.values()):
        names = ", ".join(path for path in states if states[path] == state)
        yield Reason("output", f"outputs {state}: {names}")


def _settings(stage: Any) -> Iterator[Reason]:
    def shown(values: dict[str, Any], key: str) -> str:
        text = json.dumps(values[key], ensure_ascii=False) if key in values else "unset"
        return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"

    for dep in stage.deps:
        if isinstance(dep, ParamsDependency) and dep.status():
            old, new = dict(flatten(dep.hash_info.value or {})), dict(flatten(dep.read_params()))
            for key in old | new:
                if (key in old, old.get(key)) != (key in new, new.get(key)):
                    yield Reason("setting", f"{key}: {shown(old, key)} -> {shown(new, key)}")


def _code(stage: Any, record: dict[str, Any] | None, entry: dict[str, Any]) -> Iterator[Reason]:
    stale = [d.def_path for d in stage.deps if stage_code.is_code(d.def_path) and d.status()]
    then = dvc_lock.code_of(stage.addressing, record) if stale and record else None
    edits = Code.of(entry).edits_since(then) if then and then.files else {}
    for dep in stale:
        for name in [name for name in edits if Path(name).is_relative_to(dep)] or [dep]:
            yield Reason("code", f"{name} has changed")


def _inputs(stage: Any, waiting: list[Any], resolved: Path) -> Iterator[Reason]:
    coming = [Path(out.def_path) for other in waiting for out in other.outs]
    for dep in stage.deps:
        path = Path(dep.def_path)
        if isinstance(dep, ParamsDependency) or stage_code.is_code(dep.def_path):
            continue
        if path.is_relative_to(paths.SPECS):
            if dvc_lock.hashed(stage.repo, dep.def_path, resolved)["md5"] != dep.hash_info.value:
                yield Reason("spec", _spec_change(path, resolved))
        elif path.parent == paths.RAW and (gone := _unlisted(path.name, resolved)):
            yield Reason("data", f"{path} loses {', '.join(gone)}")
        elif not any(path.is_relative_to(out) or out.is_relative_to(path) for out in coming):
            yield from (Reason("data", f"{path} is {state}") for state in dep.status().values())


def _spec_change(spec: Path, resolved: Path) -> str:
    """With the keys that differ, unless resolve has already replaced the old spec."""
    if spec.is_file():
        old, new = (json.loads((root / spec).read_bytes()) for root in (Path(), resolved))
        if isinstance(old, dict) and isinstance(new, dict):
            old, new = dict(flatten(old)), dict(flatten(new))
            if keys := [key for key in old | new if old.get(key) != new.get(key)]:
                names = ("its files' contents" if key == "checksum" else key for key in keys)
                return f"{spec} has changed: {', '.join(names)}"
    return f"{spec} has changed"


def _unlisted(role: str, resolved: Path) -> list[str]:
    specs = (paths.SPECS / role).glob("*.json")
    return sorted(spec.stem for spec in specs if not (resolved / spec).exists())


def _seconds(name: str, record: dict[str, Any] | None) -> float | None:
    if record is None:  # The export's own is in its provenance.
        with contextlib.suppress(UserError):
            record = artifacts.read_provenance()["stages"].get(name)
    return sum(attempt["seconds"] for attempt in record["attempts"]) if record else None
