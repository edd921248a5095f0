"""What the names given to `reprolm eval` stand for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from reprolm.core import dvc_files, git, paths
from reprolm.core.errors import UserError
from reprolm.core.phases import PHASES
from reprolm.hub.published import find_model
from reprolm.train.loop.runs import RUN_FACTS, Run, facts_of, short
from reprolm.workspace import dvc_lock
from reprolm.workspace.snapshots import write_snapshot


@dataclass(frozen=True)
class Candidate:
    name: str
    fetch: Callable[[Path], Path]
    """Returns its Hugging Face folder, which it may write at the given place."""
    run: str | None = None
    step: int | None = None


def candidates(name: str) -> Iterator[Candidate]:
    """A run's folder stands for each of its checkpoints."""
    path = Path(name).expanduser()
    if name in PHASES and not path.exists():
        path = PHASES[name].model
    if (path / RUN_FACTS).is_file():
        if not (steps := (run := Run(path.absolute())).steps()):
            raise UserError(f"{name} has no checkpoint left.")
        yield from (_checkpoint(run.checkpoint(step)) for step in steps)
    elif (path / paths.CHECKPOINT_FACTS).is_file():
        yield _checkpoint(path.absolute())
    elif not path.exists() and (commit := _commit(name)):
        yield Candidate(name, partial(from_commit, name, commit))
    else:
        folder = find_model(str(path))
        yield Candidate(name, lambda _: folder)


def _checkpoint(folder: Path) -> Candidate:
    def fetch(place: Path) -> Path:
        write_snapshot(folder, place)
        return place

    run = Run(folder.parent)
    title = f"{run.phase} {run.facts().get('experiment') or run.folder.parent.name[:6]}"
    title += f" {run.folder.name}" * (run.folder.name != "run-1")
    if not (facts := facts_of(folder)):
        raise UserError(f"{short(folder)} is damaged. `reprolm checkpoints` lists the others.")
    return Candidate(f"{title} step {facts['step']}", fetch, title, facts["step"])


def _commit(name: str) -> str | None:
    """That of an experiment, a branch or a tag of this name."""
    experiments = dvc_lock.experiments()
    return experiments.get(name) or git.ask("rev-parse", "-q", "--verify", f"{name}^{{commit}}")


def from_commit(name: str, commit: str, place: Path, only: str | None = None) -> Path:
    """The model of the phase `only`, or of the last that ran, from DVC's cache or its remote."""
    from dvc.api import DVCFileSystem

    stored, current = DVCFileSystem(rev=commit), dvc_files.in_step(dvc_files.locked_at(commit))
    try:
        for phase in [PHASES[only]] if only else reversed(PHASES.values()):
            if phase.name in current and stored.exists(f"/{phase.model}/config.json"):
                stored.get(f"/{phase.model}", str(place), recursive=True)
                return place
    except OSError:
        pass
    raise UserError(f"{name} has no model in DVC's cache. Fetch it with `dvc exp pull`.")
