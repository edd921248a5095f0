"""A few real steps of a job on random tokens, for its speed and peak memory."""

import statistics
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from reprolm.core import files, paths
from reprolm.doctor import preflight
from reprolm.runtime import hardware
from reprolm.runtime.launch import ranks_here
from reprolm.runtime.world import World
from reprolm.train.loop import loop
from reprolm.train.loop.batches import StoredBatches
from reprolm.train.loop.ranks import explaining_out_of_memory, launch_job
from reprolm.train.loop.training_job import Job

_STEPS = 3


@dataclass(frozen=True)
class Measured:
    step_seconds: float
    peak_bytes: int


def measure(job: Job) -> Measured:
    """Run the steps in new processes, so that the peak memory is the job's alone."""
    preflight.check_machine(job, ranks_here(job.parallel))
    paths.scratch().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="plan-", dir=paths.scratch()) as name:
        out = Path(name, "measured.json")
        work = partial(_work, replace(job, steps=_STEPS), out)
        launch_job(work, job, out.parent, apart=True)
        return Measured(*files.read_json(out))


def _work(job: Job, out: Path, world: World) -> None:
    with explaining_out_of_memory(partial(preflight.memory_advice, job, world.device)):
        engine, seconds = loop.make_engine(job, world), []
        batches = StoredBatches(engine)
        for step in range(job.steps):
            world.alive()
            batch = batches.at(step)
            started = time.perf_counter()
            engine.step(step, batch, job.lr * 1e-3)  # So low that it needs no warm-up.
            seconds.append(time.perf_counter() - started)
    peak = max(world.gather(hardware.peak_memory(world.device)))
    if world.leads:
        files.write_json(out, [statistics.median(seconds), peak])
