"""An external merge sort, for more records than one process can hold.

Records are the columns of a uint64 array, whose first row is their key. A run is a file of records
in order of key. Records with equal keys keep the order in which they came.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reprolm.runtime.executor import Executor

Records = NDArray[np.uint64]

ALL_KEYS = 1 << 64
RUN_RECORDS = 1 << 19
# With no limit to a task's inputs, the number of reads would grow as the square of the corpus.
FAN_IN = 128


@dataclass(frozen=True)
class Span:
    """The records of some runs whose keys are in [low, high)."""

    runs: tuple[Path, ...]
    low: int
    high: int

    def read(self, rows: int = 2) -> Records:
        pieces = []
        for run in self.runs:
            records = np.load(run, "r")
            start = records[0].searchsorted(np.uint64(self.low))
            end = records[0].searchsorted(np.uint64(self.high - 1), "right")
            pieces.append(np.array(records[:, start:end]))
        return np.concatenate(pieces, axis=1) if pieces else np.empty((rows, 0), np.uint64)


class RunWriter:
    """Collects a task's records into runs of a bounded size."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._pending: list[Records] = []
        self._sizes: dict[str, int] = {}

    def add(self, *rows: NDArray) -> None:
        self._pending.append(np.array(rows, np.uint64))
        if sum(records.shape[1] for records in self._pending) >= RUN_RECORDS:
            self.finish()

    def finish(self) -> dict[str, int]:
        """The number of records in each run, by file name."""
        if size := sum(records.shape[1] for records in self._pending):
            name = f"{self._name}-{len(self._sizes)}.npy"
            _save_sorted(self._folder / name, np.concatenate(self._pending, axis=1))
            self._sizes[name] = size
        self._pending = []
        return self._sizes


def runs_in(folder: Path, results: dict[str, dict[str, int]]) -> dict[Path, int]:
    """Return the size of every run by its path, given each task's `RunWriter.finish` result."""
    return {
        folder / task / name: size for task, runs in results.items() for name, size in runs.items()
    }


def shuffle(runs: dict[Path, int], keys: int, executor: Executor, folder: Path) -> list[Span]:
    """Merge runs with keys in [0, keys) into consecutive spans of one run each."""
    cells = {(0, keys): runs} if runs else {}
    for level in count():
        tasks: dict[str, Span] = {}
        for (low, high), cell in list(cells.items()):
            if len(cell) > 1:
                del cells[low, high]
                for span in _divide(cell, low, high):
                    tasks[str(len(tasks))] = span
        if not tasks:
            break
        merged = folder / f"merge-{level}"
        for name, size in executor.run(_merge, tasks, merged).items():
            if size:
                cell = cells.setdefault((tasks[name].low, tasks[name].high), {})
                cell[merged / name / "run.npy"] = size
    return [Span(tuple(cells[bounds]), *bounds) for bounds in sorted(cells)]


def within(spans: list[Span], low: int, high: int) -> Span:
    """Return the keys in [low, high) as one span, given the consecutive spans of `shuffle`."""
    start = bisect_right(spans, low, key=lambda span: span.high)
    end = bisect_left(spans, high, key=lambda span: span.low) if high > low else start
    return Span(tuple(run for span in spans[start:end] for run in span.runs), low, high)


def group_starts(keys: NDArray) -> NDArray[np.bool_]:
    """True at the first of each stretch of equal keys."""
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    return first


def group_heads(keys: NDArray) -> NDArray[np.int64]:
    """For each key, the place of the first that equals it."""
    return np.maximum.accumulate(np.arange(len(keys)) * group_starts(keys))


def _divide(cell: dict[Path, int], low: int, high: int) -> Iterator[Span]:
    """Split a key range into merge tasks of at most FAN_IN runs and about RUN_RECORDS records."""
    runs = list(cell)
    groups = [tuple(runs[at : at + FAN_IN]) for at in range(0, len(runs), FAN_IN)]
    largest = max(sum(cell[run] for run in group) for group in groups)
    pieces = min(-(-largest // RUN_RECORDS), high - low)
    for bounds in pairwise(low + (high - low) * piece // pieces for piece in range(pieces + 1)):
        yield from (Span(group, *bounds) for group in groups)


def _merge(span: Span, out: Path) -> int:
    records = span.read()
    _save_sorted(out / "run.npy", records)
    return records.shape[1]


def _save_sorted(path: Path, records: Records) -> None:
    np.save(path, records.take(np.argsort(records[0], kind="stable"), axis=1))
