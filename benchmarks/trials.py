"""What the training benchmarks share: a scratch workspace, and one timed run in a new process."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

import reprolm
from reprolm.model.precision import choose_dtype
from reprolm.runtime import hardware
from reprolm.runtime.world import World
from reprolm.train.loop import loop
from reprolm.train.loop.batches import StoredBatches
from reprolm.train.loop.schedule import Schedule
from reprolm.train.loop.training_job import Job
from reprolm.train.loop.validation import validate

DEVICE = hardware.pick_device("auto")
DTYPE = choose_dtype("auto", DEVICE)


@contextmanager
def workspace(settings: list[str], stages: list[str]) -> Iterator[None]:
    """Enter a scratch workspace in which the real pipeline has run as far as `stages`."""
    code = {"PYTHONPATH": str(Path(reprolm.__file__).parents[1])}

    def call(*command: str) -> None:
        subprocess.run(
            [sys.executable, "-m", *command],
            check=True,
            env=os.environ | code,
            stdout=subprocess.DEVNULL,
        )

    with TemporaryDirectory() as folder:
        call("reprolm.cli.main", "init", folder)
        with chdir(folder):
            call("reprolm.cli.main", "use", *settings)
            call("dvc", "repro", *stages)
            yield


@dataclass
class Timing:
    """A run's clock, from when it is made. The first step also pays for compiling."""

    marks: list[float] = field(default_factory=lambda: [time.perf_counter()])
    tokens: list[int] = field(default_factory=list)
    val_loss: float | None = None
    peak_bytes: int = 0

    def tick(self, tokens: int) -> None:
        """A step has ended, and has learnt from this many tokens."""
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        self.marks.append(time.perf_counter())
        self.tokens.append(tokens)
        self.peak_bytes = hardware.peak_memory(DEVICE)

    @property
    def later_steps(self) -> list[float]:
        return [end - start for start, end in zip(self.marks[1:], self.marks[2:], strict=False)]

    @property
    def step_seconds(self) -> float:
        """The fastest: a shared machine has slow spells that last longer than several steps."""
        return min(self.later_steps)

    @property
    def setup_seconds(self) -> float:
        return self.marks[1] - self.marks[0] - self.step_seconds

    @property
    def tokens_per_second(self) -> float:
        return sum(self.tokens[1:]) / sum(self.later_steps)


def ours(job: Job) -> Timing:
    timing, schedule = Timing(), Schedule(job.lr, job.steps, job.phase)
    engine = loop.make_engine(job, World(DEVICE))
    batches = StoredBatches(engine)
    for step in range(job.steps):
        engine.step(step, batch := batches.at(step), schedule.lr(step))
        timing.tick(int(job.objective.units(batch)))
    timing.val_loss = validate(engine, batches).get("val_loss")
    return timing


def trainer_options(folder: str) -> dict[str, Any]:
    """What any transformers trainer needs to run here quietly, in our precision."""
    quiet = {
        "report_to": "none",
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
    }
    return {
        "output_dir": folder,
        "use_cpu": DEVICE.type == "cpu",
        "bf16": torch.bfloat16 == DTYPE,
        **quiet,
    }


def timed(trainer: Any, timing: Timing) -> None:
    """Train, with a tick at the end of each step."""
    from transformers import PrinterCallback, TrainerCallback

    targets, step = [], trainer.training_step

    def counted(model: Any, inputs: dict[str, Any], *rest: Any) -> Any:
        targets.append((inputs["labels"][:, 1:] >= 0).sum())
        return step(model, inputs, *rest)

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            timing.tick(int(sum(targets)))
            targets.clear()

    trainer.training_step = counted
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Clock())
    trainer.train()
