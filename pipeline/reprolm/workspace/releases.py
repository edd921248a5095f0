"""Releases in a workspace's git history: merging the next one, and finding the code before it."""

import io
import re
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
from reprolm.workspace import first_release, graph_merge, release_files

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
        raise UserError(f"git failed: {done.stderr.strip()}")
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


def _of_the_project() -> set[str]:
    """In a clone of the project, the commits that are its own and not the user's."""
    if first_release.COMMIT not in _git("rev-list", "HEAD").split():
        return set()
    # The remote may be a fork, so the author must be the project's too.
    author = _git("show", "-s", "--format=%ae", first_release.COMMIT)
    pulled = git.ask("rev-parse", "--verify", "-q", "FETCH_HEAD").split()
    published = _git("log", "--format=%H %ae", "--remotes", first_release.COMMIT, *pulled).split(
        "\n"
    )
    return {line.split()[0] for line in published if line.endswith(f" {author}")}


def _trailed() -> set[str]:
    return set(_git("rev-list", f"--grep=^{release_files.TRAILER}: ", "HEAD").split())


def _last_release() -> str:
    """The newest commit behind HEAD whose files are a release's, with no edit of the user's.

    Whatever else such a commit held would be deleted by the merge. So one that was amended or
    rebased, which its two dates show, does not count.
    """
    pure, trailed, last = _of_the_project(), _trailed(), None
    log = _git("log", "--reverse", "--topo-order", "--format=%H|%P|%at|%ct|%s", "HEAD")
    for commit, parent, written, committed, subject in (e.split("|", 4) for e in log.split("\n")):
        ours = commit in trailed if parent else subject == release_files.FIRST_SUBJECT
        if (
            commit in pure
            or (ours and written == committed)
            or (not parent and first_release.is_held_by(commit))
        ):
            last = commit
    if last is None:
        raise UserError(
            "this git history lacks the commit of `reprolm init` as it was made, so your edits "
            "cannot be told from the release's. In a shallow clone, run `git fetch --unshallow`. "
            "Or name a commit that has none of your edits of the release's files: --base COMMIT"
        )
    return last


def merge_installed(base: str | None) -> str | None:
    """A commit that merges the installed release into HEAD, or None if it is there already.

    It is made in a second work tree, so the workspace and its branches stay as they are.
    """
    if base and not git.ask(
        "rev-parse", "--verify", "-q", "--end-of-options", f"{base}^{{commit}}"
    ):
        raise UserError(f"--base {base} is no commit.")
    head, version = _git("rev-parse", "HEAD"), release_files.version()
    with _work_tree(base or _last_release()) as tree:
        merged_last, on_disk = release_files.version(tree), release_files.version(Path())
        if _numbers(merged_last) > _numbers(version):
            raise UserError(
                f"the workspace has reprolm {merged_last}, and {version} is installed. Install "
                "the later one."
            )
        if _numbers(on_disk) < _numbers(merged_last):
            raise UserError(
                f"the workspace was upgraded to {merged_last}, but its files are those of "
                f"{on_disk} again, as after `dvc exp apply` of an older experiment. Undo that "
                "with git, and give the experiment's params to `reprolm use`."
            )
        graph = params.read_yaml(tree / paths.PIPELINE)
        for name in {*release_files.names(tree), *release_files.names()}:
            files.remove(tree / name)
        release_files.write(tree)
        _git("-C", tree, "add", "-A")
        if not _git("-C", tree, "diff", "--cached", "--name-only"):
            return None
        _git("-C", tree, "commit", "-q", "-m", release_files.message(f"Add reprolm {version}"))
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
    _git("-C", tree, "commit", "-q", "-m", f"Upgrade to reprolm {release_files.version()}")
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
    releases, dirty = _of_the_project() | _trailed(), uncommitted(*git.CODE)
    merges = _git("rev-list", "--first-parent", "--merges", "HEAD").split()
    visited = git.ask("log", "-g", "--format=%H", "HEAD").split()
    seen: set[tuple[str, tuple[str, ...]]] = {(_git("ls-tree", "HEAD", "--", *git.CODE), ())}
    for commit in dict.fromkeys([*visited, *(f"{merge}^" for merge in merges), *known]):
        if str(paths.PIPELINE) not in (trees := git.ask("ls-tree", commit, "--", *git.CODE)):
            continue
        apart = ("--cherry-pick", "--full-history", f"{commit}...HEAD")
        own = [c for c in _git("rev-list", *apart, "--", *git.CODE).split() if c not in releases]
        if (state := (trees, tuple(own))) not in seen:
            seen.add(state)
            edits = [name for each in own for name in _edited_in(each)]
            yield Earlier(unpack_code(commit, folder / str(len(seen))), edits + dirty)


def _edited_in(commit: str) -> list[str]:
    """Of a merge, the files whose conflicts were settled by hand, which git 2.36 can tell."""
    is_merge = git.ask("rev-parse", "--verify", "-q", f"{commit}^2")
    options = ("-z", "--format=", "--name-only", "--remerge-diff" if is_merge else "--no-renames")
    return [name for name in git.ask("show", *options, commit).split("\0") if name]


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
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def _listed(names: list[str]) -> str:
    return "".join(f"\n  {name}" for name in names)
