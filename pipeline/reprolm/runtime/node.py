"""The rank processes of one machine, and the agent that runs them for a remote launcher.

Each process has a connection to its parent, which carries orders down and reports up. A process
exits when that connection closes, so nothing outlives the launcher. This module imports no torch,
so that an agent starts at once.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Pipe, wait
from pathlib import Path
from typing import Literal

import psutil

from reprolm.core.errors import UserError, say

STOP, STACKS, LEAVE = "stop", "stacks", "leave"
POLL_SECONDS = 0.05
_RANK = "from reprolm.runtime.rank import main; main()"
_DUMP_SECONDS = 0.5
# What a scheduler or an administrator sets for each node, and the head must not overrule.
_PER_NODE = ("_VISIBLE_DEVICES", "_SOCKET_IFNAME")


@dataclass(frozen=True)
class NodeRanks:
    """The ranks that one node runs, and how they reach the others."""

    rendezvous: Path
    """A private folder that every rank can see. It holds the pickled work."""
    ranks: range
    store: tuple[str, int] | None = None
    """The host and port of a multi-node run's TCPStore. One machine uses a FileStore."""
    address: str = "127.0.0.1"
    """The address at which the other nodes reach this one."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """How one rank ended."""

    outcome: Literal["done", "stopped", "failed", "died", "hung"]
    error: Exception | None = None


def name_of(number: int, node: NodeRanks) -> str:
    return f"rank {number}" + (f" on {socket.gethostname()}" if node.store else "")


def search_path() -> str:
    """Return a PYTHONPATH under which another process imports the same code as this one."""
    return os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)


def enable_keepalive(link: Connection) -> None:
    """Turn on TCP keepalive, to notice within two minutes that a machine has lost power."""
    with socket.socket(fileno=os.dup(link.fileno())) as line:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 9)


class _Rank:
    def __init__(self, number: int, node: NodeRanks, environment: dict[str, str]) -> None:
        self.name, self.reported = name_of(number, node), False
        self.link, theirs = Pipe()
        # Stacks go to memory: the disk may be full, and on a shared stderr they would interleave.
        self._stacks = os.memfd_create("stacks")
        with theirs:
            handles = (theirs.fileno(), self._stacks)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _RANK, *map(str, (number, *handles))],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=handles,
                # Ctrl-C then reaches only the launcher, which asks all to stop at the same step.
                start_new_session=True,
            )
        self.link.send(node)

    def stacks(self) -> str:
        return os.pread(self._stacks, 1 << 20, 0).decode(errors="replace")

    def poll(self) -> Report | None:
        if self.link.poll():
            with suppress(EOFError, OSError):
                return self.link.recv()
        elif self.process.poll() is None:
            return None
        code, stacks = self.process.wait(), self.stacks()
        if stacks.startswith("Timeout"):
            cause = "made no progress for parallel.timeout_minutes. Each rank's stacks are above."
            return Report("hung", UserError(f"{self.name} {cause}"))
        if code < 0:
            cause = f"was ended by signal {-code} ({signal.strsignal(-code)})."
            if code == -signal.SIGKILL:
                cause += " The kernel does that when memory runs out: see `reprolm plan`."
        else:
            cause = f"exited with code {code}."
        return Report("died", UserError(f"{self.name} {cause}\n{stacks}".strip()))

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # Its compiler's workers too.

    def close(self) -> None:
        self.process.wait()
        self.link.close()
        os.close(self._stacks)


class LocalProcesses:
    """Starts, watches and kills one process for each rank of this machine."""

    def __init__(self, node: NodeRanks) -> None:
        environment = _environment(node)
        self._ranks = [_Rank(number, node, environment) for number in node.ranks]

    def poll(self) -> list[Report]:
        """Wait up to POLL_SECONDS, and return the reports of the ranks that have just ended."""
        working, reports = [rank for rank in self._ranks if not rank.reported], []
        wait([rank.link for rank in working], POLL_SECONDS)
        for rank in working:
            if report := rank.poll():
                rank.reported = True
                reports.append(report)
        return reports

    def tell(self, order: str) -> None:
        """STOP asks every rank to save and stop. STACKS prints every rank's stack traces."""
        for rank in self._ranks:
            if order == STOP:
                with suppress(OSError):
                    rank.link.send(order)
            else:  # A signal, as a hung rank may hold the interpreter's lock.
                rank.process.send_signal(signal.SIGUSR2)
        if order == STACKS:
            time.sleep(_DUMP_SECONDS)
            say("\n".join(f"Stacks of {rank.name}:\n{rank.stacks()}" for rank in self._ranks))

    def close(self) -> None:
        for rank in self._ranks:
            rank.kill()
        for rank in self._ranks:
            rank.close()


def _environment(node: NodeRanks) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.endswith(_PER_NODE)}
    defaults = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // len(node.ranks)))}
    # Left alone, gloo looks up the host's name, which Debian maps to loopback.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == node.address for each in addresses):
            defaults["GLOO_SOCKET_IFNAME"] = interface
    fixed = {"PYTHONPATH": search_path()}
    if node.store is None:
        fixed |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return {**defaults, **os.environ, **node.environment, **own, **fixed}


def agent() -> None:
    """Run this node's ranks for the launcher whose join script started this process."""
    head, port, number = sys.argv[1:]
    key = os.environ.pop("REPROLM_JOIN_KEY").encode()
    try:
        link = Client((head, int(port)), authkey=key)
        enable_keepalive(link)
        link.send((int(number), socket.gethostname()))
        node = link.recv()
    except EOFError:
        node = LEAVE
    except (OSError, AuthenticationError) as error:
        sys.exit(
            f"error: {socket.gethostname()} cannot reach the head at {head}, port {port}: "
            f"{error}. Set REPROLM_HEAD to an address that it can reach."
        )
    if node == LEAVE:  # Another node failed to start.
        return
    stops: list[str] = []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(STOP))
    with closing(LocalProcesses(node)) as ranks, suppress(EOFError, OSError):
        while True:
            while stops or link.poll():
                if (order := stops.pop() if stops else link.recv()) == LEAVE:
                    return
                ranks.tell(order)
            for report in ranks.poll():
                link.send(report)
