"""What a run shows while it trains: the progress bar, its log, and the curves in MLflow."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from reprolm.core.errors import warn
from reprolm.core.journal import Journal
from reprolm.core.progress import Progress
from reprolm.model import architecture
from reprolm.runtime import hardware
from reprolm.train.loop.engine import Engine


class Monitor(ExitStack):
    """Logs a run's figures and speed. Every rank has one, and only the first writes."""

    def __init__(self, engine: Engine, log: Path, journal: Journal | None, step: int) -> None:
        super().__init__()
        job, world = engine.job, engine.world
        self._job, self._world, self._log, self._journal = job, world, log, journal
        self._first, self._tokens, self._since = step, 0.0, time.perf_counter()
        peak = job.hardware.peak_tflops
        peak = peak * 1e12 if peak else hardware.matmul_flops(world.device, engine.dtype)
        self._peak_rate = (
            peak * world.size / architecture.flops_per_token(job.config, job.data.length)
        )

    def __enter__(self) -> Self:
        progress = Progress(self._job.name, self._job.steps, "step", self._first, self._world.leads)
        self._progress = self.enter_context(progress)
        self._since = time.perf_counter()
        return self

    def due(self, done: int) -> bool:
        """Whether this step gets a line in the log. It must then be timed as soon as it ends."""
        return done % self._job.phase.log_every == 0 or done == self._job.steps

    def step(self, done: int, figures: dict[str, float]) -> None:
        job, note = self._job, f"loss {figures['loss']:.3f}"
        note = f"reward {figures['reward']:.3f}" if "reward" in figures else note
        rows = job.sample(done) - job.sample(done - 1)
        self._tokens += figures.get("tokens", rows * job.data.length)
        if self.due(done):
            now = time.perf_counter()
            rate = self._tokens / (now - self._since)
            memory = max(self._world.gather(hardware.peak_memory(self._world.device)))
            speed = {"tokens_per_second": rate, "mfu": rate / self._peak_rate}
            self.record(done, {**figures, **speed, "peak_memory_gb": memory / 1e9})
            self._tokens, self._since = 0.0, now
        self._progress.advance(1, note)

    def record(self, done: int, figures: dict[str, float]) -> None:
        if not self._world.leads or not figures:
            return
        if self._journal:
            self._journal.log(done, figures)
        try:
            with self._log.open("a") as file:
                file.write(f"\n{json.dumps({'step': done, **figures})}")
        except OSError as error:
            warn(f"could not write to {self._log}: {error}")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the time of validation and checkpoints out of the tokens per second."""
        started = time.perf_counter()
        yield
        self._since += time.perf_counter() - started
