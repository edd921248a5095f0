"""What a trace finds, in the form that `--json` prints."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from reprolm.core import files, paths
from reprolm.data.filter.parts import source_checksums

# In the order that they are shown, so that a limit never hides what was trained on.
STATUSES = ("train", "val", "masked", "unjudged", "dropped")


@dataclass
class Holder:
    """A document or chat record that holds the passage."""

    id: str
    phase: str
    status: str
    excerpt: str
    reason: str | None = None
    match: str | None = None
    """What a dropped one repeats or quotes, or what is wrong with it."""
    checksum: str | None = None
    url: str | None = None
    line_in_document: int | None = None
    cut: bool = False
    steps: list[int] | None = None
    """The steps that draw the passage. None when they are unknown, or it is not trained on."""
    document_steps: list[int] | None = None
    """The steps that draw any part of the document."""


@dataclass
class Findings:
    holders: list[Holder] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """How many holders have each status, including those past the limit."""
    gaps: list[str] = field(default_factory=list)
    """What could not be searched or traced."""

    def __iadd__(self, other: Self) -> Self:
        self.holders += other.holders
        self.counts += other.counts
        self.gaps += other.gaps
        return self


@dataclass(frozen=True)
class Piece:
    """A document's or record's share of one sequence of a batch."""

    sequence: int
    id: str
    tokens: int | None = None
    text: str = ""


@dataclass(frozen=True)
class Raw:
    """The downloads of one role, and which of them the filter's verdicts still apply to."""

    parts: list[Path]
    judged: set[str]
    """The sources that have not changed since."""
    gaps: list[str]


def downloads(role: str, verdicts: Path) -> Raw:
    """A role's downloads. The manifest in `verdicts` says which ones were filtered."""
    listed = files.read_json(paths.list_spec(role)) if paths.list_spec(role).exists() else []
    made = (verdicts / files.MANIFEST).exists()
    then = files.read_manifest(verdicts).get("raw", {}) if made else {}
    folders = [paths.RAW / role / name for name in dict.fromkeys([*listed, *then])]
    present = [folder for folder in folders if (folder / files.MANIFEST).exists()]
    now = source_checksums(present)
    gaps = [f"{f} is missing, so it was not searched." for f in folders if f not in present]
    gaps += [
        f"{paths.RAW / role / name} has changed since {verdicts} was made. Run `dvc repro`."
        for name in now
        if made and now[name] != then.get(name)
    ]
    parts = [path for folder in present for path in parquet_in(folder)]
    return Raw(parts, {name for name in now if now[name] == then.get(name)}, gaps)


def parquet_in(folder: Path) -> list[Path]:
    names = files.read_manifest(folder)["files"]
    return [folder / name for name in names if name.endswith(".parquet")]
