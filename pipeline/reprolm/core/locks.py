"""Locks between processes. The kernel frees one when its holder ends, however it ends."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def lock_at(path: Path) -> BaseFileLock:
    """A lock that is not yet taken. In a `with` statement it waits for its turn."""
    return FileLock(path, thread_local=False)


def take_if_free(lock: BaseFileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
