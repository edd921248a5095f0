"""A process that imports torch, transformers and MLflow once, and forks to run each stage.

Those imports are most of the time of a small pipeline. A fork takes the folder, environment,
open files and `sys.path` of the interpreter that it stands in for. reprolm itself is not imported
here, so each workspace runs its own copy.
"""

import atexit
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress

import psutil

LIBRARIES = (
    "hydra",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "numba",
    "pyarrow.parquet",
    "ruamel.yaml",
    "torch.distributed.checkpoint",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",
)


def next_client(listener):
    """Returns in a new fork for each client. The server itself exits when stdin closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return client
        client.close()
    os._exit(0)


def supervise(client, worker):
    """Tell the client how the worker ended, or end the worker if the client goes first."""

    def follow():
        client.recv(1)
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)

    threading.Thread(target=follow, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    client.send(bytes([status if status >= 0 else 128 - status]))
    os._exit(0)


def stand_in(client):
    """Take the place of the client's process, and return its command line."""
    _, received, _, _ = socket.recv_fds(client, 1, 16)
    with client.makefile("rb") as request:
        pid, numbers, variables, search, words = marshal.load(request)
    if worker := os.fork():
        supervise(client, worker)
    client.close()
    os.setsid()
    # Moved aside first, as one may have arrived under the number that another needs.
    aside = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in received]
    for each in received:
        os.close(each)
    for number, each in zip(numbers, aside, strict=True):
        os.dup2(each, number)
        os.close(each)
    # The old objects remember whether the server's own streams were seekable.
    sys.stdout = os.fdopen(1, "w", 1, closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    os.chdir(f"/proc/{pid}/cwd")
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = search
    # A stage finds the dvc that runs it among its ancestors, and those are the client's.
    find = psutil.Process.__init__
    psutil.Process.__init__ = lambda self, pid=pid: find(self, pid)
    return words


def interpret(words):
    """Run a script, a module or a line of code as `python` does, and return the exit status."""
    try:
        if words[0] == "-m":
            sys.argv = words[1:]
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        elif words[0] == "-c":
            sys.argv = ["-c", *words[2:]]
            exec(words[1], {})
        else:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def leave(status):
    """Exit as Python does, but without freeing the libraries, which takes seconds in a fork."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    client = next_client(socket.socket(fileno=int(sys.argv[1])))
    leave(interpret(stand_in(client)))
