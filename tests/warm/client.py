"""Starting a fork server, and the variables that send a command's Python processes to it."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# An import may start the GPU's runtime, which does not survive a fork.
HAS_GPU = any(Path("/dev", name).exists() for name in ("kfd", "nvidiactl", "davinci_manager"))
_servers = {}


def variables(environment):
    """There is a server for each setting of the HF_ variables, as they are read on import."""
    hub = frozenset(item for item in environment.items() if item[0].startswith("HF_"))
    if hub not in _servers:
        folder = tempfile.TemporaryDirectory()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder.name}/socket")
            listener.listen()
            number = listener.fileno()
            command = [sys.executable, "-P", HERE / "server.py", str(number)]
            process = subprocess.Popen(
                command, cwd="/", env=environment, stdin=subprocess.PIPE, pass_fds=[number]
            )
        _servers[hub] = folder, process
    return {"TEST_FORK_SERVER": f"{_servers[hub][0].name}/socket", "PYTHONPATH": str(HERE / "site")}


@contextmanager
def forked_ranks():
    """Has the server fork the ranks that this process launches. They get no signal but SIGKILL."""
    with pytest.MonkeyPatch.context() as patch:
        if not HAS_GPU:
            found = variables(os.environ)
            patch.setenv("TEST_FORK_SERVER", found["TEST_FORK_SERVER"])
            patch.setattr(sys, "path", [*sys.path, found["PYTHONPATH"]])
        yield
