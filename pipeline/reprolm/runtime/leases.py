"""Which of a machine's GPUs a stage may use, so that experiments run side by side.

A lease is a lock on a file in the real workspace. It ends with its process, however that ends.
"""

import os
import socket
import time
from pathlib import Path

from filelock import BaseFileLock

from reprolm.core import locks, paths
from reprolm.core.errors import say

# The ranks of a stage use its lease, and would wait for ever for one of their own.
_INHERITED = "REPROLM_LEASED"
_POLL_SECONDS = 0.2
_locks: dict[int, BaseFileLock] = {}


def held() -> list[int]:
    """Return the indices of the GPUs that this process or its launcher has leased."""
    return [int(word) for word in os.environ.get(_INHERITED, "").split()]


def take(identities: dict[int, str], count: int) -> None:
    """Wait until this process has leased `count` GPUs. `identities` names each by its index."""
    if len(held()) >= count:
        return
    release()  # Waiting while holding some GPUs could deadlock with another run.
    folder = paths.state() / "devices" / socket.gethostname()
    # Only one process at a time collects GPUs, so that small jobs cannot starve a large one.
    turn = locks.lock_at(folder / "turn")
    try:
        if not (locks.take_if_free(turn) and _gather(folder, identities, count)):
            say(f"waiting for {count} GPU(s), which other runs of this workspace may be using")
            turn.acquire()
            while not _gather(folder, identities, count):
                time.sleep(_POLL_SECONDS)
    finally:
        turn.release(force=True)
    os.environ[_INHERITED] = " ".join(map(str, sorted(_locks)))


def release() -> None:
    while _locks:
        _locks.popitem()[1].release()
    os.environ.pop(_INHERITED, None)


def _gather(folder: Path, identities: dict[int, str], count: int) -> bool:
    """Lease free GPUs, up to `count` in all, and return whether that many are held."""
    for index, identity in identities.items():
        if len(_locks) < count and index not in _locks:
            lock = locks.lock_at(folder / identity)
            if locks.take_if_free(lock):
                _locks[index] = lock
    return len(_locks) == count
