"""Locks between processes. The kernel frees one when its holder ends, however it ends."""

from pathlib import Path
from typing import BinaryIO

from filelock import BaseFileLock, FileLock, Timeout, lock_descriptor


def lock_at(path: Path) -> BaseFileLock:
    """Return a lock that is not yet taken. A `with` statement waits for it.

    Taking it makes the file and its folder, and releasing it leaves both. It is also released
    when it is garbage-collected, and a forked child does not hold it.
    """
    # Where flock is missing, filelock would use a marker file, which outlives a killed holder.
    return FileLock(path, thread_local=False, fallback_to_soft=False)


def take_if_free(lock: BaseFileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


def lock_open_file(file: BinaryIO, *, wait: bool) -> bool:
    """Lock a data file until it is closed, and return whether that succeeded.

    Unlike `lock_at`, this never brings a deleted file back. NFS needs the file open for writing.
    """
    return lock_descriptor(file.fileno(), blocking=wait)
