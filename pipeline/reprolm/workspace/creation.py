"""Making a workspace: a new one, or a second one for another job."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

from reprolm.config.params_file import write_params
from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.runtime import job
from reprolm.workspace import disk_use, release_files

_WORKFLOW = Path(".github/workflows/check.yml")
_MUST_BE_COMMITTED = (
    "params.yaml",
    "dvc.yaml",
    "dvc.lock",
    "data",
    "metrics",
    "pipeline",
    "stages",
)


def create(folder: Path) -> None:
    """A git and DVC repository with the installed release, whose first commit upgrades build on."""
    _require_room(folder)
    release_files.write(folder)
    with contextlib.chdir(folder):
        files.write_text(paths.PARAMS, "version: 1\n")
        write_params(["recipe=default"])
        files.write_text(_WORKFLOW, Path("deploy/github", _WORKFLOW.name).read_text("utf-8"))
        _commit()


def _require_room(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Name a new or empty folder.")
    if shutil.which("git") is None:
        raise UserError("git is not installed, and DVC needs it.")


def create_from(origin: Path, folder: Path) -> None:
    """A workspace for one more job. Outputs are links into the one cache, so they take no room."""
    from dvc.config import Config

    _require_room(folder)
    if not all((origin / name).exists() for name in (paths.PIPELINE, ".dvc", ".git")):
        raise UserError(f"{origin} is not the top folder of a workspace.")
    if folder.resolve().is_relative_to(origin):
        raise UserError(f"{folder} is inside {origin}, where DVC would find it. Put it beside.")
    status = ["git", "-C", str(origin), "status", "--porcelain", "--", *_MUST_BE_COMMITTED]
    if changed := subprocess.run(status, capture_output=True, text=True).stdout:
        raise UserError(
            f"the copy would lack these changes in {origin}. Commit them first: "
            f"git add -A && git commit\n{changed.rstrip()}"
        )
    subprocess.run(["git", "clone", "-q", origin, folder], check=True)
    with contextlib.chdir(folder):
        for name in (".venv", str(paths.SNAPSHOTS)):
            if (origin / name).exists():
                Path(name).symlink_to((origin / name).resolve())
                with Path(".git/info/exclude").open("a") as ignored:  # To git, a link is no folder.
                    print(f"/{name}", file=ignored)
        theirs = Config(str(origin / ".dvc"))
        with Config(str(folder / ".dvc")).edit("local") as ours:
            ours.update(theirs.read("local"))
            ours["cache"]["dir"] = theirs["cache"].get("dir") or str(origin / ".dvc/cache")
        disk_use.note_sharer(Path(ours["cache"]["dir"]), origin, folder)
        _name_a_committer()
        if job.run([sys.executable, "-m", "dvc", "checkout", "--allow-missing", "--quiet"]):
            raise UserError(f"DVC could not link the outputs into {folder}. Its message is above.")


def _commit() -> None:
    """Experiments start from a commit."""
    subprocess.run(["git", "init", "-q", "-b", "main"], check=True)
    subprocess.run(["git", "add", "-A"], check=True)
    _name_a_committer()
    subprocess.run(
        ["git", "commit", "-q", "-m", release_files.message(release_files.FIRST_SUBJECT)],
        check=True,
    )


def _name_a_committer() -> None:
    if subprocess.run(["git", "var", "GIT_COMMITTER_IDENT"], capture_output=True).returncode:
        # `dvc exp run` commits too, and would fail after the training.
        subprocess.run(["git", "config", "user.name", "reprolm"], check=True)
        subprocess.run(["git", "config", "user.email", "reprolm@localhost"], check=True)
        print("git knows no name for you, so this workspace commits as `reprolm`.")
