"""The script that runs one generated program: `confined.py PIPE CPU WALL MEMORY OUTPUT`."""

import errno
import os
import random
import resource
import signal
import sys

PASSED, FAILED = "passed", "failed"
OUT_OF_TIME, OUT_OF_MEMORY, TOO_MUCH_OUTPUT = "out of time", "out of memory", "too much output"


def main() -> None:
    """Set resource limits, run the program on standard input, and write its verdict to PIPE."""
    pipe, cpu, wall, memory, output = map(int, sys.argv[1:])
    program = sys.stdin.buffer.read()
    for kind, limit in (
        (resource.RLIMIT_CPU, cpu + 1),
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_FSIZE, output),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        ceiling = resource.getrlimit(kind)[1]  # A cluster may have set a lower one.
        limit = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
        resource.setrlimit(kind, (limit, limit))
    signal.setitimer(signal.ITIMER_PROF, cpu)
    signal.alarm(wall)  # It ends this process even when its parent was killed.
    random.seed(0)  # Some of HumanEval's tests draw their inputs.
    verdict, write, leave, me = PASSED, os.write, os._exit, os.getpid()
    try:
        exec(compile(program, "solution.py", "exec"), {})
    except MemoryError:
        verdict = OUT_OF_MEMORY
    except BaseException as error:  # A program that exits has not passed its tests.
        verdict = TOO_MUCH_OUTPUT if getattr(error, "errno", 0) == errno.EFBIG else FAILED
    if os.getpid() == me:
        write(pipe, verdict.encode())
    leave(0)


if __name__ == "__main__":
    main()
