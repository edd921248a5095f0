"""Encoding the clean corpus: one .bin/.idx pair for each Parquet part."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reprolm.core import files
from reprolm.core.errors import say
from reprolm.data.filter.screen import Screen
from reprolm.data.rows import indexed
from reprolm.data.tokenize import clean, pretokenized
from reprolm.data.tokenize.encoder import Disagreement, Encode, Encoder, cached_encoder
from reprolm.runtime.executor import Executor

SPLITS = ("train", "val")


@dataclass(frozen=True)
class Task:
    part: Path
    tokenizer: Path
    version: str


def encode_corpus(
    corpus: Path,
    ready: Path,
    tokenizer: Path,
    out: Path,
    executor: Executor,
    work: Path,
    screen: Callable[[], Screen] | None = None,
) -> dict[str, Any]:
    """Fill `out` from the clean `corpus` and the `ready` pairs. Returns the stage's figures.

    `screen` builds what judges the text of the pairs, and is called only if there are some.
    """
    tokenizer, config = tokenizer.absolute(), files.read_json(tokenizer / "tokenizer_config.json")
    checksum = files.sha256(tokenizer / "tokenizer.json")
    version = files.digest([checksum, config])
    encoder = cached_encoder(tokenizer, version)
    parts = {
        f"{split}/{source}/{part.stem}": part
        for split in SPLITS
        for source, found in clean.parts(corpus, split).items()
        for part in found
    }
    ready_sources = pretokenized.sources(ready, taken={path.split("/")[1] for path in parts})
    screened = screen() if screen and ready_sources else None
    # The largest go first, so that no worker is left with one at the end.
    order = sorted(parts, key=lambda path: -parts[path].stat().st_size)
    tasks = {path: Task(parts[path], tokenizer, version) for path in order}
    listed = {
        corpus.absolute() / name: sha for name, sha in files.read_manifest(corpus)["files"].items()
    }
    shards = executor.run(
        encode_part, tasks, work / "tokenize", lambda task: [listed[task.part], version]
    )

    files.fresh_folder(out)
    for path in shards:
        for made, target in zip(
            indexed.pair(work / "tokenize" / path / "ids"), indexed.pair(out / path), strict=True
        ):
            files.link_or_copy(made, target)
    figures = _encoders_used(shards)
    for source in ready_sources:
        intake = pretokenized.Intake(source, tokenizer, version, executor, work)
        pairs, counts = intake.admit(screened, out)
        shards |= pairs
        figures.setdefault("pretokenized", {})[source.name] = counts
    shards = dict(sorted(shards.items()))
    texts = files.read_manifest(corpus)["texts"]
    _write_manifest(out, shards, tokenizer=checksum, eos=encoder.eos, texts=texts)
    return {**_totals(shards), **figures}


def encode_part(task: Task, out: Path) -> dict[str, Any]:
    """Write one part's pair with gigatoken, or with `tokenizers` if the two disagree."""
    encoder = cached_encoder(task.tokenizer, task.version)
    try:
        return _write_pair(task.part, out / "ids", encoder, encoder.fast())
    except Disagreement as reason:
        return {**_write_pair(task.part, out / "ids", encoder, None), "slow": str(reason)}


def _write_pair(part: Path, prefix: Path, encoder: Encoder, fast: Encode | None) -> dict[str, Any]:
    bin_path, idx_path = indexed.pair(prefix)
    lengths: list[int] = []
    checksum, text_bytes = hashlib.sha256(), 0
    with bin_path.open("wb") as file:
        for texts in clean.row_groups(part):
            if fast:
                encoder.check(fast, texts)
            for ids in encoder.documents(fast or encoder.reference, texts, lengths):
                file.write(ids.data)
                checksum.update(ids.data)
            text_bytes += sum(map(len, texts))
            texts.clear()  # Or it would stay in memory while the next group is read.
    indexed.write_index(prefix, encoder.dtype, np.array(lengths, np.int64))
    return {
        "documents": len(lengths),
        "tokens": sum(lengths),
        "bytes": text_bytes,
        "bin": checksum.hexdigest(),
        "idx": files.sha256(idx_path),
    }


def _encoders_used(shards: dict[str, Any]) -> dict[str, Any]:
    slow = Counter(shard["slow"] for shard in shards.values() if "slow" in shard)
    fast = len(shards) - slow.total()
    if fast:
        say(
            f"tokenize: {fast} shards by gigatoken, whose ids equal tokenizers' on a sample of each"
        )
    for reason, count in slow.items():
        say(f"tokenize: {count} shards by tokenizers, which is slower, because {reason}")
    return {"shards": {"gigatoken": fast, "tokenizers": slow.total()}}


def _write_manifest(out: Path, shards: dict[str, Any], **facts: Any) -> None:
    splits: dict[str, dict[str, list[Any]]] = {split: {} for split in SPLITS}
    for path, shard in shards.items():
        split, source, _ = path.split("/")
        entry = {"path": path, "documents": shard["documents"], "tokens": shard["tokens"]}
        splits[split].setdefault(source, []).append(entry)
    checksums = {f"{path}.{end}": shards[path][end] for path in shards for end in ("bin", "idx")}
    files.write_manifest(out, checksums, **facts, splits=splits)


def _totals(shards: dict[str, Any]) -> dict[str, Any]:
    totals = Counter({f"{split}_tokens": 0 for split in SPLITS})
    sources: dict[str, Any] = {}
    for path, shard in shards.items():
        split, source, _ = path.split("/")
        totals[f"{split}_tokens"] += shard["tokens"]
        counts = sources.setdefault(source, Counter())
        counts[f"{split}_documents"] += shard["documents"]
        counts[f"{split}_tokens"] += shard["tokens"]
        counts["bytes"] += shard.get("bytes", 0)
    for counts in sources.values():
        if text_bytes := counts.pop("bytes"):
            tokens = counts["train_tokens"] + counts["val_tokens"]
            counts["bytes_per_token"] = round(text_bytes / tokens, 3)
    return {**totals, "sources": sources}
