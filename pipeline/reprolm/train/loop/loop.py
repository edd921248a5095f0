"""The one training loop, as each rank runs it."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from reprolm.core import files
from reprolm.core.errors import Stopped
from reprolm.core.journal import Journal
from reprolm.runtime.world import World
from reprolm.train.loop.batches import Batches, Generated, open_batches
from reprolm.train.loop.engine import Engine, Figures
from reprolm.train.loop.monitor import Monitor
from reprolm.train.loop.readback import Flags
from reprolm.train.loop.runs import Run, read_log
from reprolm.train.loop.saving import Checkpoints
from reprolm.train.loop.schedule import Schedule
from reprolm.train.loop.training_job import Job
from reprolm.train.loop.validation import probe, validate

# Waiting for a step this long costs next to nothing, and a stop then takes no further step.
SLOW_SECONDS = 1.0


def train(
    job: Job, run: Run, world: World, journal: Journal | None = None, stop_after: int | None = None
) -> None:
    """Train from the run's newest checkpoint to the last step, and write the run's outcome.

    On a request to stop, or after step `stop_after`, it saves and raises `Stopped`.
    """
    world.alive()
    job = replace(job, muon_by_gram=run.facts().get("muon_by_gram", False))
    engine = make_engine(job, world)
    batches = open_batches(engine, run.folder)
    checkpoints, schedule = Checkpoints(engine, run), Schedule(job.lr, job.steps, job.phase)
    start = checkpoints.resume()

    with closing(checkpoints), Monitor(engine, run.log, journal, start) as monitor:
        if world.any(world.leads and _owes_validation(job, run, start))[0]:
            with monitor.paused():
                _validate(start, engine, batches, checkpoints, monitor)
        queue = _Queue(world, monitor, checkpoints)
        for step in range(start, job.steps):
            world.alive()
            done = step + 1
            read = engine.start(step, batches.at(step), schedule.lr(step))
            queue.add(done, read, batches.figures if isinstance(batches, Generated) else {})
            due = monitor.due(done) or _validates(job, done) or checkpoints.due(done)
            if (flags := queue.read(wait=due or done == stop_after)) is None:
                continue
            stop = flags.stop or done == stop_after
            with monitor.paused():
                if flags.written:
                    checkpoints.finish()
                if _validates(job, done) and not stop:
                    _validate(done, engine, batches, checkpoints, monitor)
                if stop or flags.overdue or checkpoints.due(done):
                    checkpoints.save(done, wait=stop or done == job.steps)
            if stop:
                raise Stopped(f"{job.name}: saved step {done} and stopped. `dvc repro` resumes.")
        final = _outcome(job.steps, engine, validate(engine, batches))
        figures = {**final["validation"], "loss": final["probe"]["loss"]}
        checkpoints.require_finite(job.steps, figures)
        monitor.record(job.steps, final["validation"])
    if world.leads:
        passed_over = checkpoints.best and not checkpoints.is_best(figures["val_loss"])
        files.write_json(run.outcome, checkpoints.best if passed_over else final)


def _validate(
    done: int, engine: Engine, batches: Batches, checkpoints: Checkpoints, monitor: Monitor
) -> None:
    figures = validate(engine, batches)
    if (
        done > engine.job.first_step
        and engine.job.keep_best
        and checkpoints.is_best(figures["val_loss"])
    ):
        checkpoints.save_best(_outcome(done, engine, figures))
    monitor.record(done, figures)  # Last, so that a kill before it leaves the validation owed.


def _outcome(done: int, engine: Engine, validation: Figures) -> dict[str, Any]:
    tokens = engine.job.phase.val_tokens
    return {"step": done, "validation": validation, "val_tokens": tokens, "probe": probe(engine)}


def _validates(job: Job, done: int) -> bool:
    return done % job.val_every == 0 and done < job.steps


def _owes_validation(job: Job, run: Run, start: int) -> bool:
    """Whether trained weights have yet to take a step, or the run stopped at a validation step."""
    due = bool(job.start or job.branch) if start == job.first_step else _validates(job, start)
    return due and not any(e["step"] == start and "val_loss" in e for e in read_log(run.log))


def make_engine(job: Job, world: World) -> Engine:
    if job.parallel.engine == "deepspeed":
        from reprolm.train.loop.deepspeed_engine import DeepSpeedEngine

        return DeepSpeedEngine(job, world)
    from reprolm.train.loop.torch_engine import TorchEngine

    return TorchEngine(job, world)


class _Queue:
    """The steps whose results are unread. Reading them a step late keeps the device busy."""

    def __init__(self, world: World, monitor: Monitor, checkpoints: Checkpoints) -> None:
        self._world, self._monitor, self._checkpoints = world, monitor, checkpoints
        self._steps: deque[tuple[int, Callable[[], Figures]]] = deque()
        self._added, self._seconds = time.monotonic(), 0.0
        self._vote: Callable[[], Flags] = Flags
        """Reads the vote that was queued after the last step. `Flags()` has no flag set."""
        self._slow = True

    def add(self, done: int, read: Callable[[], Figures], known: Figures) -> None:
        self._steps.append((done, lambda: read() | known))
        now = time.monotonic()
        self._added, self._seconds = now, now - self._added

    def read(self, wait: bool) -> Flags | None:
        """Check and log the earlier steps. With `wait`, or if they raised a flag, the newest too.

        Returns the ranks' flags if the newest step was read. Only then may the loop act.
        """
        if not (wait or self._slow):
            earlier, self._vote = self._vote, self._call_vote()
            self._check(leave=1)
            if not any(earlier()):
                return None
        self._check(leave=0)
        flags = self._call_vote()()
        self._vote, self._slow = Flags, flags.slow
        return flags

    def _check(self, leave: int) -> None:
        while len(self._steps) > leave:
            done, read = self._steps.popleft()
            self._checkpoints.require_finite(done, figures := read())
            self._monitor.step(done, figures)

    def _call_vote(self) -> Callable[[], Flags]:
        return Flags(
            stop=self._world.stop_requested,
            overdue=self._checkpoints.overdue(),
            slow=self._seconds > SLOW_SECONDS,
            written=self._checkpoints.written(),
        ).agree(self._world)
