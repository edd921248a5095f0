"""The process of one rank, as its node starts it."""

import errno
import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection

import torch.distributed as dist

from reprolm.core.errors import Stopped, UserError
from reprolm.core.processes import follow_parent
from reprolm.runtime import hardware
from reprolm.runtime.node import NodeRanks, Report, name_of
from reprolm.runtime.world import World

PLAN = "plan.pickle"


@dataclass(frozen=True)
class Plan:
    work: Callable[[World], None]
    size: int
    device: str
    patience: float


@dataclass
class _Watched(World):
    stacks: int = 2

    def alive(self) -> None:
        assert self.patience is not None
        faulthandler.dump_traceback_later(self.patience, exit=True, file=self.stacks)


def main() -> None:
    follow_parent(signal.SIGKILL)
    number, handle, stacks = map(int, sys.argv[1:])
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR2, stacks)
    link = Connection(handle)
    node = link.recv()
    try:
        _work(link, node, number, stacks)
        report = Report("done")
    except Stopped as stop:
        report = Report("stopped", stop)
    except UserError as error:
        report = Report("failed", error)
    except BaseException as error:  # Checkpointing raises some that are no Exception.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            report = Report("failed", error)
        else:
            message = f"{name_of(number, node)} failed:\n{traceback.format_exc()}"
            report = Report("failed", UserError(message))
    faulthandler.cancel_dump_traceback_later()
    sys.stdout.flush()
    link.send(report)
    # Its node ends it. By leaving now it would break the others' connections, and their errors
    # would bury its own.
    threading.Event().wait()


def _work(link: Connection, node: NodeRanks, number: int, stacks: int) -> None:
    plan: Plan = pickle.loads((node.rendezvous / PLAN).read_bytes())
    local = node.ranks.index(number)
    try:
        device = hardware.pick_device(plan.device, local)
    except UserError as error:
        raise UserError(f"{name_of(number, node)}: {error}") from None
    world = _Watched(device, number, plan.size, plan.patience, stacks=stacks)
    world.alive()
    # A scheduler signals every process of a job, and not only the launcher.
    signal.signal(signal.SIGTERM, lambda *_: world.request_stop())
    threading.Thread(target=_obey, args=(link, world), daemon=True).start()
    os.environ.update(
        RANK=str(number),
        # DeepSpeed takes this for the index of its GPU, which a lease may have moved.
        LOCAL_RANK=str(local if device.type == "cpu" else device.index),
        WORLD_SIZE=str(plan.size),
        LOCAL_WORLD_SIZE=str(len(node.ranks)),
    )
    timeout = timedelta(seconds=2 * plan.patience)  # After the watchdog, which keeps the stacks.
    store: dist.Store
    if node.store:
        store = dist.TCPStore(*node.store, timeout=timeout)
    else:
        store = dist.FileStore(str(node.rendezvous / "store"), plan.size)
    store.set_timeout(timeout)
    backend = hardware.claim(device)
    # Groups made later, by a device mesh or by DeepSpeed, would give up after NCCL's ten minutes.
    dist.distributed_c10d.default_pg_nccl_timeout = timeout
    dist.init_process_group(
        backend, store=store, rank=number, world_size=plan.size, timeout=timeout
    )
    plan.work(world)


def _obey(link: Connection, world: World) -> None:
    with suppress(EOFError, OSError):
        while link.recv():
            world.request_stop()
    os._exit(1)
