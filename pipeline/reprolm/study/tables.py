"""A user's table of runs, or file of texts, read as any source is."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reprolm.core import params
from reprolm.core.errors import UserError
from reprolm.data.sources import columns, formats
from reprolm.data.sources.records import Bad
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.unpack import HEAD_BYTES, Unpacker

_SUMMARIES = ("total", "grand total", "subtotal", "sum", "mean", "average")


def _records(path: Path, source: SourceSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    if not path.is_file():
        raise UserError(f"there is no file {path}.")
    unpacker = Unpacker(lambda: path.stat().st_size, Path(tempfile.gettempdir()))
    file: Any
    with path.open("rb", HEAD_BYTES) as file:
        for place, record in formats.read(path.name, file, unpacker, source, set()):
            if isinstance(record, Bad):
                raise _unreadable(place, record)
            if isinstance(record, dict):
                yield place, record


def _unreadable(place: str, bad: Bad) -> UserError:
    return UserError(f"{place} cannot be read ({bad.detail or bad.reason.replace('_', ' ')}).")


def texts(path: Path) -> list[str]:
    found, source = [], SourceSettings()
    for place, record in _records(path, source):
        if isinstance(row := columns.convert(record, source, "corpus"), Bad):
            raise _unreadable(place, row)
        found += [row[0].decode()] if type(row) is tuple else []
    if not found:
        raise UserError(f"{path} holds no text.")
    return found


@dataclass(frozen=True)
class Table:
    name: str
    rows: dict[str, dict[str, Any]]
    """By FILE:LINE. The names of columns are in lower case."""

    @classmethod
    def read(cls, path: Path) -> "Table":
        records = _records(path, SourceSettings(format="csv"))
        rows = {place: {k.strip().lower(): v for k, v in row.items()} for place, row in records}
        if not rows:
            raise UserError(f"{path} has no rows under its header.")
        for place, row in rows.items():
            if (name := str(next(iter(row.values()))).strip(" :").lower()) in _SUMMARIES:
                raise UserError(f"{place} is a {name}, and no run. Take it out.")
        return cls(path.name, rows)

    @property
    def columns(self) -> list[str]:
        return list(next(iter(self.rows.values())))

    def numbers(self, column: str, zero: bool = False) -> np.ndarray:
        """Each must be finite and above 0, or 0 itself if that is allowed."""
        if (name := column.strip().lower()) not in self.columns:
            raise UserError(
                f"{self.name} has no column {column}. {params.suggest(name, self.columns)}"
            )
        found = []
        for place, row in self.rows.items():
            try:
                number = float(row[name])
            except (TypeError, ValueError):
                number = math.nan
            if not (0 < number < math.inf or (zero and number == 0)):
                raise UserError(
                    f"{place}: {column} is {row[name]!r}. Write a {'' if zero else 'positive '}"
                    "number such as 1500000, 1.5e6 or 0.25, or take the row out."
                )
            found.append(number)
        return np.array(found)

    def places(self) -> dict[str, int]:
        """Each row's number, by its value in the first column."""
        found: dict[str, int] = {}
        for number, (place, row) in enumerate(self.rows.items()):
            if found.setdefault(key := str(row[self.columns[0]]).strip(), number) != number:
                raise UserError(f"{place}: an earlier row has the {self.columns[0]} {key} too.")
        return found
