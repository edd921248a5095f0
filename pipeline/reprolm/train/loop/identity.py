"""A run's identity: all that decides its weights. Its checksum is the run's fingerprint.

Every setting that the stage reads is in it, unless a mark of `core/marks.py` says otherwise.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from reprolm.core import marks
from reprolm.core.params import Settings
from reprolm.train.loop.training_job import Job


@dataclass(frozen=True)
class Inputs:
    """What a job was made from."""

    settings: Settings
    """All that the stage read from `params.yaml`."""
    entries: dict[str, Any]
    """The phase's own entries of the identity, such as checksums of its data and first weights."""
    lineage: dict[str, Any] = field(default_factory=dict)
    """Stored with the run for `trace`, and no part of its identity."""


def identity_of(job: Job, inputs: Inputs) -> dict[str, Any]:
    """The keys of the phase's own section have no prefix; the others are as in `params.yaml`."""
    derived = {
        **inputs.entries,
        "mix": dict(job.data.weights),
        "length": job.data.length,
        "masks": job.masked,
        "steps": job.steps,
        "lora": job.lora and job.lora.facts(),
    }
    if job.padding:  # A run of full batches has no such entry, whichever release made it.
        derived["padding"] = job.padding
    if job.keep_best:
        derived["best"] = {"every": job.val_every, "tokens": job.phase.val_tokens}
    # The job's copy of the section has the values for a trial, and for `precision: auto`.
    settings, identity = inputs.settings.model_copy(update={job.name: job.phase}), dict(derived)
    for key, value in marks.counted(settings, derived):
        if (name := key.removeprefix(f"{job.name}.")) in identity:
            raise ValueError(f"the setting {key} would hide the entry {name} of a run's identity")
        identity[name] = value
    return json.loads(json.dumps(identity))  # As it will read back from run.json.
