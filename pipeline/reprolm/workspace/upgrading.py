"""Bringing a workspace to the installed release, with its finished work."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reprolm.config import held_defaults
from reprolm.config.changes import Change, changes_at
from reprolm.core import dvc_files, files, params, paths, phases, stage_code
from reprolm.core.params import look_up
from reprolm.core.stage import entry_of
from reprolm.core.stage_code import Code
from reprolm.train.loop import runs
from reprolm.workspace import (
    disk_use,
    dvc_lock,
    first_release,
    keeping,
    migrations,
    release_files,
    releases,
    stored_secrets,
)
from reprolm.workspace.migrations import Graph
from reprolm.workspace.releases import Earlier

_SCRIPT = "pipeline/python.sh stages/"
_STATE = (paths.PARAMS, paths.LOCK, paths.SPECS)
Records = dict[str, dict[str, Any] | None]


@dataclass
class Plan:
    merged: str | None
    """The commit that brings the release, unless the code is there already."""
    changes: list[Change]
    carried: dict[str, list[Code]] = field(default_factory=dict)
    """For each stage, the earlier code whose work is to stand."""
    kept: list[str] = field(default_factory=list)
    """The finished stages that stay finished."""
    values: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def plan(base: str | None = None) -> Plan:
    """Work out the upgrade, and change nothing. `base` is the last release's commit, if known."""
    is_installed = Path.cwd().resolve() == release_files.ROOT
    merged = None if is_installed else releases.merge_installed(base)
    locked = dvc_files.locked()
    with dvc_lock.repository() as repo:
        records = {name: dvc_lock.record_of(repo, name, locked[name]) for name in locked}
    ran_at = [record["attempts"][-1]["commit"] for record in records.values() if record]
    with tempfile.TemporaryDirectory(prefix="reprolm-upgrade-") as name:
        target = releases.unpack_code(merged, Path(name, "new")) if merged else Path()
        earlier = [Earlier(Path(), [])] if merged else []
        earlier += releases.earlier_code(list(filter(None, ran_at)), Path(name))
        result, graph = Plan(merged, changes_at(target)), _graph(target)

        oldest = min((len(changes_at(old.root)) for old in earlier), default=None)
        pending = [] if oldest is None else result.changes[max(oldest, migrations.applied()) :]
        values = params.read_yaml(paths.PARAMS)
        pending = [change for change in pending if change.concerns(values)]
        resting = migrations.foundations(_trained(records), graph)
        last_run = dvc_files.params_of(locked.get("resolve", {}))
        result.values, result.notes = migrations.new_values(
            values, last_run, pending, resting, graph
        )
        ran = {name.partition("@")[0] for name in locked}
        result.notes += [_correction(change, resting) for change in pending if change.stage in ran]
        if (secrets := stored_secrets.find(values)).variables:
            result.notes.append(stored_secrets.note(secrets))
        for stage in _stages(graph, values):
            entry = entry_of(stage, graph)
            _carry(result, stage, entry, earlier, records, resting, Code.of(entry, target))
    return result


def _graph(root: Path) -> Graph:
    """The stages under `root`, without those that the user has added."""
    own, released = (
        params.read_yaml(r / paths.PIPELINE)["stages"] for r in (root, release_files.ROOT)
    )
    # Where the workspace is its own installation, the command is what tells them apart.
    return {
        name: entry
        for name, entry in own.items()
        if name in released
        and "matrix" not in entry
        and _SCRIPT in str(entry.get("do", entry)["cmd"])
    }


def _stages(graph: Graph, values: dict[str, Any]) -> list[str]:
    """Those whose work can be kept."""
    names = []
    for group, entry in graph.items():
        if isinstance(items := entry.get("foreach"), str):
            items = look_up(values, items.removeprefix("${").removesuffix("}")) or []
        names += [group] if items is None else [f"{group}@{item}" for item in items]
    return [name for name in names if name not in ("resolve", *keeping.PUBLISHERS)]


def _trained(records: Records) -> list[str]:
    """The phases with a finished training, or with a checkpoint of one."""
    return [
        name
        for name in phases.PHASES
        if look_up(records.get(name) or {}, "figures.steps")
        or any(run.steps() for run in runs.all_runs(name))
    ]


def _correction(change: Change, resting: set[str]) -> str:
    if change.stage not in resting:
        return f"{change.stage} will run again. {change.why}"
    prune = "empty its run with `reprolm checkpoints prune --keep 0 RUN`, then "
    return (
        f"{change.stage} is kept, as a training rests on it, but: {change.why} To redo it, "
        f"{prune * (change.stage in phases.PHASES)}run `dvc repro --force --single-item "
        f"{change.stage} && dvc repro`."
    )


def _carry(
    result: Plan,
    stage: str,
    entry: dict[str, Any],
    earlier: list[Earlier],
    records: Records,
    resting: set[str],
    target: Code,
) -> None:
    """Choose the earlier code that differs from today's by releases alone, and has made work."""
    group, candidates, corrected = stage.partition("@")[0], [], False
    for old in earlier:
        if group not in (graph := _graph(old.root)):
            continue
        then = entry_of(stage, graph)
        deps = [dep for each in (then, entry) for dep in each.get("deps", [])]
        since = result.changes[len(changes_at(old.root)) :]
        if group not in resting and any(change.stage == group for change in since):
            corrected = True
        elif not any(Path(name).is_relative_to(dep) for name in old.own_edits for dep in deps):
            candidates.append(Code.of(then, old.root))
    record = records.get(stage)
    made = stage_code.equivalents(stage, record["code"]["digest"]) if record else []
    # The latest is that of any interrupted work, which has no record.
    result.carried[stage] = candidates[:1] + [c for c in candidates[1:] if c.digest in made]
    current = [target] if result.merged is None else []
    if any(code.digest in made for code in (*candidates, *current)):
        result.kept.append(stage)
    elif record and not corrected:
        result.notes.append(
            f"{stage} was made with other code than the release replaces, so it will run again. "
            f"If your edits are harmless, run `reprolm keep {stage}`."
        )
    elif stage in records and not record:
        result.notes.append(f"{stage} is not here. To keep it, `dvc pull` and upgrade again.")


def apply(plan: Plan) -> bool:
    """Returns whether all is committed. A second upgrade completes one that was interrupted."""
    was_clean = not releases.uncommitted(*_STATE)
    if plan.merged:
        releases.move_to(plan.merged)
    graph = _graph(Path())
    before = params.read_yaml(paths.PARAMS)
    changes = [change for change in plan.changes if change.concerns(before)]
    secrets = stored_secrets.find(before)
    with dvc_lock.repository() as repo, dvc_lock.editing() as locked:
        last_run = dvc_files.params_of(locked.get("resolve", {}))
        for stage, codes in plan.carried.items():
            now = Code.of(entry_of(stage, graph))
            for code in codes:
                if code.digest not in stage_code.equivalents(stage, now.digest):
                    keeping.accept(stage, "upgrade", code, now)
        first_release.lock_new_inputs(repo, locked)
        if not (cache := Path(repo.cache.local.path).parents[1]).is_relative_to(Path.cwd()):
            owners = [folder for folder in cache.parents[1:2] if cache == folder / ".dvc/cache"]
            for owner in owners:  # As `init --from` of release 0.1 left it.
                disk_use.note_sharer(cache, owner, Path.cwd())
        for stage, own in locked.items():
            if stage.partition("@")[0] not in graph:
                continue
            entry = entry_of(stage, graph)
            migrations.fill_locked_params(own, entry, changes, last_run)
            if stage in plan.kept:
                dvc_lock.lock_code(repo, own, entry)
            else:
                first_release.mark_upgraded(own)
        specs = (*first_release.unpinned_specs(), *stored_secrets.specs_without(secrets))
        for stage, path, spec in specs:
            _pin(repo, stage, locked.get(stage, {}), path, spec)
        stored_secrets.remove_from(last_run, secrets)
    if secrets.variables:
        stored_secrets.save(secrets)
    if plan.values or secrets.variables:
        with dvc_lock.editing_yaml(paths.PARAMS) as values:
            migrations.set_values(values, plan.values)
            stored_secrets.remove_from(values, secrets)
    if plan.changes:
        old = [(change.key, change.old) for change in changes if change.new is None]
        held = held_defaults.held() | {k: v for k, v in plan.values.items() if (k, v) in old}
        files.write_json(migrations.APPLIED, {"changes": len(plan.changes), "held": held})
    dvc_lock.fill_run_cache(plan.kept)
    if was_clean and (changed := releases.uncommitted(*_STATE)):
        releases.commit(f"Keep the finished work under reprolm {release_files.version()}", *changed)
    return was_clean


def _pin(repo: Any, stage: str, locked: dict[str, Any], path: Path, spec: dict[str, Any]) -> None:
    """Only where the download was made from this very spec."""
    unpinned, made = dvc_lock.hashed(repo, str(path))["md5"], files.sha256(path)
    for dep in locked.get("deps", []):
        if (dep["path"], dep.get("md5")) == (str(path), unpinned):
            files.write_json(path, spec)
            dep.update(dvc_lock.hashed(repo, str(path)))
            keeping.note(stage, "upgrade", str(path), made, files.sha256(path))
