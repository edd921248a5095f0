"""A phase's curves and figures, and the outputs of one that takes no step. No torch is needed."""

import csv
import io
import statistics

from reprolm.core import files, paths
from reprolm.core.phases import Phase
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


def write_curves(name: str, log: list[dict[str, float]]) -> None:
    """Write the files behind `dvc plots`, thinned so that git can hold them."""
    for suffix, columns in (("", ["loss", "lr", "grad_norm"]), ("_val", ["val_loss", "val_bpb"])):
        entries = [entry for entry in log if columns[0] in entry]
        text = io.StringIO()
        writer = csv.DictWriter(
            text, ["step", *columns], extrasaction="ignore", lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(entries[:: -(len(entries) // CURVE_POINTS + 1)][::-1])
        files.write_text(paths.PLOTS / f"{name}{suffix}.csv", text.getvalue())
