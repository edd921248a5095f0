"""Raw sources written by hand, and the filter run on them."""

import random
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reprolm.core import files
from reprolm.data.filter.corpus import filter_corpus
from reprolm.data.filter.first_pass import Judges
from reprolm.data.filter.settings import FilterSettings
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings

RAW = pa.schema(dict.fromkeys(("id", "text", "license", "split"), pa.string()))


def words(seed, length):
    """Words that no other seed has."""
    return [f"w{seed}x{number}" for number in range(length)]


def prose(seed, length=100):
    return " ".join(words(seed, length))


def chinese(seed, length):
    rng = random.Random(seed)
    return "".join(chr(rng.randrange(0x4E00, 0x5E00)) for _ in range(length))


def write_source(folder, documents, part_rows=1000):
    """A document is its text, or a row. Its id is `SOURCE/NUMBER`."""
    rows = [
        {"id": f"{folder.name}/{number}", **(row if isinstance(row, dict) else {"text": row})}
        for number, row in enumerate(documents)
    ]
    folder.mkdir(parents=True)
    for number, start in enumerate(range(0, len(rows), part_rows)):
        table = pa.Table.from_pylist(rows[start : start + part_rows], RAW)
        pq.write_table(table, folder / f"part-{number:05}.parquet", max(part_rows // 3, 1))
    files.write_manifest(folder, {path.name: files.sha256(path) for path in folder.iterdir()})
    return folder


def read_rows(folder):
    parts = sorted(folder.rglob("*.parquet"))
    return [row for part in parts for row in pq.ParquetFile(part).read().to_pylist()]


@dataclass
class Filtered:
    folder: Path
    figures: dict

    def texts(self, split=""):
        return {row["id"]: row["text"] for row in read_rows(self.folder / "clean" / split)}

    @property
    def dropped(self):
        rows = read_rows(self.folder / "dropped")
        return {row["id"]: (row["reason"], row["match"]) for row in rows}

    @property
    def scores(self):
        return {row["id"]: row["score"] for row in read_rows(self.folder / "dropped")}

    @property
    def checksums(self):
        outputs = (
            path for name in ("clean", "dropped") for path in self.folder.glob(f"{name}/**/*")
        )
        return {
            path.relative_to(self.folder): files.sha256(path) for path in outputs if path.is_file()
        }


@pytest.fixture
def run_filter(tmp_path):
    numbers = count()

    def run(sources, protected=None, part_rows=1000, workers=1, rules=None, **settings):
        folder = tmp_path / f"run {next(numbers)}"
        sources = sources if isinstance(sources, dict) else {"a": sources}
        raw = [write_source(folder / "raw" / n, rows, part_rows) for n, rows in sources.items()]
        secret = [write_source(folder / "secret", protected, part_rows)] if protected else []
        reuse, examples = settings.pop("reuse", None), settings.pop("examples", ())
        sides = ([write_source(folder / str(n), rows)] for n, rows in enumerate(examples))
        figures = filter_corpus(
            raw,
            secret,
            folder / "clean",
            folder / "dropped",
            FilterSettings(protected=[path.name for path in secret], **settings),
            Executor(ExecutorSettings(workers=workers), reuse),
            folder / "work",
            judges=Judges(rules or {}, *sides),
        )
        return Filtered(folder, figures)

    return run
