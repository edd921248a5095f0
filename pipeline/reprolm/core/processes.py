"""A process's own housekeeping: its tie to its parent, its garbage collector, its peak memory."""

import atexit
import ctypes
import gc
import os
import resource
import signal
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def follow_parent(with_signal: signal.Signals, parent: int | None = None) -> None:
    """Have the kernel send this process a signal when its parent ends, however it ends.

    Given the id of the `parent` that started it, the signal also comes if that one is gone already.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(with_signal))
    if parent is not None and os.getppid() != parent:
        signal.raise_signal(with_signal)


def tune_garbage_collector() -> None:
    """Make full collections rarer, and skip the ones at exit.

    torch and transformers load about a million objects that never die. Walking them again and
    again adds seconds to every start and exit. Young objects are collected as often as before.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)
    atexit.register(gc.freeze)


def peak_bytes() -> int:
    """The most resident memory so far. `ru_maxrss` starts from the parent's, so it comes second."""
    for line in Path("/proc/self/status").read_bytes().splitlines():
        if line.startswith(b"VmHWM:"):
            return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # gVisor has no such line.
