"""The workspace's git state and tracking store. Only `reprolm doctor` looks at these."""

from reprolm.core import git
from reprolm.core.journal import without_secrets
from reprolm.doctor import detached_head
from reprolm.doctor.finding import Finding
from reprolm.tracking import mlflow_runs


def examine_git() -> Finding:
    if not (commit := git.ask("rev-parse", "--verify", "-q", "--short", "HEAD")):
        remedy = "Install git, then run `git init`, `git add -A` and `git commit`."
        return Finding("git", "failure", "git finds no commit, which experiments need.", remedy)
    if branch := git.ask("branch", "--show-current"):
        return Finding("git", "ok", f"on {branch}, at {commit}.")
    running = detached_head.experiment_started() is not None
    if running or not (found := detached_head.find()):
        return Finding(
            "git", "ok", f"detached at {commit}{', while an experiment runs' * running}."
        )
    return Finding(
        "git",
        "failure",
        "a killed `dvc exp run` left HEAD detached, so new commits would be on no branch.",
        f"Run `{found.remedy}`. params.yaml keeps the experiment's values.",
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
