"""Releases in a workspace's git history: merging the next one, and finding the code before it."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.utils.serialize import modify_yaml

from reprolm.core import files, git, params, paths
from reprolm.core.errors import UserError
from reprolm.workspace import graph_merge, template

_UNMERGED = ("diff", "-z", "--name-only", "--diff-filter=U")
# `dvc install` adds hooks that check outputs out, and a wheel has no file modes.
_PLAIN = ("-c", "core.hooksPath=/dev/null", "-c", "core.fileMode=false")


@dataclass(frozen=True)
class Earlier:
    """The code as it was before a release arrived."""

    root: Path
    own_edits: list[str]
    """The files in which today's code differs from it by the user's hand."""


def _git(*arguments: str | Path, check: bool = True) -> str:
    done = subprocess.run(["git", *_PLAIN, *arguments], capture_output=True, text=True)
    if check and done.returncode:
        raise UserError(f"git failed, and the workspace is as it was: {done.stderr.strip()}")
    return done.stdout.strip()


def _names(*arguments: str | Path) -> list[str]:
    return [name for name in _git(*arguments).split("\0") if name]


def uncommitted(*within: str | Path) -> list[str]:
    """The files that differ from HEAD or are new."""
    changed = _names("diff", "-z", "--name-only", "--no-renames", "HEAD", "--", *within)
    return changed + _names("ls-files", "-z", "-o", "--exclude-standard", "--", *within)


def commit(message: str, *names: str | Path) -> None:
    _git("add", "--", *names)
    _git("commit", "-q", "-m", message, "--", *names)


def release_commits() -> list[str]:
    """The commits behind HEAD that hold no work of the user's, newest first."""
    log = _git("log", "--topo-order", "--format=%H%x00%ae%x00%s", "HEAD")
    history = [line.split("\0") for line in log.split("\n")]
    found = set(_git("rev-list", f"--grep=^{template.TRAILER}: ", "HEAD").split())
    # The first release's `init` wrote no trailer.
    started = {commit for commit, _, subject in history if subject == template.FIRST_SUBJECT}
    if not started:
        # A clone of the project. Its remote may be a fork, so the author must be the project's too.
        pulled = git.ask("rev-parse", "--verify", "-q", "FETCH_HEAD").split()
        published = set(_git("rev-list", "--remotes", *pulled, "--not", *found).split())
        published |= set(_git("rev-list", *found).split() if found else ())
        found |= {c for c, author, _ in history if c in published and author == history[-1][1]}
    return [commit for commit, _, _ in history if commit in found | started]


def merge_installed() -> str | None:
    """A commit that merges the installed release into HEAD, or None if it is there already.

    It is made in a second work tree, so the workspace and its branches stay as they are.
    """
    if not (releases := release_commits()):
        raise UserError(
            "this git history has no commit of `reprolm init`, and none from a remote of the "
            "project, so your edits cannot be told from a release's. Restore that history."
        )
    head, version = _git("rev-parse", "HEAD"), template.version()
    with _work_tree(releases[0]) as tree:
        if _numbers(template.version(tree)) > _numbers(version):
            raise UserError(
                f"the workspace has reprolm {template.version(tree)}, and {version} is installed. "
                "Install the later one."
            )
        graph = params.read_yaml(tree / paths.PIPELINE)
        for name in {*template.names(tree), *template.names()}:
            files.remove(tree / name)
        template.write(tree)
        _git("-C", tree, "add", "-A")
        if not _git("-C", tree, "diff", "--cached", "--name-only"):
            return None
        _git("-C", tree, "commit", "-q", "-m", template.message(f"Add reprolm {version}"))
        release = _git("-C", tree, "rev-parse", "HEAD")
        _git("-C", tree, "checkout", "-q", "--detach", head)
        merged = _merge(tree, release, graph)
    incoming = _names("diff", "-z", "--name-only", "--no-renames", head, merged)
    if busy := sorted(set(incoming).intersection(uncommitted())):
        raise UserError(
            "the release changes these files, and your edits of them are not committed. Commit "
            f"them, and run this again. Nothing was changed.{_listed(busy)}"
        )
    return merged


def _merge(tree: Path, release: str, base_graph: dict[str, Any]) -> str:
    ours = params.read_yaml(tree / paths.PIPELINE)
    _git("-C", tree, "merge", "--no-ff", "--no-commit", release, check=False)
    _git("-C", tree, "rev-parse", "--verify", "MERGE_HEAD")
    with suppress(graph_merge.Conflict):
        if _names("-C", tree, *_UNMERGED, "--", paths.PIPELINE):
            _git("-C", tree, "checkout", "--theirs", "--", paths.PIPELINE)
            with modify_yaml(tree / paths.PIPELINE) as theirs:
                graph_merge.merged(base_graph, ours, theirs)
            _git("-C", tree, "add", paths.PIPELINE)
    if conflicts := _names("-C", tree, *_UNMERGED):
        raise UserError(
            f"your edits conflict with the release in these files:{_listed(conflicts)}\nNothing "
            f"was changed. Run `git merge {release[:12]}`, settle the conflicts, commit, and run "
            "`reprolm upgrade` again before `dvc repro`."
        )
    _git("-C", tree, "commit", "-q", "-m", f"Upgrade to reprolm {template.version()}")
    return _git("-C", tree, "rev-parse", "HEAD")


def move_to(merged: str) -> None:
    _git("merge", "-q", "--ff-only", merged)


def unpack_code(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit, "--", *git.CODE], capture_output=True)
    if archive.returncode:
        raise UserError(f"git cannot read {commit}: {archive.stderr.decode().strip()}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="tar")
    return folder


def earlier_code(known: list[str], folder: Path) -> Iterator[Earlier]:
    """Each other state of the code that the workspace has had, newest first, put under `folder`.

    A release may have come by `git pull` or a merge by hand, so what it replaced is only in git.
    `known` has further commits at which the workspace is known to have been.
    """
    releases, dirty = set(release_commits()), uncommitted(*git.CODE)
    merges = _git("rev-list", "--first-parent", "--merges", "HEAD").split()
    visited = git.ask("log", "-g", "--format=%H", "HEAD").split()
    seen = {(_git("ls-tree", "HEAD", "--", *git.CODE), ())}
    for commit in dict.fromkeys([*visited, *(f"{merge}^" for merge in merges), *known]):
        if str(paths.PIPELINE) not in (trees := git.ask("ls-tree", commit, "--", *git.CODE)):
            continue
        apart = ("--no-merges", "--cherry-pick", "--full-history", f"{commit}...HEAD")
        own = [c for c in _git("rev-list", *apart, "--", *git.CODE).split() if c not in releases]
        if (state := (trees, tuple(own))) not in seen:
            seen.add(state)
            shown = ("show", "-z", "--format=", "--name-only", "--no-renames")
            edits = [name for each in own for name in _names(*shown, each)]
            yield Earlier(unpack_code(commit, folder / str(len(seen))), edits + dirty)


@contextmanager
def _work_tree(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="reprolm-upgrade-") as name:
        tree = Path(name, "tree")
        _git("worktree", "add", "-q", "--detach", tree, commit)
        try:
            yield tree
        finally:
            _git("worktree", "remove", "--force", tree)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]


def _listed(names: list[str]) -> str:
    return "".join(f"\n  {name}" for name in names)
