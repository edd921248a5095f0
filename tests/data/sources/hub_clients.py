"""A process that imports the hubs' clients once, and forks for each download.

The clients read their endpoints on import, so the tests' own process cannot be pointed at a server.
"""

import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from reprolm.core import files
from reprolm.core.errors import plain_errors
from tests.data.sources.fetching import fetch, pointed_at
from tests.data.sources.server import Server


class Hub(Server):
    """A server, with clients that are pointed at it and keep their caches in `home`."""

    def __init__(self, home):
        self.home, (self._link, theirs) = home, Pipe()
        super().__init__()
        with theirs:
            self._clients = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                env=pointed_at(self, home),
                pass_fds=[theirs.fileno()],
            )

    def __exit__(self, *_):
        self._clients.kill()
        self._clients.wait()
        super().__exit__()

    def reset(self):
        super().reset()
        files.fresh_folder(self.home)

    def call(self, function, *arguments):
        self._link.send((function, arguments))
        return self._link.recv()


def run(server, environment=None, **arguments):
    """Resolve and download one source. Returns the exit code, and what was said."""
    code, said = server.call(fetch_in_a_fork, Path.cwd(), environment or {}, arguments)
    assert "Traceback" not in said, said
    return code, said


def fetch_in_a_fork(folder, environment, arguments):
    def work():
        os.dup2(said.fileno(), 2)
        os.chdir(folder)
        os.environ.update(environment)
        with plain_errors():
            fetch(**arguments)
        assert "torch" not in sys.modules

    with tempfile.TemporaryFile("w+") as said:
        process = multiprocessing.get_context("fork").Process(target=work)
        process.start()
        process.join()
        said.seek(0)
        return process.exitcode, said.read()


def index_lm_eval():
    """Return lm-eval's index of tasks. It is slow to build, so later downloads get the same one."""
    import lm_eval.tasks

    lm_eval.tasks.TaskManager = functools.cache(lm_eval.tasks.TaskManager)
    return lm_eval.tasks.TaskManager().task_index


if __name__ == "__main__":
    from reprolm.data.sources import huggingface_datasets

    huggingface_datasets._import_datasets()
    link = Connection(int(sys.argv[1]))
    while True:
        function, arguments = link.recv()
        link.send(function(*arguments))
