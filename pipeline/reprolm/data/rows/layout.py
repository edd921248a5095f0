"""The one shape that training data has: an integer array [rows, 3, length].

Along its second axis lie the inputs, the token that should follow each, and their positions.
A position of 0 opens a document or conversation that sees nothing before it. A position that falls
back to n opens another ending of that document, which sees only its first n tokens.
"""

from pathlib import Path
from typing import Any, Protocol

import numpy as np

from reprolm.core import files, paths
from reprolm.core.errors import UserError

INPUTS, TARGETS, POSITIONS = range(3)
IGNORED = -100


class Dataset(Protocol):
    """A source of rows of one length. `row` returns an integer array [3, length]."""

    length: int

    def __len__(self) -> int: ...

    def row(self, index: int) -> np.ndarray: ...


def blank_rows(count: int, length: int) -> np.ndarray:
    """Return padding rows, in which every target is ignored."""
    rows = np.zeros((count, 3, length), np.int64)
    rows[:, TARGETS] = IGNORED
    rows[:, POSITIONS] = np.arange(length)
    return rows


def spread(dataset: Dataset, tokens: int) -> list[int]:
    """Return the indices of evenly spaced rows that hold about `tokens` tokens, or of all rows."""
    count = min(len(dataset), -(-tokens // dataset.length))
    return [index * len(dataset) // count for index in range(count)]


def check_tokenizer(folder: Path, manifest: dict[str, Any]) -> None:
    """Refuse data whose manifest names another tokenizer than the workspace's."""
    if manifest["tokenizer"] != files.content_digest(paths.TOKENIZER / "tokenizer.json"):
        raise UserError(
            f"{folder} was made with another tokenizer than {paths.TOKENIZER}. Run `dvc repro`."
        )
