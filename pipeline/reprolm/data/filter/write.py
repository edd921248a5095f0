"""The second pass over the text: each document goes to training, validation or the dropped."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from reprolm.core import files
from reprolm.data.filter import masks, rules
from reprolm.data.filter.parts import Part, PartOutputs
from reprolm.data.filter.protected import Protected
from reprolm.data.filter.rule_sets import SourceRules
from reprolm.data.filter.rules import Reason
from reprolm.data.filter.scan import VERDICT, read_masked
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.filter.words import content_hashes, utf8

SPLITS = ("train", "val")
_LABELLED = [Reason.language, Reason.web, Reason.code, Reason.own_rule]
_CLEAN = pa.schema(dict.fromkeys(("id", "source", "text"), pa.string()))
_DROPPED = pa.schema(
    {**dict.fromkeys(("id", "source", "reason", "match"), pa.string()), "score": pa.float32()}
)


@dataclass(frozen=True)
class Write:
    """The task of writing one part."""

    part: Part
    settings: FilterSettings
    verdicts: Path
    outputs: PartOutputs
    protected: Protected
    val_below: int
    """A document with no split of its own is for validation when its hash is less."""
    rules: SourceRules

    def content(self) -> list[Any]:
        """All that its files depend on. Documents count by their ids, as numbers can shift."""
        verdicts = _final_verdicts(self)
        fates = xxhash.xxh3_128(verdicts["reason"].tobytes() + verdicts["score"].tobytes())
        matches = files.digest(_match_ids(self, verdicts).tolist())
        part, mask = self.part, self.settings.mask
        return [part.checksum, part.source, fates.hexdigest(), matches, mask, self.val_below]


def write(task: Write, out: Path) -> dict[str, Any]:
    """Write a part's training, validation and dropped rows as Parquet, and return its counts."""
    part, verdicts = task.part, _final_verdicts(task)
    matches, masked = _match_ids(task, verdicts), read_masked(task.outputs, part)
    figures = dict.fromkeys(("train", "val", "train_bytes", "val_bytes", "masked"), 0)
    replaced, lengths = Counter[str](), Counter[str]()
    extremes: list[int] = []
    contents = {split: xxhash.xxh3_128() for split in SPLITS}
    with ExitStack() as stack:
        writers: dict[str, pq.ParquetWriter] = {}

        def append(name: str, batch: pa.RecordBatch) -> None:
            if name not in writers:
                writers[name] = stack.enter_context(_open(out / name, batch.schema))
            writers[name].write_batch(batch)

        for first, batch in part.batches("id", "text", "license", "split"):
            rows = slice(first - part.first, first - part.first + len(batch))
            kept = verdicts["reason"][rows] == Reason.kept
            texts = batch["text"]
            if (secret := masked[rows] & kept).any():
                new = masks.masked(texts.filter(secret), task.settings.mask, replaced)
                texts = pc.replace_with_mask(texts, secret, new)
                figures["masked"] += len(new)
            own = np.array(batch["split"].to_pylist(), object)
            hashes, free = content_hashes(texts)[0], (own != "train") & (own != "val")
            val = np.where(free, hashes < task.val_below, own == "val")
            if len(movable := hashes[kept & free]):
                extremes += int(movable.min()), int(movable.max())
            sizes = np.diff(utf8(texts)[1])
            lengths.update(str(1 << int(size).bit_length() >> 1) for size in sizes[kept].tolist())
            clean = pa.record_batch(
                [batch["id"], pa.repeat(part.source, len(texts)), texts], _CLEAN
            )
            for split, chosen in ("train", kept & ~val), ("val", kept & val):
                if chosen.any():
                    append(split, clean.filter(chosen))
                    contents[split].update(hashes[chosen].tobytes())
                    figures[split] += int(chosen.sum())
                    figures[f"{split}_bytes"] += int(sizes[chosen].sum())
            if not kept.all():
                gone = _dropped(batch, part.source, verdicts[rows], matches[rows])
                append("dropped", gone.filter(~kept))
    counts = np.bincount(verdicts["reason"], minlength=len(Reason))
    ruled = np.isin(verdicts["reason"], _LABELLED)
    broken = zip(verdicts["reason"][ruled].tolist(), matches[ruled], strict=True)
    return {
        **figures,
        "masks": dict(replaced),
        "lengths": dict(lengths),
        "rules": Counter(f"{Reason(reason).name}: {rule}" for reason, rule in broken),
        "reasons": {reason.name: int(counts[reason]) for reason in Reason},
        "hash_range": [min(extremes), max(extremes)] if extremes else [],
        "texts": {split: contents[split].hexdigest() for split in SPLITS if figures[split]},
        "quoted": sorted(set(matches[verdicts["reason"] == Reason.protected])),
        "checksums": {name: files.sha256(out / name) for name in writers},
    }


def _open(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=["source", "reason"],
        write_statistics=False,
    )


def _final_verdicts(task: Write) -> NDArray[np.void]:
    if task.part.first == task.part.end:
        return np.empty(0, VERDICT)
    corpus = np.memmap(task.verdicts, VERDICT, "r")
    verdicts = np.array(corpus[task.part.first : task.part.end])
    # A copy of a near duplicate is one too, so that every match is a document that stays.
    copies = np.flatnonzero(verdicts["reason"] == Reason.exact_duplicate)
    originals = corpus[verdicts["match"][copies]]
    gone = originals["reason"] != Reason.kept
    verdicts[copies[gone]] = originals[gone]
    return verdicts


def _match_ids(task: Write, verdicts: NDArray[np.void]) -> NDArray[np.object_]:
    matches = np.full(len(verdicts), None, object)
    reasons = [Reason.removed, Reason.exact_duplicate, Reason.near_duplicate]
    repeats = np.isin(verdicts["reason"], reasons)
    matches[repeats] = task.outputs.ids(verdicts["match"][repeats])
    if (quotes := verdicts["reason"] == Reason.protected).any():
        matches[quotes] = task.protected.ids(verdicts["match"][quotes])
    if (ruled := np.isin(verdicts["reason"], _LABELLED)).any():
        matches[ruled] = np.array(task.rules.labels(), object)[verdicts["match"][ruled]]
    return matches


def _dropped(
    batch: pa.RecordBatch, source: str, verdicts: NDArray[np.void], matches: NDArray[np.object_]
) -> pa.RecordBatch:
    for row in np.flatnonzero(verdicts["reason"] == Reason.license):
        matches[row] = batch["license"][row].as_py() or rules.UNKNOWN_LICENSE
    reasons = np.array([reason.name for reason in Reason], object)[verdicts["reason"]]
    scores = pa.array(verdicts["score"], mask=np.isnan(verdicts["score"]))
    sources = pa.repeat(source, len(batch))
    return pa.record_batch([batch["id"], sources, reasons, matches, scores], _DROPPED)
