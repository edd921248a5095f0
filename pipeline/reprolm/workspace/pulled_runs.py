"""Giving MLflow the runs that came by `dvc pull` or `dvc exp pull`."""

from collections.abc import Iterator
from pathlib import Path

from reprolm.core import dvc_files, git, paths
from reprolm.core.phases import PHASES
from reprolm.tracking import restoring
from reprolm.workspace import dvc_lock


def restore_pulled(known: set[str]) -> int:
    """`known` has the keys of the store's runs. Returns how many pipeline runs were restored."""
    if not Path(".dvc").is_dir():
        return 0
    restored = 0
    with dvc_lock.repository() as repo:
        # The workspace's run comes first, as the one that the experiments are named against.
        for name, commit in [(None, None), *dvc_lock.experiments().items()]:
            locked = dvc_files.in_step(
                dvc_files.locked_at(commit) if commit else dvc_files.locked()
            )
            records = {stage: dvc_lock.record_of(repo, stage, locked[stage]) for stage in locked}
            new = {stage: own for stage, own in records.items() if own and own["run"] not in known}
            if trained := new.keys() & PHASES:
                curves = {stage: list(_curves(stage, commit)) for stage in trained}
                restoring.restore(new, curves, dvc_files.params_of(locked["resolve"]), name)
                known |= {record["run"] for record in new.values()}
                restored += 1
    return restored


def _curves(phase: str, commit: str | None) -> Iterator[str]:
    for path in (paths.PLOTS / f"{phase}{suffix}.csv" for suffix in ("", "_val")):
        if commit:
            yield git.ask("show", f"{commit}:./{path}")
        elif path.exists():
            yield path.read_text("utf-8")
