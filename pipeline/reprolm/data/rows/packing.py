"""Whole conversations packed into rows."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reprolm.data.rows.layout import IGNORED, INPUTS, POSITIONS, TARGETS


class Example(NamedTuple):
    ids: np.ndarray
    marks: np.ndarray
    """Whether each token is part of a reply, or ends one."""
    ends: Sequence[int] = ()
    """The number of tokens up to the end of each reply."""


def arrange(sizes: list[int], length: int) -> list[list[int]]:
    """Return the item indices of each row, filling each with the longest item that still fits."""
    waiting = defaultdict(list)
    for item, size in reversed(list(enumerate(sizes))):
        waiting[size].append(item)
    left, rows = sorted(waiting), []
    while left:
        row, room = [], length
        while (place := bisect_left(left, room + 1) - 1) >= 0:
            size = left[place]
            row.append(waiting[size].pop())
            room -= size
            if not waiting[size]:
                del left[place]
        rows.append(row)
    return rows


def positions_taken(examples: list[Example]) -> int:
    """Count the row positions needed. An example's last token is only a target, and takes none."""
    return sum(len(example.ids) - 1 for example in examples)


def to_row(examples: list[Example], length: int) -> np.ndarray:
    """Lay examples end to end as one [3, length] row, with only their replies as targets."""
    row, start = np.zeros((3, length), np.int32), 0
    row[TARGETS] = IGNORED
    for ids, marks, _ in examples:
        place = slice(start, start := start + len(ids) - 1)
        row[INPUTS, place] = ids[:-1]
        row[TARGETS, place] = np.where(marks[1:], ids[1:], IGNORED)
        row[POSITIONS, place] = np.arange(len(ids) - 1)
    return row
