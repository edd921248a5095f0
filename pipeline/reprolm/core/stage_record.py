"""A stage's record: when, where and under which code it ran, and what it found.

A record is an output, so `dvc pull`, the run cache and `dvc exp apply` keep it with the files that
it describes. It must be a cached one: an output with `cache: false` that is no metric turns off its
stage's run cache. The export's provenance is made from the records, and needs no tracking server.
"""

import os
import platform
import re
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from reprolm.core import files, paths
from reprolm.core.journal import Event

FOLDER, FORMAT = paths.METRICS / "provenance", 1
SPEED_POINTS = 200
_LIBRARIES = (
    "reprolm", "torch", "transformers", "tokenizers", "gigatoken", "deepspeed", "lm-eval", "gguf",
    "dvc", "mlflow", "numba", "numpy", "pyarrow",
)  # fmt: skip


def machine() -> dict[str, dict[str, Any]]:
    processor = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    hardware = {
        "platform": platform.platform(),
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
    }
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {"hardware": hardware, "versions": versions}


def history(events: list[Event]) -> dict[str, Any]:
    """The attempts that did a stage's work, their MLflow run, and the speed of training."""
    attempts: list[list[Event]] = []
    for at in (at for at, event in enumerate(events) if event["kind"] == "start"):
        attempts.append([event for event in events[at:] if event["run"] == events[at]["run"]])
        if attempts[-1][-1].get("status") == "FINISHED":
            break  # Whoever came later only took the finished weights.
    # What a resumed run did again replaces the first try.
    speeds = {
        event["step"]: round(event["values"]["tokens_per_second"], 1)
        for own in attempts
        for event in own
        if event["kind"] == "metrics" and "tokens_per_second" in event["values"]
    }
    steps = sorted(speeds)[:: -(len(speeds) // SPEED_POINTS + 1)][::-1]
    return {
        "run": attempts[-1][0]["key"] or attempts[-1][0]["run"],
        "attempts": [_attempt(own) for own in attempts],
        "tokens_per_second": {str(step): speeds[step] for step in steps},
    }


def _attempt(events: list[Event]) -> dict[str, Any]:
    start, last = events[0], events[-1]
    tags = {k: v for e in events if e["kind"] == "tags" for k, v in e["values"].items()}
    training = None
    if "conditions" in tags:
        # The launcher of a cluster job may have no GPU, so the first rank's word stands.
        training = {**tags["conditions"][-1], "device": tags.get("hardware.device")}
        training.pop("code", None)
    return {
        "started": datetime.fromtimestamp(start["began"], UTC).isoformat(timespec="seconds"),
        "seconds": round(last["time"] - start["began"], 2),
        # Killed outright, it has no status, and its time counts up to the last thing it said.
        "status": last.get("status"),
        "commit": start["commit"] or None,
        "code_changed": start["code_changed"],
        "code": start["inputs"]["code"],
        **start["machine"],
        "training": training,
    }


def write(stage: str, record: dict[str, Any]) -> None:
    files.write_json(FOLDER / f"{stage}.json", {"format": FORMAT, **record})


def read_all() -> dict[str, dict[str, Any]]:
    found = {}
    for path in sorted(FOLDER.glob("*.json")):
        found[path.stem] = record = files.read_json(path)
        files.check_format(path, record.pop("format", None), FORMAT)
    return found
