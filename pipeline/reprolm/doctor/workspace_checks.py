"""The workspace's git state and tracking store. Only `reprolm doctor` looks at these."""

import json
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reprolm.core.journal import without_secrets
from reprolm.doctor.finding import Finding
from reprolm.tracking import mlflow_runs

# DVC sets this ref for as long as an experiment runs in the workspace, and notes its process here.
_EXPERIMENT_REF = "refs/exps/exec/EXEC_BASELINE"
_EXPERIMENT_PROCESS = Path(".dvc/tmp/exps/run/workspace/workspace.json")


@dataclass(frozen=True)
class Git:
    commit: str
    branch: str
    branches_here: list[str]
    experiment: bool
    running: bool


def gather_git() -> Git:
    def git(*arguments: str) -> str:
        with suppress(FileNotFoundError):
            done = subprocess.run(["git", *arguments], capture_output=True, text=True)
            return done.stdout.strip()
        return ""

    running = False
    with suppress(OSError, ValueError, KeyError, psutil.Error):
        process = psutil.Process(json.loads(_EXPERIMENT_PROCESS.read_bytes())["pid"])
        running = process.status() != psutil.STATUS_ZOMBIE
    here = git("for-each-ref", "--points-at=HEAD", "--format=%(refname:short)", "refs/heads")
    return Git(
        commit=git("rev-parse", "--verify", "-q", "--short", "HEAD"),
        branch=git("branch", "--show-current"),
        branches_here=here.split(),
        experiment=bool(git("rev-parse", "--verify", "-q", _EXPERIMENT_REF)),
        running=running,
    )


def examine_git(git: Git) -> Finding:
    if not git.commit:
        remedy = "Install git, then run `git init`, `git add -A` and `git commit`."
        return Finding("git", "failure", "git finds no commit, which experiments need.", remedy)
    if git.branch:
        return Finding("git", "ok", f"on {git.branch}, at {git.commit}.")
    if not git.experiment or git.running:
        cause = ", while an experiment runs" * git.running
        return Finding("git", "ok", f"detached at {git.commit}{cause}.")
    switch = git.branches_here[0] if git.branches_here else "-c NEW_BRANCH"
    return Finding(
        "git",
        "failure",
        "a killed `dvc exp run` left HEAD detached, so new commits would be on no branch.",
        f"Run `git switch {switch}`. params.yaml keeps the experiment's values.",
    )


def try_tracking() -> Finding:
    uri = without_secrets(mlflow_runs.store_uri())
    try:
        mlflow_runs.Recorder({}).check()
    except Exception as error:  # Each kind of store has its own.
        cause = without_secrets(error).strip().partition("\n")[0][:300]
        remedy = "Check MLFLOW_TRACKING_URI, its credentials and its server. Records wait on disk."
        return Finding("tracking", "failure", f"{uri} took no write: {cause}", remedy)
    return Finding("tracking", "ok", f"{uri} takes a write.")
