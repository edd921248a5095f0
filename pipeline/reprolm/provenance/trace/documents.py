"""Pretraining's documents: from a passage to their tokens, and from a step's rows back to them.

Row n of a part in `data/clean` is document n of the shard of the same name in `data/tokens`.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.data.filter.removal import checksum
from reprolm.data.rows import indexed
from reprolm.data.rows.vocabulary import Vocabulary
from reprolm.provenance.trace.drops import url_of
from reprolm.provenance.trace.findings import (
    STATUSES,
    Findings,
    Holder,
    Piece,
    downloads,
    parquet_in,
)
from reprolm.provenance.trace.history import History
from reprolm.provenance.trace.passage import Hit, Passage, contents, part_at, search

_STALE = f"{paths.CLEAN} has changed since {paths.TOKENS} was made"


@dataclass(frozen=True)
class _Shard:
    path: str
    start: int
    """Its first token, counted through its source."""
    stop: int


class _Tokens:
    """Reads the documents' tokens in `data/tokens/train`."""

    def __init__(self) -> None:
        manifest = files.read_manifest(paths.TOKENS)
        texts = files.read_manifest(paths.CLEAN).get("texts")
        self.current = texts is not None and manifest.get("texts") == texts
        self.shards: dict[str, list[_Shard]] = {}
        for source, shards in manifest["splits"]["train"].items():
            ends = np.cumsum([shard["tokens"] for shard in shards]).tolist()
            self.shards[source] = [
                _Shard(shard["path"], end - shard["tokens"], end)
                for shard, end in zip(shards, ends, strict=True)
            ]

    @cached_property
    def _token_bytes(self) -> np.ndarray:
        return Vocabulary.load(paths.TOKENIZER).token_bytes

    def spans(self, hit: Hit, text: str, passage: Passage) -> list[tuple[int, int]]:
        """The tokens of a document, then those of each occurrence of the passage in it."""
        path = f"train/{hit.part.source}/{hit.part.name}"
        shard = next(shard for shard in self.shards[hit.part.source] if shard.path == path)
        index = indexed.read_index(paths.TOKENS / path)
        first, count = int(index.offsets[hit.row]) // index.dtype.itemsize, index.lengths[hit.row]
        ids = indexed.read_tokens(paths.TOKENS / path)[first : first + int(count)]
        ends, start = np.cumsum(self._token_bytes[ids]), shard.start + first
        whole = (start, start + len(ids))
        # Some tokenizers put a space first. One that rewrites the text leaves only the document.
        if (lead := int(ends[-1]) - len(text.encode())) not in (0, 1):
            return [whole, whole]
        spans = np.array(list(passage.byte_spans(text))) + lead
        starts = start + np.searchsorted(ends, spans[:, 0], "right")
        stops = start + np.searchsorted(ends, spans[:, 1]) + 1
        return [whole, *zip(starts.tolist(), stops.tolist(), strict=True)]

    def between(self, source: str, start: int, stop: int) -> Iterator[tuple[str, int, np.ndarray]]:
        """The shard, number and ids of each document's part in these tokens."""
        for shard in (s for s in self.shards[source] if s.start < stop and start < s.stop):
            index = indexed.read_index(paths.TOKENS / shard.path)
            ids, size = indexed.read_tokens(paths.TOKENS / shard.path), index.dtype.itemsize
            at, end = max(start - shard.start, 0), min(stop, shard.stop) - shard.start
            while at < end:
                sequence = bisect_right(index.offsets, at * size) - 1
                document = bisect_right(index.boundaries, sequence) - 1
                following = index.boundaries[document + 1]
                last = following == len(index.lengths)
                until = end if last else min(int(index.offsets[following]) // size, end)
                yield shard.path, document, ids[at:until]
                at = until


def find(passage: Passage, history: History, limit: int | None) -> Findings:
    raw = downloads("corpus", paths.DROPPED)
    filtered = (paths.CLEAN / files.MANIFEST).exists()
    # The clean text is what was trained on: it may be masked, or older than the downloads.
    clean = parquet_in(paths.CLEAN) if filtered else []
    kept = {hit.id: hit for hit in search(clean, "text", passage.sieve, passage.occurs_in)}
    read = {hit.id: hit for hit in search(raw.parts, "text", passage.sieve, passage.occurs_in)}
    dropped = cache(_dropped)

    def status(name: str) -> str:
        if name in kept:
            return kept[name].part.path.parents[1].name
        part = read[name].part
        if not filtered or part.source not in raw.judged:
            return "unjudged"
        return "dropped" if name in dropped(part.source, part.name) else "masked"

    statuses = {name: status(name) for name in kept | read}
    shown = sorted(statuses, key=lambda name: STATUSES.index(statuses[name]))[:limit]
    holders = {name: Holder(name, "pretrain", statuses[name], "") for name in shown}
    for hit, text in contents([read[name] for name in read if name in holders], "text"):
        holder = holders[hit.id]
        holder.line_in_document, holder.excerpt = passage.excerpt(text)
        holder.checksum = checksum(text)
        holder.url = url_of(hit.id) if "url" in pq.read_schema(hit.part.path).names else None
        if holder.status == "dropped":
            holder.reason, holder.match = dropped(hit.part.source, hit.part.name)[hit.id]

    gaps = [*raw.gaps, *_without_text()]
    tokens = _Tokens() if history.legs and filtered else None
    if history.legs and not (tokens and tokens.current):
        gaps.append(f"{_STALE}. The model was trained on the earlier text, which was not searched.")
    for hit, text in contents([kept[name] for name in kept if name in holders], "text"):
        holder = holders[hit.id]
        holder.line_in_document, holder.excerpt = passage.excerpt(text)
        if holder.status == "train" and tokens and tokens.current:
            whole, *spans = tokens.spans(hit, text, passage)
            holder.document_steps = _steps(history, hit.part.source, [whole])
            holder.steps = _steps(history, hit.part.source, spans)
    return Findings(list(holders.values()), Counter(statuses.values()), gaps)


def _dropped(source: str, part: str) -> dict[str, tuple[str, str | None]]:
    name, found = f"{source}/{part}.parquet", dict[str, tuple[str, str | None]]()
    if name in files.read_manifest(paths.DROPPED)["files"]:
        for _, batch in part_at(paths.DROPPED / name).batches("id", "reason", "match"):
            found |= {row["id"]: (row["reason"], row["match"]) for row in batch.to_pylist()}
    return found


def _without_text() -> list[str]:
    spec = paths.list_spec("tokens")
    names = files.read_json(spec) if spec.exists() else []
    return [f"{name} is pretokenized and has no text, so it was not searched." for name in names]


def _steps(history: History, source: str, spans: list[tuple[int, int]]) -> list[int] | None:
    """The steps that draw these spans of tokens. Row k is tokens kL to kL + L, inclusive."""
    length = history.length
    rows = (range(max(start - 1, 0) // length, (stop - 1) // length + 1) for start, stop in spans)
    return history.steps_of(source, sorted(set().union(*rows)))


def of_step(history: History, step: int) -> list[Piece]:
    rows, tokens = history.rows_of(step), _Tokens()
    if not tokens.current:
        raise UserError(f"{_STALE}, so its documents cannot be named. Run `dvc repro`.")
    tokenizer = Tokenizer.from_file(str(paths.TOKENIZER / "tokenizer.json"))
    with_text = set(parquet_in(paths.CLEAN))

    @cache
    def names(part: Path) -> list[Any]:
        return [(first, batch["id"]) for first, batch in part_at(part).batches("id")]

    def name(shard: str, document: int) -> str:
        if (part := paths.CLEAN / f"{shard}.parquet") not in with_text:
            return f"{paths.TOKENS / shard}.bin:{document + 1}"
        first, ids = next(group for group in reversed(names(part)) if group[0] <= document)
        return ids[document - first].as_py()

    return [
        Piece(sequence, name(shard, document), len(ids), tokenizer.decode(ids.tolist()))
        for sequence, (source, row, data) in enumerate(rows, 1)
        for shard, document, ids in tokens.between(
            source, row * data.length, (row + 1) * data.length + 1
        )
    ]
