"""Running jobs through the real loop, several in one launch."""

import dataclasses
import traceback
from functools import partial

from reprolm.core.errors import Stopped
from reprolm.train.loop import loop
from reprolm.train.loop.ranks import launch_job
from reprolm.train.loop.runs import Run, read_log


def new_run(folder, job):
    run = Run(folder)
    run.create({"lora": job.lora and dataclasses.asdict(job.lora)}, conditions={}, lineage={})
    return run


def _work(tasks, world):
    for job, run, stop_at in tasks:
        try:
            loop.train(job.changed(log_every=1), run, world, stop_after=stop_at)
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
    launch_job(partial(_work, tasks), job, run.folder.parent)


def train(job, folder, stop_at=None):
    run = new_run(folder, job)
    run_all([(job, run, stop_at)])
    return run


def history(run):
    """In the form of `cases.plain_training`."""
    log = read_log(run.log)
    return [entry[key] for entry in log for key in ("loss", "grad_norm")] + [log[-1]["val_loss"]]
