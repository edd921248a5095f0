"""Driving `launches.py`, and networks of our own to run it in."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from reprolm.core import files
from tests.driver import ROOT, environment, wait_for

LAUNCHES = [sys.executable, "-m", "tests.runtime.launches"]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Trial(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._processes = folder, []

    def start(self, *command, **env):
        env = {"PYTHONPATH": f"{ROOT / 'pipeline'}:{ROOT}", "OMP_NUM_THREADS": "1", **env}
        with (self.folder / "output").open("a") as output:
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment(**env), stdout=output, stderr=output
            )
        self._processes.append(process)
        self.callback(process.wait)
        self.callback(process.terminate)
        self.callback(self._end_children, process)
        return process

    def _end_children(self, process):
        if process.poll() is None:
            for child in psutil.Process(process.pid).children():
                child.kill()

    def output(self):
        return (self.folder / "output").read_text()

    def read(self, name):
        """Wait for a file that the launcher or a rank writes."""
        path = self.folder / f"{name}.json"
        wait_for(lambda: path.exists() or all(p.poll() is not None for p in self._processes))
        assert path.exists(), self.output()
        return files.read_json(path)

    def signal_when(self, work, ranks, number):
        """Signal the launcher once all ranks are at `work`, and wait until they have ended."""
        pids = [self.read(f"{work}-{rank}")["pid"] for rank in range(ranks)]
        os.kill(self.read("launcher")["pid"], number)
        if number == signal.SIGKILL:
            wait_for(lambda: not any(map(alive, pids)), 30)
        return pids


def enter(pid):
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", "--net", "--uts"]


@contextmanager
def namespace(name, *unshare):
    """A network with nothing but loopback. Yields the process that holds it."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("a network namespace needs unshare, nsenter and ip")
    script = f"ip link set lo up && hostname {name} && echo && exec cat"
    command = [*(unshare or ("unshare", "--map-root-user")), "--net", "--uts", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("cannot make a network namespace here")
        yield holder.pid


@contextmanager
def two_nodes():
    """10.77.0.1 and 10.77.0.2, with a cable between them and no route out."""
    with namespace("head") as head, namespace("second", *enter(head), "unshare") as second:
        cable = f"ip link add name cable1 type veth peer name cable2 netns {second}"
        if subprocess.run([*enter(head), *cable.split()]).returncode:
            pytest.skip("cannot make a veth pair here")
        for n, node in enumerate((head, second), 1):
            script = f"ip address add 10.77.0.{n}/24 dev cable{n} && ip link set dev cable{n} up"
            subprocess.run([*enter(node), "sh", "-c", script], check=True)
        yield head, second
