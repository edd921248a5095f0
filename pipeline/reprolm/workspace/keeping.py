"""Accepting an edit of the code as harmless, so that finished work stays finished."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from reprolm.core import git, params, stage_code
from reprolm.core.errors import UserError, warn
from reprolm.core.stage_code import Code
from reprolm.workspace import dvc_lock

PUBLISHERS = ("export", "report", "starts")
"""They pass on what others made, and the provenance must name an accepted edit. They always run."""


def named(names: list[str], stages: list[str]) -> list[str]:
    """The stages that the user means. `download` stands for each `download@NAME`."""
    groups = {stage: stage.partition("@")[0] for stage in stages}
    for name in names:
        if name not in groups and name not in groups.values():
            raise UserError(f"there is no stage {name}. {params.suggest(name, stages)}")
    return [stage for stage in stages if not names or stage in names or groups[stage] in names]


def note(stage: str, by: str, of: str, made: str, accepted: str, **facts: Any) -> None:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    entry = {"by": by, "time": time, **git.state(), "of": of, "made": made, "accepted": accepted}
    stage_code.add_kept(stage, entry | facts)


def accept(stage: str, by: str, made: Code, now: Code) -> list[str]:
    """Let what `made` has made stand under `now`. Returns the files that differ."""
    edits = now.edits_since(made)
    if made.digest != now.digest:
        note(stage, by, "code", made.digest, now.digest, edits=edits)
    return list(edits)


def keep(names: list[str]) -> dict[str, list[str]]:
    """Accept the edits of these stages, or of all. Returns each stage's edited files."""
    accepted = {}
    with dvc_lock.repository() as repo, dvc_lock.editing() as locked:
        stages = {s.addressing: s for s in repo.index.stages if getattr(s, "name", None)}
        for name in named(names, list(stages)):
            entry = dvc_lock.declared(stages[name])
            if name in PUBLISHERS or not any(map(stage_code.is_code, entry.get("deps", []))):
                continue
            record = dvc_lock.record_of(repo, name, locked.get(name, {}))
            finished, now = record and dvc_lock.code_of(name, record), Code.of(entry)
            edited = name in locked and any(_edited(stages[name]))
            if edited and not finished:
                warn(
                    f"{name} is not kept, as it has no record here. Run `dvc pull` first; for a "
                    f"stage of your own that writes none, `dvc commit {name}`."
                )
            made = _work_to_keep(stages[name], finished or None, now, bool(names))
            if made and (edits := accept(name, "keep", made, now)):
                accepted[name] = edits
            if edited and finished and finished.digest in stage_code.equivalents(name, now.digest):
                dvc_lock.lock_code(repo, locked[name], entry)
                accepted.setdefault(name, [])
    dvc_lock.fill_run_cache(list(accepted))
    return accepted


def _edited(stage: Any) -> Iterator[bool]:
    return (bool(dep.status()) for dep in stage.deps if stage_code.is_code(dep.def_path))


def _work_to_keep(stage: Any, finished: Code | None, now: Code, is_named: bool) -> Code | None:
    """The code of the stage's latest work: an interrupted attempt's, or else the locked run's.

    The edit between those two may have been meant, so it is accepted only by the stage's name.
    """
    name, begun = stage.addressing, stage_code.unfinished(stage.addressing)
    if finished and finished.digest == now.digest:
        return None
    if not (begun and any(out.status() for out in stage.outs)):
        return finished
    if begun.digest != now.digest:
        return stage_code.with_kept_edits(name, begun)
    if finished and not is_named:
        warn(
            f"{name} has started again under the edited code. To go back to its finished run "
            f"instead, run `reprolm keep {name}`."
        )
        return None
    return finished
