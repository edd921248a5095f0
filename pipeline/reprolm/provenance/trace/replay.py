"""Training again from one checkpoint to the next, through the real loop, and comparing.

The job is rebuilt from what the run recorded. It runs in a folder of its own, so the run gains and
loses nothing, and may go on meanwhile.
"""

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoConfig

from reprolm.core import files, params, paths, phases
from reprolm.core.errors import Stopped, UserError, say
from reprolm.core.journal import Journal
from reprolm.data.rows.vocabulary import Vocabulary
from reprolm.hub.published import MODEL_FILES, digest, fetch
from reprolm.model import architecture
from reprolm.model.lora import Lora
from reprolm.model.weights import Weights, stored_weights
from reprolm.provenance.trace.history import History, Leg, made_model
from reprolm.runtime import cluster, hardware
from reprolm.runtime.launch import launch
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.runtime.world import World
from reprolm.train.loop import checkpoint, loop
from reprolm.train.loop.runs import RUN_FACTS, Run, short, start_digest
from reprolm.train.loop.settings import PhaseSettings
from reprolm.train.loop.training_job import Branch, Job
from reprolm.train.phases.objectives import objective_of

Facts = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    passed: bool
    sentence: str


def replay(history: History, first: int | None, tolerance: float) -> Outcome:
    """From step `first`, or else over the shortest stretch that ends in a checkpoint."""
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
        if (run.folder / "reference").is_dir():  # DPO's, taken once before the first step.
            shutil.copytree(run.folder / "reference", copy.folder / "reference")
        recorded = files.read_json(kept / paths.CHECKPOINT_FACTS)
        conditions = recorded.get("conditions") or run.facts()["conditions"][-1]
        job = _job(history, run, leg, conditions)
        if first:
            job = replace(job, branch=Branch(start, first, leg.sample(first)))
        if not first or (history.phase == "align" and not (copy.folder / "reference").is_dir()):
            job = replace(job, start=_starting_model(history.phase, run.facts()["identity"]))

        say(f"Replaying steps {first + 1:,} to {last:,} of {short(run.folder)}")
        work = partial(_train, job, copy, last, conditions.get("threads"))
        try:
            launch(work, job.parallel, job.hardware, copy.folder)
        except Stopped:
            if last not in copy.steps():
                raise Stopped("The replay was stopped, and has compared nothing.") from None

        before = checkpoint.tensors_in(start) if first else job.starting_weights()
        excuse = _excuse(job, conditions, recorded.get("since", last) > first)
        outcome = _compare(copy.checkpoint(last), kept, before, excuse, tolerance)
        sentence = f"{short(run.checkpoint(last))}, trained again from step {first:,}, "
        outcome = replace(outcome, sentence=sentence + outcome.sentence)
        return (
            _against_model(outcome, job, kept) if last == leg.last and made_model(run) else outcome
        )


def _stretch(history: History, first: int | None) -> tuple[Leg, int, int]:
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
        return paths.local(run.facts()["lineage"]["parent"]["name"])
    return run.checkpoint(step)


def _starting_model(phase: str, identity: Facts) -> Path | None:
    """The folder that the run began from, if it is still the same."""
    if phase == "pretrain":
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
    identity = run.facts()["identity"]
    # The log of each step is how the replay learns when to stop, which also saves.
    quiet = {"log_every": 1, "checkpoint_every": leg.last, "checkpoint_minutes": None}
    phase = params.select(PhaseSettings, identity | conditions | quiet | {"tokens": None})
    parallel = params.validate(
        ParallelSettings, params.select(ParallelSettings, conditions), run.folder
    )
    device = conditions.get("device_type", "auto")
    gpus = len(hardware.accelerators(device))
    if device not in ("auto", "cpu") and not gpus:
        raise UserError(f"{short(run.folder)} ran on a GPU, and torch sees none here.")
    if 0 < gpus < parallel.ranks and not cluster.find():
        say(f"The run had {parallel.ranks} GPUs, more than are here, so one replays it.")
        parallel = ParallelSettings()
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
        phase=params.validate(PhaseSettings, phase, run.folder),
        parallel=parallel,
        # A stated peak spares the measuring of one.
        hardware=HardwareSettings(
            device=device, deterministic=conditions["deterministic"], peak_tflops=1.0
        ),
        objective=objective_of(phases.PHASES[history.phase], identity),
        lora=Lora(**identity["lora"]) if identity["lora"] else None,
    )


class _Until(Journal):
    """Tells the tracker nothing, and asks the loop to save and stop after a step."""

    def __init__(self, last: int, stop: Callable[[], None]) -> None:
        self._last, self._stop = last, stop

    def write(self, kind: str, **facts: Any) -> None:
        if facts.get("step") == self._last:
            self._stop()


def _train(job: Job, run: Run, last: int, threads: int | None, world: World) -> None:
    if threads and threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    loop.train(job, run, _Until(last, world.request_stop), world)


def _excuse(job: Job, conditions: Facts, changed: bool) -> str | None:
    """Why the last bits may differ, if they may."""
    device = hardware.pick_device(job.hardware.device)
    if device.type != "cpu":
        return "this is a GPU"
    if changed:
        return "the run's layout, threads or code changed between the two checkpoints"
    if conditions["device"] != hardware.describe(device):
        return f"the run was on another processor, {conditions['device']}"
    if conditions["torch"] != str(torch.__version__):
        return f"the run had torch {conditions['torch']}"
    return None


def _compare(
    replayed: Path, kept: Path, before: Weights, excuse: str | None, tolerance: float
) -> Outcome:
    shapes = checkpoint.shapes(replayed)
    if shapes != checkpoint.shapes(kept):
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
    if excuse:
        passed = share <= tolerance
        verdict = f"{'within' if passed else 'past'} the tolerance of {tolerance:g}"
        return Outcome(passed, f"differs {apart}: {verdict}, which applies as {excuse}.")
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
    """The last checkpoint vouches for the model only if they hold the same weights."""
    model = paths.MODELS / job.name
    names = [name for name, _ in architecture.skeleton(job.config).named_parameters()]
    unequal = _unequal(stored_weights(job.config, model), checkpoint.weights_in(kept), names)
    verdict = f"differs from it in {unequal[0]}" if unequal else "holds that checkpoint's weights"
    return Outcome(outcome.passed and not unequal, f"{outcome.sentence} {model} {verdict}.")
