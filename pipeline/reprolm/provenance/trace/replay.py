"""Training again from one checkpoint to the next, through the real loop, and comparing.

The job is rebuilt from what the run recorded. It runs in a folder of its own, so the run gains and
loses nothing, and may go on meanwhile.
"""

import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoConfig

from reprolm.config.pipeline import Params
from reprolm.core import files, marks, params, paths, phases
from reprolm.core.errors import Stopped, UserError, say
from reprolm.data.rows.vocabulary import Vocabulary
from reprolm.hub.published import MODEL_FILES, digest, fetch
from reprolm.model import architecture
from reprolm.model.lora import Lora
from reprolm.model.weights import Weights, stored_weights
from reprolm.provenance.trace.history import History, Leg, made_model
from reprolm.runtime import cluster, hardware
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.runtime.world import World
from reprolm.train.loop import checkpoint, loop
from reprolm.train.loop.ranks import explaining_out_of_memory, launch_job
from reprolm.train.loop.runs import KERNELS, REFERENCES, RUN_FACTS, Run, short, start_digest
from reprolm.train.loop.training_job import Branch, Job
from reprolm.train.phases.objectives import objective_of

Facts = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    passed: bool
    sentence: str


def replay(history: History, first: int | None, tolerance: float) -> Outcome:
    """Replay from step `first`, or else over the shortest stretch that ends in a checkpoint."""
    run, (leg, first, last) = history.run, _stretch(history, first)
    assert run is not None
    home = paths.scratch() / "replay"
    home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home) as name:
        copy, kept, start = Run(Path(name)), Path(name) / "kept", Path(name) / "start"
        shutil.copyfile(run.folder / RUN_FACTS, copy.folder / RUN_FACTS)
        checkpoint.hold(run.checkpoint(last), kept)
        if first:
            checkpoint.hold(_starting_checkpoint(run, leg, first), start)
        if (run.folder / REFERENCES).is_dir():  # DPO's, taken once before the first step.
            shutil.copytree(run.folder / REFERENCES, copy.folder / REFERENCES)
        recorded = files.read_json(kept / paths.CHECKPOINT_FACTS)
        conditions = recorded["conditions"]
        job = _job(history, run, leg, conditions)
        if first:
            job = replace(job, branch=Branch(start, first, leg.sample(first)))
        unreferenced = (
            phases.PHASES[history.phase].pairs and not (copy.folder / REFERENCES).is_dir()
        )
        if run.base.is_dir():
            job = replace(job, start=run.base)
        elif not first or job.lora or unreferenced:
            job = replace(job, start=_starting_model(history.phase, run.facts()["identity"]))

        say(f"Replaying steps {first + 1:,} to {last:,} of {short(run.folder)}")
        work = partial(_train, job, copy, last, conditions["threads"])
        try:
            launch_job(work, job, copy.folder)
        except Stopped:
            if last not in copy.steps():
                raise Stopped("The replay was stopped, and has compared nothing.") from None

        before = checkpoint.tensors_in(start) if first else job.starting_weights()
        reason = _why_inexact(job, recorded, first)
        outcome = _compare(copy.checkpoint(last), kept, before, reason, tolerance)
        sentence = f"{short(run.checkpoint(last))}, trained again from step {first:,}, "
        outcome = replace(outcome, sentence=sentence + outcome.sentence)
        if made_model(history.phase, run) and last == run.chosen_step():
            return _against_model(outcome, job, kept)
        return outcome


def _stretch(history: History, first: int | None) -> tuple[Leg, int, int]:
    """The steps at which the replay starts and ends, and the leg that they belong to."""
    run = history.run
    if run is None:
        raise UserError(f"there is no run to replay: {history.title}. Checkpoints are not pulled.")
    if not history.legs or history.legs[-1].lost:
        raise UserError(f"{short(run.folder)} cannot be replayed. {' '.join(history.gaps)}")
    leg = history.legs[-1]
    ends = run.steps()
    stretches = list(zip([leg.after, *ends], ends, strict=False))
    if first is not None:
        stretches = [stretch for stretch in stretches if stretch[0] == first]
    elif stretches[1:] and leg.after and not _starting_checkpoint(run, leg, leg.after).is_dir():
        del stretches[0]
    if not stretches:
        after = f" after step {first:,}" if first else ""
        raise UserError(
            f"{short(run.folder)} has no checkpoint{after} to compare with. "
            "`reprolm checkpoints` lists them."
        )
    return leg, *min(reversed(stretches), key=lambda stretch: stretch[1] - stretch[0])


def _starting_checkpoint(run: Run, leg: Leg, step: int) -> Path:
    if step == leg.after:
        return paths.stored(run.facts()["lineage"]["parent"]["name"])
    return run.checkpoint(step)


def _starting_model(phase: str, identity: Facts) -> Path | None:
    """The folder that the run began from, if it is still the same."""
    if phase == phases.PRETRAIN.name:
        if "model.start" not in identity:
            return None
        if identity["model.start"] == digest(files.read_json(paths.MODEL_SPEC)):
            return fetch(paths.MODEL_SPEC, MODEL_FILES)
    else:
        start = phases.last_trained(before=phases.PHASES[phase]).model
        if start.is_dir() and identity["start"] == start_digest(start):
            return start.absolute()
    raise UserError(
        f"the weights that this run of {phase} began from have changed since. Name a checkpoint "
        "to replay from, or run `dvc checkout`."
    )


def _job(history: History, run: Run, leg: Leg, conditions: Facts) -> Job:
    """The run's job, rebuilt from its identity and a checkpoint's conditions."""
    identity = run.facts()["identity"]
    kind: Any = params.section(Params, history.phase)
    recorded = marks.values_before(kind) | identity | conditions
    # The identity's `tokens` is a checksum, not the setting. Only the stop needs a checkpoint.
    changes = {"tokens": None, "checkpoint_every": leg.last, "checkpoint_minutes": None}
    phase = params.select(kind, recorded | changes)
    parallel = params.validate(
        ParallelSettings, params.select(ParallelSettings, conditions), run.folder
    )
    device = conditions["device_type"]
    gpus = len(hardware.accelerators(device))
    if device != "cpu" and not gpus:
        raise UserError(f"{short(run.folder)} ran on a GPU, and torch sees none here.")
    if 0 < gpus < parallel.ranks and not cluster.find():
        say(f"The run had {parallel.ranks} GPUs, more than are here, so one replays it.")
        parallel = ParallelSettings()
    objective = objective_of(phases.PHASES[history.phase], identity)
    for key, what in (("reward_file", "reward"), ("taught", "teacher")):
        if identity.get(key) != getattr(objective, "entries", {}).get(key):
            raise UserError(
                f"{short(run.folder)} had another {what} than is pinned now. Set that again, and "
                "run `dvc repro resolve`."
            )
    return Job(
        name=history.phase,
        config=AutoConfig.from_pretrained(run.model),
        start=None,
        data=leg.data,
        val={},
        masked=identity["masks"],
        token_bytes=Vocabulary.load(run.model).token_bytes,
        lr=identity["lr"],
        steps=leg.last,
        padding=leg.padding,
        phase=params.validate(kind, phase, run.folder),
        parallel=parallel,
        # A stated peak spares the measuring of one.
        hardware=HardwareSettings(
            device=device, deterministic=conditions["deterministic"], peak_tflops=1.0
        ),
        zero_init=identity.get("zero_init", False),
        base_width=identity.get("base_width"),
        objective=objective,
        lora=Lora(**identity["lora"]) if identity["lora"] else None,
    )


def _train(job: Job, run: Run, last: int, threads: int, world: World) -> None:
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    message = (
        f"the device ran out of memory in the replay, at the run's micro-batch of "
        f"{job.micro_batch}. Free it, or replay on devices like the run's."
    )
    with explaining_out_of_memory(lambda: message):
        loop.train(job, run, world, stop_after=last)


def _why_inexact(job: Job, recorded: Facts, first: int) -> str | None:
    """Why the replay may differ in its last bits; None if it must be exact."""
    device, conditions = hardware.pick_device(job.hardware.device), recorded["conditions"]
    if device.type != "cpu":
        return "this is a GPU"
    if recorded["since"] > first:
        return "the run's layout, threads or code changed between the two checkpoints"
    if conditions["device"] != hardware.describe(device):
        return f"the run was on another processor, {conditions['device']}"
    if conditions["torch"] != str(torch.__version__):
        return f"the run had torch {conditions['torch']}"
    if recorded.get("kernels") != KERNELS and (job.masked or getattr(job.config, "num_experts", 0)):
        return "the run's release had other kernels for packed rows and experts"
    return None


def _compare(
    replayed: Path, kept: Path, before: Weights, reason: str | None, tolerance: float
) -> Outcome:
    shapes = checkpoint.shapes(replayed)
    if not shapes.items() <= checkpoint.shapes(kept).items():  # Release 0.1 kept frozen ones too.
        return Outcome(False, "does not have the same tensors.")
    facts = [files.read_json(folder / paths.CHECKPOINT_FACTS) for folder in (replayed, kept)]
    for key in ("step", "sample", "drawn", "identity"):
        if facts[0][key] != facts[1].get(key):
            return Outcome(False, f"has another `{key}` than its {paths.CHECKPOINT_FACTS} says.")
    ours, theirs = checkpoint.tensors_in(replayed), checkpoint.tensors_in(kept)
    if not (unequal := _unequal(ours, theirs, shapes)):
        return Outcome(True, "is the same bit for bit, in weights and optimizer state.")
    weights = [name for name in shapes if not name.startswith("optimizer.")]
    share = _distance(ours, theirs, weights) / max(_distance(before, theirs, weights), 1e-30)
    apart = f"by {share:.2g} of the distance that these steps moved the weights"
    if reason:
        passed = share <= tolerance
        verdict = f"{'within' if passed else 'past'} the tolerance of {tolerance:g}"
        return Outcome(passed, f"differs {apart}: {verdict}, which applies as {reason}.")
    return Outcome(
        False,
        f"differs in {len(unequal):,} of {len(shapes):,} tensors, such as {unequal[0]}, {apart}. "
        "On this CPU it should be the same bit for bit, so a checkpoint, the tokens or the "
        "training code has changed.",
    )


def _unequal(ours: Weights, theirs: Weights, names: Iterable[str]) -> list[str]:
    return [name for name in names if not torch.equal(ours(name), theirs(name))]


def _distance(ours: Weights, theirs: Weights, names: list[str]) -> float:
    return math.hypot(*(float((ours(name).double() - theirs(name)).norm()) for name in names))


def _against_model(outcome: Outcome, job: Job, kept: Path) -> Outcome:
    """Also check that the phase's model holds the weights of the last checkpoint."""
    model = paths.MODELS / job.name
    names = [name for name, _ in architecture.skeleton(job.config).named_parameters()]
    unequal = _unequal(
        stored_weights(job.config, model), checkpoint.weights_in(kept, job.start), names
    )
    verdict = f"differs from it in {unequal[0]}" if unequal else "holds that checkpoint's weights"
    return Outcome(outcome.passed and not unequal, f"{outcome.sentence} {model} {verdict}.")
