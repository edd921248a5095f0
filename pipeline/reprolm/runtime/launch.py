"""Starting the ranks of a run, watching them, and ending them together."""

import faulthandler
import os
import pickle
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from reprolm.core.errors import UserError
from reprolm.runtime import cluster, hardware, rank
from reprolm.runtime.node import STACKS, STOP, LocalProcesses, NodeRanks, Report
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.runtime.world import World, stop_signals

# A rank that dies breaks the others' connections, and their complaints may arrive first.
_GRACE_SECONDS = 1.0


def ranks_here(parallel: ParallelSettings) -> int:
    """How many ranks run on each node."""
    nodes = cluster.find() if parallel.ranks > 1 else None
    if nodes and parallel.ranks % nodes.count:
        raise UserError(
            f"parallel.ranks ({parallel.ranks}) is the total over all nodes, so it must be a "
            f"multiple of the {nodes.count} nodes of {nodes.origin}."
        )
    return parallel.ranks // (nodes.count if nodes else 1)


def launch(
    work: Callable[[World], None],
    parallel: ParallelSettings,
    settings: HardwareSettings,
    folder: Path,
    apart: bool = False,
) -> None:
    """Call `work` on every rank. It must be picklable, and every rank must see `folder`.

    A lone rank works in this process. With `apart` none does, so that a crash can be reported,
    and stdout stays the caller's own.
    """
    patience, each = parallel.timeout_minutes * 60, ranks_here(parallel)
    # The head settles `auto`, or a node whose GPUs are down would fall back to its CPU.
    device = hardware.pick_device(settings.device, each - 1, lease=True)
    if parallel.ranks == 1 and parallel.engine == "torch" and not apart:
        world = World(device, patience=patience)
        hardware.claim(world.device)
        try:
            with stop_signals(world.request_stop):
                work(world)
        finally:
            faulthandler.cancel_dump_traceback_later()
        return
    work = partial(_off_stdout, work) if apart else work
    nodes = cluster.find() if parallel.ranks > 1 else None
    with tempfile.TemporaryDirectory(
        prefix="ranks-", dir=folder.absolute(), ignore_cleanup_errors=True
    ) as name:
        rendezvous = Path(name)
        plan = rank.Plan(work, parallel.ranks, device.type, patience)
        (rendezvous / rank.PLAN).write_bytes(pickle.dumps(plan))
        node = NodeRanks(rendezvous, range(each))
        start = partial(cluster.ClusterProcesses, nodes, patience) if nodes else LocalProcesses
        with closing(start(node)) as processes:
            _supervise(processes, parallel.ranks)


def _off_stdout(work: Callable[[World], None], world: World) -> None:
    os.dup2(2, 1)  # NCCL and DeepSpeed log there, and would break a report in JSON.
    work(world)


def _supervise(processes: LocalProcesses | cluster.ClusterProcesses, size: int) -> None:
    stops: list[str] = []
    reports: list[Report] = []
    deadline = float("inf")
    with stop_signals(lambda: stops.append(STOP)):
        while len(reports) < size and time.monotonic() < deadline:
            while stops:
                processes.tell(stops.pop())
            reports += processes.poll()
            if any(report.outcome not in ("done", "stopped") for report in reports):
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    if any(report.outcome == "hung" for report in reports):
        # The rank whose watchdog barked first was most likely waiting for the guilty one.
        processes.tell(STACKS)
    for outcome in ("hung", "died", "failed", "stopped"):
        for report in reports:
            if report.outcome == outcome and report.error:
                raise report.error
