"""Giving a job its length, from its first step or from the checkpoint of another run."""

from dataclasses import replace
from typing import Any

from reprolm.core import files, paths
from reprolm.core.params import Settings
from reprolm.core.phases import PHASES
from reprolm.train.loop import lineage
from reprolm.train.loop.identity import Inputs, identity_of
from reprolm.train.loop.parents import check_parent, position
from reprolm.train.loop.planning import count_padding, count_steps
from reprolm.train.loop.training_job import Branch, Job


def scheduled(job: Job, settings: Settings, entries: dict[str, Any]) -> tuple[Job, Inputs]:
    """The job with its steps and any branch, and its inputs. `entries` are the phase's own."""
    phase, data, record = job.phase, job.data, lineage.of_new_run(PHASES[job.name], job.start)
    entries = entries | getattr(job.objective, "entries", {})
    rows = sum(len(source) for name, source in data.sources.items() if data.weights[name])
    first = trained = 0
    if parent := record["parent"]:
        at, passed = position(parent, data.length), phase.skip_steps * phase.batch
        first, trained = parent["step"], at["sample"] - at["skipped"]
        if phase.epochs:  # They are passes over today's sources, whatever else the parent read.
            gone = sum(n for name, n in at["drawn"].items() if not data.weights.get(name))
            trained = max(trained - gone, 0)
        branch = Branch(
            paths.stored(parent["name"]), first, at["sample"] + passed, at["skipped"] + passed
        )
        job = replace(job, data=data.continuing(at["sample"], at["drawn"]), branch=branch)
        facts = {key: value for key, value in parent.items() if key != "name"}
        entries = entries | {"branch": files.digest(facts), "skip": phase.skip_steps}
    steps = count_steps(job.name, phase, rows, data.length, first, trained)
    job = replace(job, steps=steps, padding=count_padding(phase, rows, trained))
    job = replace(job, keep_best=job.keep_best and bool(job.val) and job.val_every < steps)
    inputs = Inputs(settings, entries, record)
    if parent:
        check_parent(job.name, parent, identity_of(job, inputs))
    return job, inputs
