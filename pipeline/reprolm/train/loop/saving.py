"""When a run saves, what it resumes from, and which checkpoints it drops."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reprolm.core import files
from reprolm.core.errors import UserError, say, warn
from reprolm.train.loop import checkpoint
from reprolm.train.loop.checkpoint_writer import Writer
from reprolm.train.loop.engine import Engine, Figures
from reprolm.train.loop.optimizer import local
from reprolm.train.loop.runs import Run
from reprolm.train.loop.schedule import Schedule


class Checkpoints:
    """One rank's side of a run's checkpoints. All ranks resume, save and finish together."""

    def __init__(self, engine: Engine, run: Run) -> None:
        self._engine, self._job, self._world, self._run = engine, engine.job, engine.world, run
        self._saved = time.monotonic()
        self._thread = ThreadPoolExecutor(1)
        self._writer: Writer | None = None
        self._pruning: Future[None] | None = None
        self._newest = 0
        schedule = Schedule(self._job.lr, self._job.steps, self._job.phase)
        self._stable = schedule.steps - schedule.decay if schedule.phase.schedule == "wsd" else None
        """The last step before a wsd decay, from which a longer run can branch."""
        self.best: dict[str, Any] | None = None
        """With `keep_best`, the outcome of the best step so far."""

    def resume(self) -> int:
        """Load the newest whole checkpoint, or else the one to branch from. Returns its step."""
        for step in reversed(steps := self._world.gather(self._run.steps())[0]):
            folder = self._run.checkpoint(step)
            if (fault := checkpoint.damage(folder, self._world)) is None:
                self._newest, self.best = step, self._world.gather(self._run.best())[0]
                return self._load(folder, step, "resuming")
            if self._world.leads:
                aside = folder.with_name(f"damaged-{folder.name}-{time.time_ns()}")
                warn(f"{folder} is damaged: {fault}. It is set aside as {aside.name}.")
                folder.rename(aside)
        if steps:
            self._world.any(True)  # The first rank has set them all aside.
            raise UserError(
                f"no checkpoint in {self._run.folder} is whole. Restore one under its old name, "
                "or run again to start from the beginning."
            )
        if branch := self._job.branch:
            checkpoint.require_whole(branch.checkpoint, self._world)
            return self._load(branch.checkpoint, branch.step, "branching")
        return 0

    def _load(self, folder: Path, step: int, verb: str) -> int:
        if self._world.leads:
            say(f"{self._job.name}: {verb} from step {step}, in {folder}")
        self._world.alive()
        self._engine.restore(lambda state: checkpoint.load(folder, state, self._world))
        return step

    def due(self, done: int) -> bool:
        phase = self._job.phase
        intervals = (phase.checkpoint_every, phase.keep_every, self._job.steps)
        return done == self._stable or any(every and done % every == 0 for every in intervals)

    def overdue(self) -> bool:
        minutes = self._job.phase.checkpoint_minutes
        return minutes is not None and time.monotonic() - self._saved >= minutes * 60

    def save(self, done: int, wait: bool) -> None:
        """Save this step. Without `wait` a copy is written in a thread, and needs a `finish`."""
        self._settle()
        if done == self._newest:
            return
        job, sample, self._newest = self._job, self._job.sample(done), done
        facts = {
            "step": done,
            "kept": bool(job.phase.keep_every and done % job.phase.keep_every == 0),
            "before_decay": done == self._stable,
            "sample": sample,
            "skipped": job.skipped,
            "drawn": job.data.drawn(sample),
            "identity": self._run.facts()["identity"],
        }
        self._world.alive()
        state = self._engine.state()
        # A step's loss comes before its update, and so says nothing of the weights after it.
        total = sum(local(tensor).sum() for tensor in state.values())
        if self._world.any(not math.isfinite(total))[0]:
            self.require_finite(done, {"a weight": math.nan})
        self._writer = Writer(self._run.checkpoint(done), state, facts, self._world)
        del state  # DeepSpeed's is a copy already, which can now go piece by piece.
        self._writer.start(self._thread, copy=not wait)
        self._saved = time.monotonic()
        if wait:
            self._settle()

    def is_best(self, loss: float) -> bool:
        return loss < (self.best["validation"]["val_loss"] if self.best else math.inf)

    def save_best(self, outcome: dict[str, Any]) -> None:
        """The earlier best stays on disk until this one is whole."""
        self.save(outcome["step"], wait=True)
        self.best = outcome
        if self._world.leads:
            files.write_json(self._run.best_outcome, outcome)

    def written(self) -> bool:
        return self._writer is not None and self._writer.written()

    def finish(self) -> None:
        """Complete the checkpoint that is being written, if any. Only then do older ones go."""
        if self._writer:
            self._world.alive()
            self._writer.finish()
            self._writer = None
            if self._world.leads:
                self._pruning = self._thread.submit(self._prune)

    def _settle(self) -> None:
        """Leave the thread idle. Pruning would take a new checkpoint's files for a killed run's."""
        self.finish()
        if self._pruning:
            self._pruning.result()

    def _prune(self) -> None:
        try:
            self._run.prune(self._job.phase.keep_last)
        except UserError as error:  # Such as params.yaml in the middle of an edit.
            warn(f"{error} Older checkpoints stay for now, as branch_from may name one.")

    def require_finite(self, done: int, figures: Figures) -> None:
        """End the run if a figure is not finite, and name the checkpoint to go back to."""
        for name, value in figures.items():
            if not math.isfinite(value):
                self._settle()
                kept = [step for step in self._run.steps() if step < done]
                advice = "Lower the learning rate."
                if kept:
                    advice = (
                        f"The last good checkpoint is {self._run.checkpoint(kept[-1])}. {advice} "
                        f"Or branch from it, with {self._job.name}.skip_steps={done - kept[-1]} or "
                        "more."
                    )
                raise UserError(f"{name} is {value} at step {done}. {advice}")

    def close(self) -> None:
        """End the thread. A checkpoint that an error left unfinished is given up."""
        if self._writer:
            self._writer.abandon()
        self._thread.shutdown()
