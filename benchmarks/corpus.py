"""The benchmark corpus, brought into a scratch workspace by the pipeline's own code."""

import json
import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from reprolm.config.source_specs import write_specs
from reprolm.core.errors import UserError
from reprolm.data.sources.download import download
from reprolm.data.sources.settings import SourceSettings
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings


def corpus_files(data: Path) -> list[Path]:
    """The .zst files of `data/corpus` when it has any, or else all its files."""
    found = sorted(path.absolute() for path in (data / "corpus").glob("[!.]*") if path.is_file())
    if not found:
        raise UserError(f"{data / 'corpus'} has no files. Name a folder that has corpus/ in it.")
    return [path for path in found if path.suffix == ".zst"] or found


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The records of a file of JSON Lines, which may be compressed."""
    return [json.loads(line) for line in pa.input_stream(path).read().splitlines()]


def prepare(data: Path, folder: Path) -> None:
    """Fill `folder/data/specs` and `folder/data/raw`, with one source for each file."""
    sources = {
        re.sub(r"[^A-Za-z0-9.-]", "_", path.name).lstrip("_-"): SourceSettings(path=[str(path)])
        for path in corpus_files(data)
    }
    executor = Executor(ExecutorSettings())
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        write_specs({"corpus": list(sources), "protected": [], "tokens": []}, sources)
        for name in sources:
            with TemporaryDirectory(dir=Path.cwd()) as work:
                download("corpus", name, executor, Path(work))
