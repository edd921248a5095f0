"""A training phase from end to end: find its run, launch the ranks, write the stage's outputs."""

import csv
import io
import json
import statistics
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from reprolm.core import files, paths, workdir
from reprolm.core.errors import UserError, say, warn
from reprolm.core.journal import Journal
from reprolm.core.stage import Stage
from reprolm.data.rows.vocabulary import copy_tokenizer
from reprolm.doctor import memory, preflight
from reprolm.model import architecture, transformers_loading
from reprolm.model.precision import choose_dtype
from reprolm.model.weights import write_model
from reprolm.runtime import hardware, leases
from reprolm.runtime.launch import launch, ranks_here
from reprolm.runtime.settings import ParallelSettings
from reprolm.runtime.world import World
from reprolm.train.loop import checkpoint, loop, runs
from reprolm.train.loop.settings import PhaseSettings
from reprolm.train.loop.training_job import Job

TRIAL_STEPS = 3
CURVE_POINTS = 2000
Phase = TypeVar("Phase", bound=PhaseSettings)

# What decides the result. The layout, the micro-batch and compiling change only its last bits.
_DECISIVE = (
    "batch", "optimizer", "adamw_lr_ratio", "betas", "weight_decay", "clip",
    "schedule", "warmup", "decay_share", "final_lr_ratio",
)  # fmt: skip


def count_steps(
    name: str, phase: PhaseSettings, rows: int, length: int, first: int = 0, trained: int = 0
) -> int:
    """The last step, of a run that has `trained` on so many sequences by step `first`."""
    if phase.steps is not None:
        return phase.steps
    if phase.tokens is not None:
        return first - (trained * length - phase.tokens) // (phase.batch * length)
    assert phase.epochs is not None
    steps, rest = divmod(int(phase.epochs * rows) - trained, phase.batch)
    if rest and steps > 0:
        say(f"{name}: the last {rest} sequences do not fill a batch, and are left out.")
    return max(first + steps, 1)


def for_trial(phase: Phase, layout: ParallelSettings) -> Phase:
    """A few steps of two micro-batches a rank: enough to meet the full run's peak memory."""
    batch = phase.batch
    if phase.micro_batch != "auto":  # That is chosen for the whole batch.
        batch = min(batch, 2 * phase.micro_batch * layout.dp * layout.pp)
    changes = {"steps": TRIAL_STEPS if phase.steps != 0 else 0, "tokens": None, "epochs": None}
    return phase.model_copy(
        update={**changes, "batch": batch, "warmup": 1, "log_every": 1, "val_tokens": 1}
    )


def run_phase(stage: Stage, job: Job, inputs: Mapping[str, Any], out: Path, template: bool) -> None:
    """`inputs` has checksums of the starting weights and the data, for the fingerprint."""
    ranks = ranks_here(job.parallel)
    preflight.check_machine(job, ranks)
    # Before the run's lock: with that in hand, the wait for a GPU could be a deadlock.
    device = hardware.pick_device(job.hardware.device, ranks - 1, lease=True)
    job = _settled(job, device, ranks)
    identity = _identity(job, inputs)
    conditions = {
        "code": stage.code.digest,
        "device": hardware.describe(device),
        "deterministic": job.hardware.deterministic,
        **job.parallel.model_dump(exclude={"timeout_minutes"}),
        **job.phase.model_dump(include={"micro_batch", "compile", "recompute"}),
    }
    with workdir.locked(job.name, files.digest(identity)) as work:
        run = runs.open_run(work, identity, conditions, stage.accepted_code)
        facts = run.facts()
        stage.announce(None if facts["finished"] else facts["key"])
        stage.attempts.keep_in(run.folder, facts["key"], written=[run.log])
        stage.attempts.describe_training(**{k: v for k, v in conditions.items() if k != "code"})
        stage.journal.write(
            "tags", values={"folder": str(run.folder), "conditions": facts["conditions"]}
        )
        with files.atomic(run.model) as folder:
            job.config.save_pretrained(folder)
            copy_tokenizer(paths.TOKENIZER, folder, template)
        transformers_loading.load_tokenizer(
            run.model
        )  # What export would refuse is refused before training.
        parameters = architecture.skeleton(job.config).num_parameters()
        _introduce(job, parameters, device)
        preflight.check_disk(job, run)

        if not _needs_no_ranks(job, run):
            launch(partial(_work, job, run, stage.journal), job.parallel, job.hardware, run.folder)

        outcome = files.read_json(run.folder / loop.OUTCOME)
        weights = checkpoint.weights_in(run.checkpoint(job.steps))
        write_model(files.fresh_folder(out), job.config, weights)
        copy_tokenizer(paths.TOKENIZER, out, template)
        files.write_json(out / paths.PROBE, outcome["probe"])
        log = runs.read_log(run.log)
        write_curves(job.name, log)
        tokens = (job.sample(job.steps) - job.skipped) * job.data.length
        sizes = {"parameters": parameters, "steps": job.steps, "tokens": tokens}
        speeds = {int(e["step"]): e["tokens_per_second"] for e in log if "loss" in e}
        stage.record(
            {**outcome["validation"], **_summary(log), **sizes, "epochs": job.epochs()}, speeds
        )
        run.update(finished=True)


def _needs_no_ranks(job: Job, run: runs.Run) -> bool:
    """A finished run may be far too large for the layout that is now set for a later phase."""
    outcome = run.folder / loop.OUTCOME
    return (
        run.facts()["finished"]
        and outcome.exists()
        and files.read_json(outcome).get("val_tokens") == job.phase.val_tokens
        and checkpoint.damage(run.checkpoint(job.steps), World(torch.device("cpu"))) is None
    )


def _work(job: Job, run: runs.Run, journal: Journal, world: World) -> None:
    preflight.check_rank(job, world)
    loop.train(job, run, journal, world)


def check_shape(job: Job) -> None:
    """The layout against the real model, which `params.yaml` may only have named."""
    config = job.config
    try:
        job.parallel.check_shape(
            config.num_hidden_layers,
            config.num_key_value_heads,
            config.intermediate_size,
            getattr(config, "num_experts", 0),
        )
    except ValueError as error:
        raise UserError(str(error)) from None


def on_device(job: Job, device: torch.device | None) -> Job:
    """The job in the precision and compile mode that it will get. None is a GPU elsewhere."""
    wanted = job.hardware.precision if job.phase.precision == "auto" else job.phase.precision
    if device is None:
        return job.changed(precision="bf16" if wanted == "auto" else wanted)
    return job.changed(
        precision="fp32" if choose_dtype(wanted, device).itemsize == 4 else "bf16",
        compile="none" if hardware.compiler_gaps(device.type != "cpu") else job.phase.compile,
    )


def _settled(job: Job, device: torch.device, ranks: int) -> Job:
    """The job with this machine's answers to `auto`, checked against the real model."""
    check_shape(job)
    if job.phase.warmup >= max(job.steps, 2):
        warn(
            f"{job.name}.warmup is {job.phase.warmup:g} steps and the run has {job.steps}, so it "
            f"never reaches its learning rate. Set {job.name}.warmup=0.05 for a share of the run."
        )
    budget = memory.budget(job.hardware, device, ranks)
    job = memory.fitted(on_device(job, device), budget)
    # Only a warning: it is an estimate, and the first step will tell.
    if shortage := memory.shortage(job, budget):
        warn(shortage)
    return job


def _identity(job: Job, inputs: Mapping[str, Any]) -> dict[str, Any]:
    identity = {
        **inputs,
        "mix": dict(job.data.weights),
        "length": job.data.length,
        "masks": job.masked,
        "seed": job.data.seed,
        "lr": job.lr,
        "steps": job.steps,
        "lora": job.lora and asdict(job.lora),
        **job.phase.model_dump(include={"precision", *_DECISIVE}),
    }
    return json.loads(json.dumps(identity))  # As it will read back from run.json.


def _introduce(job: Job, parameters: int, device: torch.device) -> None:
    phase, length = job.phase, job.data.length
    indices = ",".join(map(str, leases.held()))
    name = hardware.describe(device) + f" (GPU {indices})" * bool(indices)
    say(
        f"{job.name}: {parameters:,} parameters; {job.steps:,} steps of {phase.batch} x {length} "
        f"tokens, {job.micro_batch} at a time; {phase.optimizer} in {phase.precision}; "
        f"{job.parallel.ranks} x {name}" + ("; compiling first" if phase.compile != "none" else "")
    )
    for name, epochs in job.epochs().items():
        say(f"  {name}: {epochs:.3g} epochs")


def _summary(log: list[dict[str, float]]) -> dict[str, float]:
    timed = [entry for entry in log if "loss" in entry]
    if not timed:
        return {}
    medians = {
        key: statistics.median(e[key] for e in timed) for key in ("tokens_per_second", "mfu")
    }
    peak = max(entry["peak_memory_gb"] for entry in timed)
    return {"loss": timed[-1]["loss"], **medians, "peak_memory_gb": peak}


def write_curves(name: str, log: list[dict[str, float]]) -> None:
    """The files behind `dvc plots`, thinned so that git can hold them."""
    for suffix, columns in (("", ["loss", "lr", "grad_norm"]), ("_val", ["val_loss", "val_bpb"])):
        entries = [entry for entry in log if columns[0] in entry]
        text = io.StringIO()
        writer = csv.DictWriter(
            text, ["step", *columns], extrasaction="ignore", lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(entries[:: -(len(entries) // CURVE_POINTS + 1)][::-1])
        files.write_text(paths.PLOTS / f"{name}{suffix}.csv", text.getvalue())
