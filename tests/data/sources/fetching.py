"""resolve and download for one source, here or in a process of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from reprolm.config.source_specs import write_specs
from reprolm.core import files
from reprolm.core.errors import plain_errors
from reprolm.data.sources.download import download
from reprolm.data.sources.settings import SourceSettings
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings

ROOT = Path(__file__).parents[3]
WORK = Path("work")


class Fetched(NamedTuple):
    rows: list[dict]
    manifest: dict
    figures: dict

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def texts(self):
        return self.column("text")


def stored(role="corpus", name="books", figures=None):
    folder = Path("data/raw", role, name)
    parts = sorted(folder.glob("*.parquet"))
    rows = [row for part in parts for row in pq.read_table(part).to_pylist()]
    return Fetched(rows, files.read_manifest(folder), figures)


def fetch(role="corpus", name="books", workers=1, **settings):
    write_specs({role: [name]}, {name: SourceSettings(**settings)} if settings else {})
    WORK.mkdir(exist_ok=True)
    figures = download(role, name, Executor(ExecutorSettings(workers=workers)), WORK)
    files.remove(WORK)
    return stored(role, name, figures)


def pointed_at(server, home):
    """An environment in which both hubs are `server`, and their clients' caches are in `home`."""
    own = {
        key: value for key, value in os.environ.items() if not key.startswith(("HF_", "MODELSC"))
    }
    return own | {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(home / "hf"),
        "MODELSCOPE_ENDPOINT": server.url,
        "MODELSCOPE_HOME": str(home / "modelscope"),
        "PYTHONPATH": f"{ROOT}:{ROOT / 'pipeline'}",
    }


def start(server, **arguments):
    """`fetch` in a new process, which can be killed."""
    return subprocess.Popen(
        [sys.executable, "-m", __name__, json.dumps(arguments)],
        env=pointed_at(server, Path.cwd().parent),
        stderr=subprocess.PIPE,
        text=True,
    )


def jsonl(records):
    records = ({"text": record} if isinstance(record, str) else record for record in records)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def parquet(records, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records), sink, **options)
    return sink.getvalue().to_pybytes()


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


if __name__ == "__main__":
    with plain_errors():
        fetch(**json.loads(sys.argv[1]))
