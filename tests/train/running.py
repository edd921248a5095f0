"""Running jobs through the real loop, several in one launch."""

import dataclasses
import shutil
import traceback
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch

from reprolm.core.errors import Stopped
from reprolm.runtime.world import World
from reprolm.train.loop import checkpoint, loop
from reprolm.train.loop.ranks import launch_job
from reprolm.train.loop.runs import Run, read_log
from reprolm.train.loop.training_job import Job
from tests.warm.client import forked_ranks


def new_run(folder, job):
    run = Run(folder)
    run.create({"lora": job.lora and dataclasses.asdict(job.lora)}, conditions={}, lineage={})
    return run


class Task(NamedTuple):
    job: Job
    run: Run
    stop_at: int | None = None
    resumes: Run | None = None
    """A finished run, whose folder this one starts with, less the last checkpoint."""


def whole_and_resumed(job, folder, resumed):
    """A run, and one that goes on from its second step. That spares a third, stopped, run."""
    job, whole = job.changed(checkpoint_every=2), new_run(folder, job)
    return [Task(job, whole), Task(job, Run(resumed), resumes=whole)]


def _work(tasks, world):
    for job, run, stop_at, resumes in tasks:
        if resumes and world.leads:
            later = shutil.ignore_patterns(resumes.checkpoint(job.steps).name, resumes.log.name)
            shutil.copytree(resumes.folder, run.folder, ignore=later)
        world.any(True)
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
    """The tasks must all have the same number of ranks."""
    job, run, *_ = tasks[0]
    with forked_ranks() if job.parallel.ranks > 1 else nullcontext():
        launch_job(partial(_work, tasks), job, run.folder.parent)


def train(job, folder, stop_at=None):
    run = new_run(folder, job)
    run_all([Task(job, run, stop_at)])
    return run


def assert_resumed_bit_for_bit(whole, resumed):
    """For the runs of `whole_and_resumed`, in weights, optimizer state and figures."""
    assert [entry["step"] for entry in read_log(resumed.log)] == [3, 4]
    assert history(resumed) == history(whole)[4:]
    ours, theirs = (stored_state(run.checkpoint(4)) for run in (whole, resumed))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def stored_state(folder):
    state = {key: torch.empty(size) for key, size in checkpoint.shapes(folder).items()}
    checkpoint.load(folder, state, World(torch.device("cpu")))
    return state


def history(run):
    """In the form of `cases.plain_training`."""
    log = read_log(run.log)
    return [entry[key] for entry in log for key in ("loss", "grad_norm")] + [log[-1]["val_loss"]]
