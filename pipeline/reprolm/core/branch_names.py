"""The checkpoints that the settings name in a `branch_from`, so that none is deleted."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from reprolm.core import git, params, paths
from reprolm.core.phases import PHASES

# Each entry of this ref's log is a commit with the files of an experiment that waits its turn.
QUEUE = "refs/exps/celery/stash"
# The workspace, and the copies in which experiments from the queue or with --temp are running.
_WORKING = ("", ".dvc/tmp/exps/tmp*/", ".dvc/tmp/exps/standalone/tmp*/")
_KEYS = {paths.PARAMS: [f"{name}.branch_from" for name in PHASES]}
_KEYS |= {phase.branch_spec: ["name"] for phase in PHASES.values()}


def branch_names() -> Iterator[tuple[object, str]]:
    """Each value of such a key, which may be null, and the place that has it."""
    for file, keys in _KEYS.items():
        for values, place in _versions(file):
            yield from ((params.look_up(values, key), place) for key in keys)


def _versions(file: Path) -> Iterator[tuple[Any, str]]:
    root = paths.root()
    for path in (path for folder in _WORKING for path in root.glob(f"{folder}{file}")):
        yield params.read_yaml(path), str(path.relative_to(root))
    for commit in git.ask("-C", str(root), "rev-list", "--walk-reflogs", QUEUE, "--").split():
        text = git.ask("-C", str(root), "show", f"{commit}:./{file}")
        yield YAML(typ="safe").load(text), "a queued experiment"
