"""What a study's runs will take, before any starts."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reprolm.config import pipeline
from reprolm.core import files, paths
from reprolm.core.errors import say
from reprolm.core.phases import PHASES
from reprolm.core.progress import duration
from reprolm.doctor.plan import estimate, jobs
from reprolm.model import architecture
from reprolm.runtime import hardware
from reprolm.study.words import Values

if TYPE_CHECKING:
    from reprolm.study.experiments import Trial

_ASSUMED_MFU = 0.3


@dataclass(frozen=True)
class Size:
    parameters: int
    flops_per_token: float
    tokens: int


def sizes(values: Values) -> dict[str, Size]:
    """Of each phase that trains under these settings."""
    with redirect_stderr(io.StringIO()):
        planned = jobs.planned(pipeline.check(values, paths.PARAMS))
    return {
        job.name: Size(
            architecture.skeleton(job.config).num_parameters(),
            architecture.flops_per_token(job.config, job.data.length),
            job.steps * job.phase.batch * job.data.length,
        )
        for job in (each.job for each in planned)
    }


def announce(trials: "list[Trial]", own: Values, at_once: int | None) -> int:
    """Say the cost. Returns how many runs go at once: as many as the GPUs hold, unless given."""
    flops = dict(work for trial in trials for work in _trainings(trial))
    for phase in (phase for phase in PHASES.values() if (phase.model / paths.PROBE).exists()):
        flops.pop(_deciding(own, phase.name), None)
    settings, last = pipeline.check(trials[0].values, paths.PARAMS), paths.METRICS / "pretrain.json"
    measured = files.read_json(last).get("mfu") if last.exists() else None
    mfu, total = measured or _ASSUMED_MFU, sum(flops.values())
    with redirect_stderr(io.StringIO()):
        first = estimate.estimate(settings, mfu, None)[0]
    gpus = len(hardware.usable(hardware.accelerators(settings.hardware.device)))
    at_once = at_once or max(1, gpus // settings.parallel.ranks)
    say(
        f"study: {total:.2g} FLOPs, or {duration(total / (mfu * first.peak_tflops * 1e12))} on one "
        f"{first.device} at {'the last run' if measured else 'an assumed'} MFU of {mfu:.0%}, "
        f"besides start-up and any data stages. {at_once} at a time."
    )
    return at_once


def _trainings(trial: "Trial") -> Iterator[tuple[str, float]]:
    """Each training up to its stage, by a key that is the same wherever it is repeated."""
    order = list(PHASES)
    last = order.index(trial.stage) if trial.stage in order else len(order)
    for name, size in sizes(trial.values).items():
        if order.index(name) <= last:
            tokens = size.tokens - trial.shared_tokens * (name == trial.stage)
            yield _deciding(trial.values, name), tokens * size.flops_per_token


def _deciding(values: Values, phase: str) -> str:
    order = [*PHASES, "eval", "export"]
    later = order[order.index(phase) + 1 :]
    return files.digest({key: value for key, value in values.items() if key not in later})
