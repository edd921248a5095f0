"""Kept and dropped documents to look at, spread over a source's parts."""

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from reprolm.core import paths


def kept_ids(source: str, count: int) -> list[str]:
    return [row["id"] for row in _sample(paths.CLEAN / "train" / source, count, None)]


def dropped_ids(source: str, reason: str, rule: str | None, count: int) -> list[str]:
    """`rule` narrows a reason such as web to one of its rules, or language to one language."""
    wanted = pc.field("reason") == reason
    wanted = wanted & (pc.field("match") == rule) if rule else wanted
    return [row["id"] for row in _sample(paths.DROPPED / source, count, wanted)]


def _sample(folder: Path, count: int, wanted: Any) -> list[dict[str, Any]]:
    """Seeded, so that the same corpus shows the same documents."""
    chance, parts = random.Random(0), sorted(folder.glob("*.parquet"))
    chance.shuffle(parts)

    def from_each() -> Iterator[list[dict[str, Any]]]:
        for part in parts:
            if len(ids := pq.read_table(part, columns=["id"], filters=wanted)):
                yield ids.take(chance.sample(range(len(ids)), min(count, len(ids)))).to_pylist()

    rows = [row for some in islice(from_each(), count) for row in some]
    return chance.sample(rows, min(count, len(rows)))
