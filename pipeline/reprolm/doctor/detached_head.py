"""The detached HEAD that a killed `dvc exp run` leaves, and that later experiments keep."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reprolm.core import git
from reprolm.core.errors import say, warn

# DVC notes its process here for as long as an experiment runs in the workspace.
_EXPERIMENT_PROCESS = Path(".dvc/tmp/exps/run/workspace/workspace.json")
# Newest first: DVC detaches HEAD for the run just after it has put it back from stashing.
_DETACHED_BY_DVC = re.compile(
    r"(\w+) HEAD@\{(\d+)\} checkout: moving from (\S+) to \1\n\1 \S+ dvc: Restore HEAD to '\3'"
)


@dataclass(frozen=True)
class Detached:
    branch: str
    since: int
    """Seconds since the epoch."""

    @property
    def remedy(self) -> str:
        """Commits made since must not be left behind, so the branch follows them if it can."""
        follows = git.ask("merge-base", "HEAD", self.branch) == git.ask("rev-parse", self.branch)
        return f"git switch -C {self.branch}" if follows else "git switch -c NEW_BRANCH"


def find() -> Detached | None:
    """The branch from which an experiment detached HEAD, if HEAD has not moved back since."""
    if git.ask("branch", "--show-current"):
        return None
    log = git.ask("log", "-g", "--date=unix", "--format=%H %gd %gs", "HEAD")
    last = re.search(r"^\S+ \S+ checkout: ", log, re.MULTILINE)
    found = last and _DETACHED_BY_DVC.match(log, last.start())
    if found and git.ask("rev-parse", "--verify", "-q", f"refs/heads/{found[3]}"):
        return Detached(found[3], int(found[2]))
    return None


def experiment_started() -> float | None:
    """When the experiment that is running in the workspace began, if one is."""
    with suppress(OSError, ValueError, KeyError, psutil.Error):
        process = psutil.Process(json.loads(_EXPERIMENT_PROCESS.read_bytes())["pid"])
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    return None


def mend() -> None:
    """Put HEAD back on its branch, or say how. A running experiment needs it detached."""
    if not (found := find()):
        return
    started = experiment_started()
    if "DVC_EXP_NAME" in os.environ and (started is None or found.since >= started - 2):
        return  # This experiment detached it, and will put it back.
    if started is None and git.ask("rev-parse", "HEAD") == git.ask("rev-parse", found.branch):
        git.ask("symbolic-ref", "HEAD", f"refs/heads/{found.branch}")
        say(f"A killed `dvc exp run` had left HEAD detached. It is back on {found.branch}.")
    else:
        warn(f"a killed `dvc exp run` left HEAD detached. After this run: `{found.remedy}`.")
