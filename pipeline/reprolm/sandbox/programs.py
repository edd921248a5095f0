"""Running generated code in a child process. It limits accidents, and stops no attacker."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from reprolm.core.errors import UserError
from reprolm.core.progress import Progress
from reprolm.sandbox import confined
from reprolm.sandbox.confined import FAILED, OUT_OF_TIME, PASSED


class Limits(NamedTuple):
    cpu_seconds: int = 5
    wall_seconds: int = 60
    """For a program that waits. It is long, so that a busy machine fails no solution."""
    memory_bytes: int = 2**30
    output_bytes: int = 2**20
    """For what it prints, and for each file."""


LIMITS = Limits()
_MOST_AT_ONCE = 8


def run(program: str, limits: Limits = LIMITS) -> str:
    """Run a program, and return `passed` if it reaches its end, or else why it did not."""
    reading, writing = os.pipe()
    with (
        os.fdopen(reading, "rb", 0) as verdicts,
        os.fdopen(writing, "wb", 0) as theirs,
        tempfile.TemporaryDirectory(prefix="reprolm-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as source,
        tempfile.TemporaryFile() as output,  # No limit applies to a pipe.
    ):
        source.write(program.encode(errors="replace"))
        source.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-sPB", confined.__file__, *map(str, (writing, *limits))],
            stdin=source,
            stdout=output,
            stderr=output,
            cwd=scratch,
            env=_environment(scratch),
            pass_fds=[writing],
            start_new_session=True,
        )
        try:
            theirs.close()
            answered = select.poll()
            answered.register(verdicts)
            verdict = verdicts.read(64) if answered.poll(1000 * limits.wall_seconds) else None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # With whatever it started.
            child.wait()
    if verdict is None or -child.returncode in (signal.SIGPROF, signal.SIGALRM):
        return OUT_OF_TIME
    return verdict.decode(errors="replace") or FAILED


def _environment(scratch: str) -> dict[str, str]:
    # A cluster's Python often cannot start without this one.
    kept = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    fixed = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1"}
    return {**kept, **fixed, "HOME": scratch, "TMPDIR": scratch}


def check() -> None:
    """Fail if no program can run here, since every model would then score 0."""
    if (verdict := run("import math, typing")) != PASSED:
        raise UserError(
            f"generated code cannot be run here: a program that only imports math is '{verdict}'. "
            f"Check that `env -i {sys.executable}` starts."
        )


def run_all(programs: list[str], label: str) -> list[str]:
    check()
    verdicts = []
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE))
    try:
        with Progress(label, len(programs), "program") as progress:
            for verdict in pool.map(run, programs):
                verdicts.append(verdict)
                progress.advance()
    finally:
        pool.shutdown(cancel_futures=True)
    return verdicts
