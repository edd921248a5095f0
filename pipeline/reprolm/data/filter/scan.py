"""The first pass over the text: judge each document alone, and note what deduplication needs."""

import struct
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reprolm.data.filter import languages, masks, measures, minhash, quality, rules
from reprolm.data.filter.parts import Part, PartOutputs, write_ids
from reprolm.data.filter.protected import Protected
from reprolm.data.filter.removal import Removed
from reprolm.data.filter.rule_sets import SourceRules
from reprolm.data.filter.rules import Reason
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.filter.shuffle import RunWriter
from reprolm.data.filter.words import content_hashes, split_words

# What becomes of a document. `match` is the number of the document that it repeats or quotes,
# or that of its rule.
VERDICT = np.dtype([("reason", np.uint8), ("match", np.int64), ("score", np.float32)])
_OPEN_FILES, _SAMPLED = 256, 256


@dataclass(frozen=True)
class Scan:
    """The task of scanning one part. `removed` is None when nothing is listed."""

    part: Part
    settings: FilterSettings
    protected: Protected
    removed: Path | None
    rules: SourceRules
    classifier: Path | None


def scan(task: Scan, out: Path) -> dict[str, Any]:
    """Write a part's verdicts, word hashes and ids, and sorted runs of its hashes and band keys."""
    settings = task.settings
    removed = Removed(task.removed, settings.similarity) if task.removed else None
    contents, bands = RunWriter(out, "contents"), RunWriter(out, "bands")
    ids, written, spoken = [], 0, Counter[str]()
    with (
        (out / "verdicts").open("wb") as all_verdicts,
        (out / "words").open("wb") as all_words,
        (out / "bounds").open("wb") as all_bounds,
        (out / "masked").open("wb") as all_masked,
        (out / "scores").open("wb") as all_scores,
    ):
        all_bounds.write(bytes(8))
        for first, batch in task.part.batches("id", "text", "license", "url"):
            # Masks come first, since they can make two documents the same.
            texts = masks.masked(batch["text"], settings.mask)
            all_masked.write(masks.changed(batch["text"], texts).data)
            words = split_words(texts)
            signatures, shingles = minhash.sketch(words)
            verdicts = np.zeros(len(texts), VERDICT)
            verdicts["reason"], verdicts["score"] = rules.judge(
                texts, batch["license"], words, shingles, settings
            )
            undecided = verdicts["reason"] == Reason.kept
            for row, drop in task.rules.judge(batch, texts, undecided, settings).items():
                verdicts[row] = drop
            spoken += _languages(texts, first - task.part.first, task.part.end - task.part.first)
            for row, quote in task.protected.matches(batch["text"], texts, words).items():
                if not verdicts["reason"][row]:
                    verdicts[row] = Reason.protected, *quote
            hashes = content_hashes(texts)
            if removed:
                for row, match, similarity in removed.matches(first, hashes, words, signatures):
                    verdicts[row] = Reason.removed, match, similarity
            passed = verdicts["reason"] == Reason.kept
            if task.classifier:
                all_scores.write(quality.scores(task.classifier, texts.filter(passed)).data)
            contents.add(*hashes[:, passed], first + np.flatnonzero(passed))
            if settings.similarity:
                # Documents shorter than a shingle all have the same signature, and no likeness.
                rows = np.flatnonzero(passed & (shingles > 0))
                keys = minhash.band_keys(signatures[rows], settings.similarity)
                bands.add(keys.ravel(), np.repeat(first + rows, keys.shape[1]))
                all_words.write(words.with_operators().data)
                all_bounds.write((written + words.starts[1:]).data)
                written += len(words.hashes)
            all_verdicts.write(verdicts.tobytes())
            ids.append(batch["id"])
    write_ids(out, ids)
    runs = {"contents": contents.finish(), "bands": bands.finish()}
    return {**runs, "first": task.part.first, "languages": dict(spoken)}


def _languages(texts: pa.Array, before: int, total: int) -> Counter[str]:
    """Count the languages in a batch's share of a part's sample, each for those it stands for."""
    stride = -(-total // _SAMPLED)
    rows = np.arange(-before % stride, len(texts), stride)
    found = Counter[str]()
    for row, is_code in zip(rows, measures.is_code(texts.take(rows), True), strict=True):
        name = "code" if is_code else [*languages.of(texts[row].as_py()), "unknown"][0]
        found[name] += min(stride, total - before - int(row))
    return found


def renumber(task: tuple[Path, dict[str, Any], int], out: Path) -> dict[str, Any]:
    """Copy a reused scan's runs, for a part whose documents now start at another number."""
    folder, result, first = task
    for name in (*result["contents"], *result["bands"]):
        records = np.load(folder / name)
        records[-1] = records[-1].astype(np.int64) + first - result["first"]
        np.save(out / name, records)
    return result


def read_scores(outputs: PartOutputs, part: Part) -> NDArray[np.uint16]:
    """The classifier's score of each document that passed the rules, if it was asked."""
    return np.fromfile(outputs.folder / part.name / "scores", np.uint16)


def read_verdicts(outputs: PartOutputs, part: Part, least_score: int = 0) -> NDArray[np.void]:
    verdicts = np.fromfile(outputs.folder / part.name / "verdicts", VERDICT)
    if least_score and len(scores := read_scores(outputs, part)):
        low = np.flatnonzero(verdicts["reason"] == Reason.kept)[scores < least_score]
        verdicts["reason"][low] = Reason.quality
        verdicts["score"][low] = scores[scores < least_score] / quality.LEVELS
    return verdicts


def read_masked(outputs: PartOutputs, part: Part) -> NDArray[np.bool_]:
    """Return whether the masks change each document of a part."""
    return np.fromfile(outputs.folder / part.name / "masked", bool)


class WordReader:
    """Reads any scanned document's word hashes. A memory map would grow with the corpus."""

    def __init__(self, outputs: PartOutputs) -> None:
        self._folder, self._firsts = outputs.folder, outputs.firsts().tolist()
        self._open: dict[tuple[int, str], BinaryIO] = {}

    def read(self, document: int) -> NDArray[np.uint32]:
        part = bisect_right(self._firsts, document) - 1
        row = document - self._firsts[part]
        start, end = struct.unpack("2q", self._bytes(part, "bounds", 8 * row, 16))
        return np.frombuffer(self._bytes(part, "words", 4 * start, 4 * (end - start)), np.uint32)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _bytes(self, part: int, name: str, start: int, count: int) -> bytes:
        if (part, name) not in self._open:
            if len(self._open) >= _OPEN_FILES:
                self.close()
            self._open[part, name] = (self._folder / str(part) / name).open("rb", buffering=512)
        file = self._open[part, name]
        file.seek(start)
        return file.read(count)
