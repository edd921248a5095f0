"""The locked folder in which a stage keeps unfinished work, safe from DVC's clean-up."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reprolm.core import locks, paths
from reprolm.core.errors import say


def folder_of(stage: str, fingerprint: str) -> Path:
    return paths.scratch() / stage / fingerprint[:16]


@contextmanager
def locked(stage: str, fingerprint: str) -> Iterator[Path]:
    """Two experiments may need the same work at once; the second waits for the first."""
    folder = folder_of(stage, fingerprint)
    if in_use(folder):
        say(f"{stage}: waiting for another run that is working in {folder}")
    # The lock lies beside the folder, so that its holder can delete the folder.
    with locks.lock_at(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        yield folder


def in_use(folder: Path) -> bool:
    lock = locks.lock_at(folder.with_suffix(".lock"))
    if free := locks.take_if_free(lock):
        lock.release()
    return not free
