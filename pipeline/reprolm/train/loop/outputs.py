"""A phase's curves and figures, and the outputs of one that takes no step. No torch is needed."""

import csv
import io
import math
import statistics
from typing import Any

from reprolm.core import files, paths
from reprolm.core.errors import say
from reprolm.core.phases import PHASES, Phase
from reprolm.core.stage import Stage

CURVE_POINTS = 2000


def skip(stage: Stage, phase: Phase) -> None:
    """Write the outputs of a phase that has no data, so that later stages pass over it."""
    stage.announce()
    reason = {"empty": f"{phase.name}.sources"}
    files.write_json(files.fresh_folder(phase.model) / paths.SKIPPED, reason)
    record_no_steps(stage, phase)


def record_no_steps(stage: Stage, phase: Phase) -> None:
    write_curves(phase.name, [])
    stage.record({"steps": 0})


def summary(log: list[dict[str, float]]) -> dict[str, float]:
    """The last loss, the median speed and the peak memory in a run's log."""
    timed = [entry for entry in log if "loss" in entry]
    if not timed:
        return {}
    medians = {
        key: statistics.median(e[key] for e in timed) for key in ("tokens_per_second", "mfu")
    }
    peak = max(entry["peak_memory_gb"] for entry in timed)
    return {"loss": timed[-1]["loss"], **medians, "peak_memory_gb": peak}


def predicted(prediction: Any, figures: dict[str, Any]) -> dict[str, float]:
    """A ladder's prediction as figures, if it was made for a run of this size and length."""
    if prediction is None or "val_bpb" not in figures:
        return {}
    for key in ("parameters", "tokens"):
        if not math.isclose(wanted := getattr(prediction, key), figures[key], rel_tol=0.05):
            say(f"pretrain.prediction is for {wanted:,} {key}, so it is not shown for this run.")
            return {}
    bits, low, high = prediction.val_bpb, prediction.low, prediction.high
    say(f"pretrain: {figures['val_bpb']:.4f} bits per byte, where {bits:.4f} was predicted")
    return {"val_bpb_predicted": bits, "predicted_low": low, "predicted_high": high}


def write_curves(name: str, log: list[dict[str, float]]) -> None:
    """Write the files behind `dvc plots`, thinned so that git can hold them."""
    for suffix, columns in (("", ["loss", "lr", "grad_norm"]), ("_val", ["val_loss", "val_bpb"])):
        entries = [entry for entry in log if columns[0] in entry]
        columns += [columns[0].replace("loss", "reward")] * PHASES[name].generates
        text = io.StringIO()
        writer = csv.DictWriter(
            text, ["step", *columns], extrasaction="ignore", lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(entries[:: -(len(entries) // CURVE_POINTS + 1)][::-1])
        files.write_text(paths.PLOTS / f"{name}{suffix}.csv", text.getvalue())
