"""Running jobs through the real loop, several in one launch."""

import dataclasses
import traceback
from functools import partial

from reprolm.core import files
from reprolm.core.errors import Stopped
from reprolm.core.journal import Journal
from reprolm.runtime.launch import launch
from reprolm.train.loop import loop
from reprolm.train.loop.runs import RUN_FACTS, RUN_FORMAT, Run, read_log


def new_run(folder, job):
    identity = {"lora": job.lora and dataclasses.asdict(job.lora)}
    files.write_json(folder / RUN_FACTS, {"format": RUN_FORMAT, "identity": identity})
    return Run(folder)


class _StopAt(Journal):
    """Asks for a stop as a signal would, once a step has been logged."""

    def __init__(self, run, world, step):
        super().__init__(run.folder / "journal.jsonl", "test")
        self._world, self._step = world, step

    def log(self, step, values):
        self._world.stop_requested |= step == self._step


def _work(tasks, world):
    for job, run, stop_at in tasks:
        job = dataclasses.replace(job, phase=job.phase.model_copy(update={"log_every": 1}))
        world.stop_requested = False
        try:
            loop.train(job, run, _StopAt(run, world, stop_at), world)
        except Stopped:
            assert stop_at
        except Exception as error:
            error.add_note(f"in {run.folder.name}")
            if world.size > 1:
                traceback.print_exc()
            raise


def run_all(tasks):
    """Each task is a job, its run, and a step to stop after. All have the same number of ranks."""
    job, run, _ = tasks[0]
    launch(partial(_work, tasks), job.parallel, job.hardware, run.folder.parent)


def train(job, folder, stop_at=None):
    run = new_run(folder, job)
    run_all([(job, run, stop_at)])
    return run


def history(run):
    """In the form of `cases.plain_training`."""
    log = read_log(run.log)
    return [entry[key] for entry in log for key in ("loss", "grad_norm")] + [log[-1]["val_loss"]]
