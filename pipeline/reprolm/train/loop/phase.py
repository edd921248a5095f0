"""A training phase from end to end: find its run, launch the ranks, write the stage's outputs."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from reprolm.core import files, paths, phases, workdir
from reprolm.core.attempts import Attempts
from reprolm.core.errors import say, warn
from reprolm.core.journal import Journal
from reprolm.core.stage import Stage
from reprolm.data.rows.vocabulary import copy_tokenizer
from reprolm.model import architecture, transformers_loading
from reprolm.model.gradient_check import check_gradient
from reprolm.model.stock_check import check_against_stock
from reprolm.model.weights import inherit_generation, write_model
from reprolm.runtime import hardware, leases
from reprolm.runtime.launch import ranks_here
from reprolm.runtime.world import World
from reprolm.train.loop import checkpoint, lineage, loop, outputs, runs
from reprolm.train.loop.checks import Checks
from reprolm.train.loop.identity import Inputs, identity_of
from reprolm.train.loop.planning import check_shape, on_device
from reprolm.train.loop.ranks import explaining_out_of_memory, launch_job
from reprolm.train.loop.training_job import Job


def run_phase(stage: Stage, job: Job, inputs: Inputs, checks: Checks) -> None:
    """Train the job, or resume or reuse a run of the same identity, and write its model."""
    job, device = _settle(job, checks)
    identity, conditions = identity_of(job, inputs), _conditions(stage, job, device)
    with workdir.locked(job.name, files.digest(identity)) as work:
        run = runs.open_run(
            job.name, work, identity, conditions, inputs.lineage, stage.accepted_code
        )
        _track(stage, run, conditions)
        _store_config(job, run)
        _inherit_curves(job, run, stage.journal)
        parameters = architecture.skeleton(job.config).num_parameters()
        _introduce(job, parameters, device)
        checks.check_disk(job, run)
        if not _is_complete(job, run):
            records = stage.journal, stage.attempts
            rank = partial(_rank, job, run, *records, checks.check_rank, checks.memory_advice)
            launch_job(rank, job, run.folder)
        _write_model(job, run)
        _record(stage, job, run, parameters)
        run.update(finished=True)


def _settle(job: Job, checks: Checks) -> tuple[Job, torch.device]:
    """Check this machine, take its devices, and replace each `auto` of the job by a value."""
    ranks = ranks_here(job.parallel)
    checks.check_machine(job, ranks)
    # Before the run's lock: with that in hand, the wait for a GPU could be a deadlock.
    device = hardware.pick_device(job.hardware.device, ranks - 1, lease=True)
    check_shape(job)
    check_against_stock(job.config, job.data.length, job.masked)
    check_gradient()
    if job.phase.warmup >= max(job.steps, 2):
        warn(
            f"{job.name}.warmup is {job.phase.warmup:g} steps and the run has {job.steps}, so it "
            f"never reaches its learning rate. Set {job.name}.warmup=0.05 for a share of the run."
        )
    return checks.fit_memory(on_device(job, device), device, ranks), device


def _conditions(stage: Stage, job: Job, device: torch.device) -> dict[str, Any]:
    """What may change under an unfinished run, and what a replay repeats to get the same bits."""
    return {
        "code": stage.code.digest,
        "device": hardware.describe(device),
        "deterministic": job.hardware.deterministic,
        **job.parallel.model_dump(exclude={"timeout_minutes"}),
        **job.phase.model_dump(include={"micro_batch", "compile", "recompute"}),
    }


def _track(stage: Stage, run: runs.Run, conditions: dict[str, Any]) -> None:
    """Join this attempt to the run's earlier ones, in MLflow and in the stage's record."""
    facts = run.facts()
    stage.announce(None if facts["finished"] else facts["key"])
    stage.attempts.keep_in(run.folder, facts["key"], written=[run.log])
    stage.attempts.describe_training(**{k: v for k, v in conditions.items() if k != "code"})
    stage.journal.write(
        "tags", values={"folder": str(run.folder), "conditions": facts["conditions"]}
    )


def _store_config(job: Job, run: runs.Run) -> None:
    """Keep the configuration and tokenizer with the run, for exports of its checkpoints."""
    with files.atomic(run.model) as folder:
        job.config.save_pretrained(folder)
        copy_tokenizer(paths.TOKENIZER, folder, template=phases.PHASES[job.name].chat)
        inherit_generation(job.start, folder)
    # A tokenizer that export would refuse is refused before training.
    transformers_loading.load_tokenizer(run.model)
    if job.lora and job.start and not run.base.exists():
        with files.atomic(run.base) as folder:
            for path in (job.start / "config.json", *job.start.glob("model*.safetensors")):
                files.link_or_copy(path, folder / path.name)


def _inherit_curves(job: Job, run: runs.Run, journal: Journal) -> None:
    """Begin a branch's log with its parent's, up to the step at which they part."""
    if job.branch and not run.log.exists():
        theirs = runs.read_log(runs.Run(job.branch.checkpoint.parent).log)
        entries = [entry for entry in theirs if entry["step"] <= job.branch.step]
        if entries and entries[-1]["step"] == job.branch.step:  # The branch validates it afresh.
            entries[-1] = {k: v for k, v in entries[-1].items() if not k.startswith("val_")}
        for entry in entries:
            journal.log(int(entry["step"]), {k: v for k, v in entry.items() if k != "step"})
        files.write_text(run.log, "\n".join(map(json.dumps, entries)))


def _introduce(job: Job, parameters: int, device: torch.device) -> None:
    phase, length = job.phase, job.data.length
    indices = ",".join(map(str, leases.held()))
    name = hardware.describe(device) + f" (GPU {indices})" * bool(indices)
    say(
        f"{job.name}: {parameters:,} parameters; {job.steps:,} steps of {phase.batch} x {length} "
        f"tokens, {job.micro_batch} at a time; {phase.optimizer} in {phase.precision}; "
        f"{job.parallel.ranks} x {name}" + ("; compiling first" if phase.compile != "none" else "")
    )
    if job.padding:
        say(f"  the last step has {phase.batch - job.padding} of {phase.batch} sequences")
    for name, epochs in job.epochs().items():
        say(f"  {name}: {epochs:.3g} epochs")


def _is_complete(job: Job, run: runs.Run) -> bool:
    """Whether the run has all its results, so that no rank need start.

    A finished run may be far too large for the layout that is now set for a later phase.
    """
    return (
        run.facts()["finished"]
        and run.outcome.exists()
        and files.read_json(run.outcome)["val_tokens"] == job.phase.val_tokens
        and checkpoint.damage(run.checkpoint(run.chosen_step()), World(torch.device("cpu"))) is None
    )


def _rank(
    job: Job,
    run: runs.Run,
    journal: Journal,
    attempts: Attempts,
    check: Callable[[Job, World], None],
    advice: Callable[[Job, torch.device], str],
    world: World,
) -> None:
    """The work of one rank."""
    if world.leads:  # The launcher may have another device than the ranks.
        device = hardware.describe(world.device)
        attempts.describe_training(device=device)
        journal.write("tags", values={"hardware.device": device})
    check(job, world)
    with explaining_out_of_memory(partial(advice, job, world.device)):
        loop.train(job, run, world, journal)


def _write_model(job: Job, run: runs.Run) -> None:
    """Write the checkpoint that the run passes on as the phase's Hugging Face folder."""
    phase, chosen = phases.PHASES[job.name], run.checkpoint(run.chosen_step())
    if job.keep_best:  # It may have lain on the disk for days.
        checkpoint.require_whole(chosen, World(torch.device("cpu")))
    write_model(files.fresh_folder(phase.model), job.config, checkpoint.weights_in(chosen))
    if job.lora:
        job.lora.save(phase.model, checkpoint.tensors_in(chosen), checkpoint.shapes(chosen))
    legs = lineage.of_checkpoint(job.name, runs.facts_of(chosen))
    files.write_json(phase.model / paths.LINEAGE, legs)
    copy_tokenizer(paths.TOKENIZER, phase.model, template=phase.chat)
    inherit_generation(job.start, phase.model)
    files.write_json(phase.model / paths.PROBE, files.read_json(run.outcome)["probe"])


def _record(stage: Stage, job: Job, run: runs.Run, parameters: int) -> None:
    """Write the stage's curves and metrics."""
    log = runs.read_log(run.log)
    outputs.write_curves(job.name, log)
    figures = {
        **files.read_json(run.outcome)["validation"],
        **outputs.summary([e for e in log if e["step"] > job.first_step]),
        "parameters": parameters,
        "steps": job.steps,
        "tokens": (job.sample(job.steps) - job.skipped) * job.data.length,
        "epochs": job.epochs(),
    }
    figures |= outputs.predicted(getattr(job.phase, "prediction", None), figures)
    for entry in (e for e in log if e["step"] == job.first_step and "val_loss" in e):
        figures |= {
            f"{key}_before": entry[key] for key in ("val_loss", "val_reward") if key in entry
        }
    if teaching := getattr(job.objective, "entries", {}).get("taught"):
        figures["teacher_weight"] = teaching["weight"]
    if written := [entry["tokens"] for entry in log if "tokens" in entry]:
        figures["tokens"] = round(job.steps * sum(written) / len(written))
        if all(entry.get("no_signal", 1) == 1 for entry in log):
            warn(f"in no logged step of {job.name} did the rewards differ, so it learnt nothing.")
    if job.keep_best:
        figures["best_step"] = run.chosen_step()
        say(f"{job.name}: passing on step {figures['best_step']:,}, which validated best")
    if figures.get("val_loss", 0) > figures.get("val_loss_before", math.inf):
        kind = "reward" if "val_reward" in figures else "loss"
        warn(
            f"{job.name} has worsened the held-out {kind} from {figures[f'val_{kind}_before']:.3f} "
            f"to {figures[f'val_{kind}']:.3f}. Try a lower learning rate."
        )
    stage.record(figures, {int(e["step"]): e["tokens_per_second"] for e in log if "loss" in e})
