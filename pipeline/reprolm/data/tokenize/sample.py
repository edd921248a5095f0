"""The capped sample of the corpus that a tokenizer is trained and measured on."""

import heapq
import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from reprolm.data.tokenize import clean, pieces

# Long documents are drawn piece by piece, so that one book cannot fill a source's share.
_PIECE_BYTES = 2_048


def across_sources(sources: dict[str, list[Path]], limit: int) -> Iterator[bytes]:
    """At most `limit` bytes, in equal shares; what a small source leaves goes to the others.

    Shares by size would leave a small language or code source out of the vocabulary.
    """
    streams = {name: _spread(parts) for name, parts in sources.items()}
    drawn = [(0, name) for name in sorted(sources)]
    while drawn and limit > 0:
        taken, name = heapq.heappop(drawn)
        if (text := next(streams[name], None)) is not None:
            yield text[: pieces.character_start(text, limit)]
            limit -= len(text)
            heapq.heappush(drawn, (taken + len(text), name))


def expected_bytes(sources: dict[str, list[Path]], limit: int) -> int:
    """About how much `across_sources` will give, without opening more parts than it needs."""
    total = 0
    for part in (part for parts in sources.values() for part in parts):
        if (total := total + clean.text_bytes(part)) >= limit:
            return limit
    return total


def _spread(parts: list[Path]) -> Iterator[bytes]:
    """Yield all the text, a row group of each part in turn, as files are often sorted by topic."""
    shuffle = random.Random(0).shuffle  # Never the `seed` setting, which seeds training alone.
    parts = list(parts)
    shuffle(parts)
    for group in count():
        unfinished = []
        for part in parts:
            cut = [
                piece
                for texts in clean.row_groups(part, group, group + 1)
                for text in texts
                for piece in pieces.cut(text, _PIECE_BYTES)
            ]
            if cut:
                unfinished.append(part)
            shuffle(cut)
            yield from cut
        if not (parts := unfinished):
            return
