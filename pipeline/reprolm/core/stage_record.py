"""A stage's record: when, where and under which code it ran, and what it found.

A record is an output, so `dvc pull`, the run cache and `dvc exp apply` keep it with the files that
it describes. It must be a cached one: an output with `cache: false` that is no metric turns off its
stage's run cache. The export's provenance is made from the records, and needs no tracking server.
"""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from reprolm.core import files, paths

FOLDER, FORMAT = paths.METRICS / "provenance", 1
_LIBRARIES = (
    "reprolm", "torch", "transformers", "tokenizers", "gigatoken", "deepspeed", "lm-eval", "gguf",
    "dvc", "mlflow", "numba", "numpy", "pyarrow", "trafilatura", "resiliparse", "fastwarc",
    "pycld2", "scikit-learn", "scipy", "lxml", "justext", "math-verify", "onnxruntime-genai",
)  # fmt: skip


def machine() -> dict[str, dict[str, Any]]:
    """The hardware and the library versions that a stage runs on."""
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


def write(stage: str, record: dict[str, Any]) -> None:
    files.write_json(path_of(stage), {"format": FORMAT, **record})


def path_of(stage: str) -> Path:
    return FOLDER / f"{stage}.json"


def read(path: Path) -> dict[str, Any]:
    record = files.read_json(path)
    files.check_format(path, record.pop("format", None), FORMAT)
    # Release 0.1 had a checksum of the code in each attempt, and none of its files.
    return {"code": {"digest": record["attempts"][-1]["code"], "files": {}}} | record


def read_all() -> dict[str, dict[str, Any]]:
    return {path.stem: read(path) for path in sorted(FOLDER.glob("*.json"))}
