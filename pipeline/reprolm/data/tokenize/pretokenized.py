"""Checking and adding .bin/.idx pairs that were tokenized elsewhere."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reprolm.core import files
from reprolm.core.errors import UserError, warn
from reprolm.data.rows import indexed
from reprolm.runtime.executor import Executor

# Validation is the end of a source's first pair: one document in a hundred, up to this many tokens.
VAL_TOKENS = 10_000_000
_CHUNK = 1 << 22


@dataclass(frozen=True)
class Task:
    prefix: Path
    vocab_size: int
    eos: int
    first_held_out: int | None


def sources(ready: Path, taken: set[str]) -> list[Path]:
    """Return the folders of the pretokenized sources. Refuses a name that is in `taken`."""
    found = sorted(path.parent.absolute() for path in ready.glob(f"*/{files.MANIFEST}"))
    for source in found:
        if source.name in taken:
            raise UserError(f"{source.name} is in both `corpus` and `pretokenized`. Remove one.")
    return found


def admit(
    source: Path, vocab_size: int, eos: int, out: Path, executor: Executor, work: Path
) -> dict[str, Any]:
    """Check a source's pairs and put them in `out`. Returns each new pair's facts, by its path."""
    checksums = files.read_manifest(source)["files"]
    names = sorted({name[:-4] for name in checksums if name.endswith((".bin", ".idx"))})
    # One at a time, as each map holds a file open.
    indexes = ((name, indexed.read_index(source / name)) for name in names)
    counts = {name: {"documents": i.documents, "tokens": i.tokens} for name, i in indexes}
    names = [name for name in names if counts[name]["tokens"]]
    if not names:
        raise UserError(f"{source.name} has no tokens. Point it at Megatron .bin/.idx pairs.")
    cuts = ((name, _first_held_out(source / name)) for name in names)
    divided, first = next(((name, cut) for name, cut in cuts if cut), (None, None))
    if divided is None:
        warn(f"{source.name} has no pair of two documents or more, so it gets no validation part.")
    tasks = {
        f"part-{number:05}": Task(
            source / name, vocab_size, eos, first if name == divided else None
        )
        for number, name in enumerate(names)
    }
    work = work / "pretokenized" / source.name
    results, shards = executor.run(check_pair, tasks, work), {}
    for (part, result), name in zip(results.items(), names, strict=True):
        if name == divided:
            made = {split: (work / part / split, result[split]) for split in ("train", "val")}
        else:  # A link, so it is stored once.
            sums = {end: checksums[f"{name}.{end}"] for end in ("bin", "idx")}
            made = {"train": (source / name, counts[name] | sums)}
        for split, (prefix, facts) in made.items():
            path = f"{split}/{source.name}/{part}"
            for old, new in zip(indexed.pair(prefix), indexed.pair(out / path), strict=True):
                files.link_or_copy(old, new)
            shards[path] = facts
    documents = sum(counts[name]["documents"] for name in names)
    if (ends := sum(result["ends"] for result in results.values())) < documents / 2:
        warn(
            f"{source.name} has {documents:,} documents but only {ends:,} end tokens (id {eos}). "
            "Was it written with another tokenizer, or without --append-eod?"
        )
    return shards


def _first_held_out(prefix: Path) -> int | None:
    """The document at which to divide a pair, or None when one side would have no tokens."""
    index = _sound_index(prefix)
    last = np.arange(index.documents - max(1, index.documents // 100), index.documents)
    sizes = index.tokens - _starts(index, last)
    chosen = min(int(np.count_nonzero(sizes > VAL_TOKENS)), len(last) - 1)
    return int(last[chosen]) if 0 < sizes[chosen] < index.tokens else None


def check_pair(task: Task, out: Path) -> dict[str, Any]:
    """Check a pair's ids, count its end tokens, and split off its validation part if it has one."""
    index, ends = _sound_index(task.prefix), 0
    for ids in _chunks(task.prefix, index.dtype, 0, index.tokens):
        if ids.min() < 0 or ids.max() >= task.vocab_size:
            raise UserError(
                f"{task.prefix}.bin has the id {ids.min() if ids.min() < 0 else ids.max():,}, but "
                f"the tokenizer has {task.vocab_size:,} tokens. Set tokenizer.init_from to the "
                "tokenizer that wrote it."
            )
        ends += int(np.count_nonzero(ids == task.eos))
    if (first := task.first_held_out) is None:
        return {"ends": ends}
    return {
        "ends": ends,
        "train": _copy(task.prefix, index, 0, first, out / "train"),
        "val": _copy(task.prefix, index, first, index.documents, out / "val"),
    }


def _sound_index(prefix: Path) -> indexed.Index:
    """Read an index, and check that its sequences are in the order that training reads them."""
    index = indexed.read_index(prefix)
    sound = index.offsets[0] == index.boundaries[0] == 0
    sound &= index.boundaries[-1] == len(index.lengths)
    for start in range(0, max(len(index.lengths), index.documents), _CHUNK):
        window = slice(start, start + _CHUNK + 1)
        sizes = index.lengths[window].astype(np.int64) * index.dtype.itemsize
        sound &= np.array_equal(np.diff(index.offsets[window]), sizes[:-1]) and (sizes >= 0).all()
        sound &= (np.diff(index.boundaries[window]) >= 0).all()
    if not sound:
        raise UserError(
            f"{prefix}.idx is damaged: its lengths, offsets and document boundaries disagree. "
            "Fetch or write the pair again."
        )
    return index


def _starts(index: indexed.Index, documents: np.ndarray) -> np.ndarray:
    """The token at which each of these documents starts."""
    sequences = index.boundaries[documents]
    inside = sequences < len(index.lengths)
    starts = np.full(len(documents), index.tokens)
    starts[inside] = index.offsets[sequences[inside]] // index.dtype.itemsize
    return starts


def _chunks(prefix: Path, dtype: np.dtype, start: int, stop: int) -> Iterator[np.ndarray]:
    # Read, not mapped: a scan of a map would count the whole file as this process's memory.
    with indexed.pair(prefix)[0].open("rb") as file:
        file.seek(start * dtype.itemsize)
        for position in range(start, stop, _CHUNK):
            yield np.fromfile(file, dtype, min(_CHUNK, stop - position))


def _copy(prefix: Path, index: indexed.Index, first: int, stop: int, to: Path) -> dict[str, Any]:
    """Write documents `first` up to `stop` as a pair of their own."""
    start, end = _starts(index, np.array([first, stop])).tolist()
    checksum = hashlib.sha256()
    with indexed.pair(to)[0].open("wb") as file:
        for ids in _chunks(prefix, index.dtype, start, end):
            file.write(ids.data)
            checksum.update(ids.data)
    boundaries = index.boundaries[first : stop + 1]
    lengths = index.lengths[boundaries[0] : boundaries[-1]]
    indexed.write_index(to, index.dtype, lengths, boundaries - boundaries[0])
    return {
        "documents": stop - first,
        "tokens": end - start,
        "bin": checksum.hexdigest(),
        "idx": files.sha256(indexed.pair(to)[1]),
    }
