"""Where a workspace's disk has gone, and what no model, commit or experiment needs."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from reprolm.core import files, git, paths, workdir
from reprolm.core.branch_names import QUEUE
from reprolm.core.errors import UserError, warn
from reprolm.core.phases import PHASES
from reprolm.data.rows.vocabulary import optional_json
from reprolm.train.loop import runs

_SHARERS = "workspaces.txt"


@dataclass(frozen=True)
class Share:
    title: str
    paths: list[Path]
    needed: bool = True


def note_sharer(cache: Path, *workspaces: Path) -> None:
    """Record that these workspaces use one DVC cache, so that neither frees the other's files."""
    known = {*_sharers(cache), *workspaces}
    files.write_text(cache / _SHARERS, "".join(f"{each}\n" for each in sorted(known)))


def _sharers(cache: Path) -> list[Path]:
    listed = (cache / _SHARERS).read_text().splitlines() if (cache / _SHARERS).exists() else []
    return list(map(Path, listed))


def shares(repo: Any, everything: bool) -> list[Share]:
    """In the order in which `sizes` counts them. `everything` spares no model's last copy."""
    stored, unused = _cache(repo)
    in_use = _probes(repo, all_branches=True, all_tags=True)
    elsewhere = _probes(repo, all_commits=True, all_experiments=True)
    found: dict[str, list[Path]] = {"needed": [], "spare": [], "orphaned": []}
    for run in runs.all_runs():
        for checkpoint, kind in _checkpoints(run, in_use, elsewhere).items():
            found[kind].append(checkpoint)
    return [
        Share("data of this workspace", [Path("data")]),
        Share("its models and metrics", [paths.MODELS, paths.METRICS]),
        Share("snapshots", [paths.SNAPSHOTS]),
        Share("outputs of commits and experiments", stored),
        Share("checkpoints to resume or branch from", found["needed"]),
        Share(
            "last copies of models that nothing names (--all)", found["orphaned"], not everything
        ),
        Share("other checkpoints of finished runs", found["spare"], needed=False),
        Share("outputs that nothing refers to", unused, needed=False),
        Share("shards that make adding data quick", [paths.reuse()], needed=False),
        Share("MLflow, logs and unfinished work", [paths.scratch(), paths.state()]),
    ]


def _cache(repo: Any) -> tuple[list[Path], list[Path]]:
    """The files of DVC's cache that are or may be needed, and the others."""
    top = Path(repo.cache.local.path).parents[1]
    stored, sharers = list(Path(repo.cache.local.path).glob("??/*")), _sharers(top)
    if lost := [folder for folder in sharers if not (folder / ".dvc").is_dir()]:
        warn(f"DVC's cache is left alone while {top / _SHARERS} lists {lost[0]}, which is gone.")
    if lost or not (top.is_relative_to(Path.cwd()) or Path.cwd() in sharers):
        return stored, []
    kept = _objects(repo)
    for folder in (folder for folder in sharers if folder != Path.cwd()):
        with type(repo)(str(folder)) as other:
            kept |= _objects(other)
    # Release 0.1 did not note who shares a cache, so what was there before the upgrade stays.
    since = paths.UPGRADED.stat().st_mtime if paths.UPGRADED.exists() else 0

    def is_unused(path: Path) -> bool:
        status = path.stat()  # A file with another link is an output, whatever any lock says.
        return (
            path.parent.name + path.name not in kept
            and status.st_nlink == 1
            and status.st_mtime > since
        )

    unused = set(filter(is_unused, stored))
    return [path for path in stored if path not in unused], list(unused)


def is_busy() -> bool:
    """Whether a stage of this workspace is running on this machine, or one of its experiments."""
    variables = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
    stages = (own for own in variables if "DVC_STAGE" in own)
    return any(own.get("DVC_ROOT") == str(Path.cwd()) for own in stages)


def sizes(found: list[Share]) -> list[int]:
    """The bytes of each share. A file with several links counts once."""
    seen: set[tuple[int, int]] = set()

    def size(path: Path) -> int:
        status = path.lstat()
        new = (status.st_dev, status.st_ino) not in seen
        seen.add((status.st_dev, status.st_ino))
        return status.st_size * new

    return [sum(map(size, _files(share.paths))) for share in found]


def free(share: Share) -> None:
    for path in share.paths:
        if path.is_dir():  # Renamed first, so that a kill leaves no half checkpoint.
            path = path.rename(path.with_name(f".{path.name}.partial"))
        files.remove(path)


def _files(places: Iterable[Path]) -> Iterator[Path]:
    for place in places:
        yield from filter(Path.is_file, place.rglob("*") if place.is_dir() else [place])


def _objects(repo: Any) -> set[str]:
    """What the workspace, a commit, a stash or an experiment names, even one in the queue."""
    logs = (("-C", repo.root_dir, "rev-list", "-g", ref, "--") for ref in (QUEUE, "refs/stash"))
    revs = [rev for log in logs for rev in git.ask(*log).split()]
    logging.getLogger("dvc").setLevel(logging.ERROR)  # It warns of each stage that had yet to run.
    try:
        used = [repo.used_objs(all_commits=True, all_experiments=True, force=True)]
        used += [repo.used_objs(revs=revs, force=True)] if revs else []
    except Exception as error:  # Such as a commit whose dvc.yaml cannot be read.
        raise UserError(f"DVC cannot tell which outputs are needed: {error}") from None
    return {each.value for found in used for ids in found.values() for each in ids}


def _probes(repo: Any, **revisions: bool) -> list[Any]:
    """The probe of each model in the workspace and in these revisions."""
    found = []
    for _ in repo.brancher(**revisions):
        for phase in PHASES.values():
            with suppress(OSError):
                found.append(json.loads(repo.dvcfs.read_bytes(f"/{phase.model / paths.PROBE}")))
    return found


def _checkpoints(run: runs.Run, in_use: list[Any], elsewhere: list[Any]) -> dict[Path, str]:
    """Whether each is needed, spare or orphaned.

    A model that nothing names may be that of an experiment which failed in a later stage.
    """
    kinds = dict.fromkeys(map(run.checkpoint, run.steps()), "needed")
    if not run.facts()["finished"] or workdir.in_use(run.folder.parent):
        return kinds
    probe = optional_json(run.outcome).get("probe")
    older = run.surplus(1)
    for checkpoint, named in run.surplus(0, milestones=True).items():
        if named or runs.facts_of(checkpoint).get("kept"):
            continue
        if checkpoint in older or (probe in elsewhere and probe not in in_use):
            kinds[checkpoint] = "spare"
        elif probe not in in_use:
            kinds[checkpoint] = "orphaned"
    return kinds
