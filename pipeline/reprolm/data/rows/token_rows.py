"""Token shards as rows for training: documents packed end to end, cut to one length."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from reprolm.core import files, paths
from reprolm.core.checksums import REPAIR
from reprolm.core.errors import UserError
from reprolm.data.rows.indexed import read_tokens
from reprolm.data.rows.layout import INPUTS, POSITIONS, TARGETS, blank_rows, check_tokenizer


class TokenRows:
    """Row k is tokens kL to kL + L, so every token but the first is a target exactly once."""

    def __init__(
        self, shards: dict[Path, int], length: int, eos: int | None = None, tail: bool = False
    ) -> None:
        """With `eos`, positions restart at each document. `tail` keeps the short last row."""
        self.length, self._eos = length, eos
        self._prefixes = [prefix.absolute() for prefix in shards]
        self._starts = np.cumsum([0, *shards.values()])
        self.tokens = int(self._starts[-1])
        whole, rest = divmod(max(self.tokens - 1, 0), length)
        self._count = whole + (tail and rest > 0)

    def __len__(self) -> int:
        return self._count

    def row(self, index: int) -> np.ndarray:
        tokens = self.span(index * self.length, (index + 1) * self.length + 1)
        row = blank_rows(1, self.length)[0]
        row[INPUTS, : len(tokens) - 1] = tokens[:-1]
        row[TARGETS, : len(tokens) - 1] = tokens[1:]
        if self._eos is not None:
            opens = np.append(False, row[INPUTS, :-1] == self._eos)
            row[POSITIONS] -= np.maximum.accumulate(row[POSITIONS] * opens)
        return row

    def span(self, start: int, stop: int) -> np.ndarray:
        """Return the source's tokens from `start` up to `stop`, across shards."""
        pieces, stop = [], min(stop, self.tokens)
        while start < stop:
            shard = int(np.searchsorted(self._starts, start, side="right")) - 1
            first, end = map(int, self._starts[shard : shard + 2])
            tokens = _open(self._prefixes[shard], end - first)
            pieces.append(tokens[start - first : stop - first])
            start = end
        return np.concatenate(pieces)


# Each open shard holds a file descriptor, and a large corpus has more shards than the limit.
@lru_cache(maxsize=256)
def _open(prefix: Path, expected: int) -> np.ndarray:
    tokens = read_tokens(prefix)
    if len(tokens) != expected:
        raise UserError(
            f"{prefix}.bin holds {len(tokens)} tokens, and its manifest says {expected}. " + REPAIR
        )
    return tokens


def open_split(split: str, length: int, masks: bool = False) -> dict[str, TokenRows]:
    """The sources of `data/tokens`, by name. Validation reads every token, training whole rows."""
    manifest = files.read_manifest(paths.TOKENS)
    check_tokenizer(paths.TOKENS, manifest)
    return {
        source: TokenRows(
            {paths.TOKENS / shard["path"]: shard["tokens"] for shard in shards},
            length,
            eos=manifest["eos"] if masks else None,
            tail=split == "val",
        )
        for source, shards in sorted(manifest["splits"].get(split, {}).items())
    }
