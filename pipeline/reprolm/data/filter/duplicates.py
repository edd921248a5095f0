"""Deciding which documents repeat an earlier one that stays.

The aim is what one process would get by taking the documents in order, and comparing each with
those that it has kept. Workers get there in rounds. Each round compares the documents that stay so
far and share a band, then decides all documents afresh from every similarity measured yet. So after
any round, a document goes only for a measured similarity to one that stays.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from reprolm.core import files
from reprolm.data.filter import minhash, shuffle
from reprolm.data.filter.parts import Part, PartOutputs
from reprolm.data.filter.rules import Reason
from reprolm.data.filter.scan import WordReader, read_verdicts
from reprolm.data.filter.shuffle import RunWriter, Span
from reprolm.runtime.executor import Executor

# In a band's bucket, a document meets the first and this many before it, never the whole crowd.
NEIGHBOURS = 8
ROUNDS = 20
_MEASURED = np.dtype([("later", np.int64), ("earlier", np.int64), ("similarity", np.float64)])


@dataclass(frozen=True)
class _Proposal:
    bands: Span
    stays: Path
    neighbours: int


@dataclass(frozen=True)
class _Comparison:
    pairs: Span
    known: Path | None
    outputs: PartOutputs
    similarity: float
    first_only: bool


class Duplicates:
    """Coordinates the workers' search. Holds a byte for each document, and one part's records."""

    def __init__(
        self,
        parts: list[Part],
        outputs: PartOutputs,
        executor: Executor,
        work: Path,
        mask: Sequence[str] = (),
        least_score: int = 0,
    ) -> None:
        self._mask, self._least_score = mask, least_score
        self._parts, self._outputs, self._executor, self._work = parts, outputs, executor, work
        self._stays = np.zeros(parts[-1].end if parts else 0, bool)
        self._copies: list[Span] = []
        self._measured: dict[str, Path] = {}
        self._similarity = 1.0

    def find_exact(self, contents: dict[Path, int]) -> None:
        """Find documents with equal hashes. `contents` has the size of each run of hashes."""
        folder = self._work / "exact"
        spans = shuffle.shuffle(contents, shuffle.ALL_KEYS, self._executor, folder / "contents")
        found = self._executor.run(_copies, _numbered(spans), folder / "copies")
        self._copies = self._by_document(folder / "copies", found)

    def find_near(self, bands: dict[Path, int], similarity: float) -> dict[str, Any]:
        """Compare documents that share a MinHash band, until a round finds no new similar pair."""
        self._similarity = similarity
        spans = self._buckets(bands, self._work / "bands")
        compared = 0
        for number in range(ROUNDS):
            folder = self._work / f"round-{number}"
            # The first round is a cheap one that removes the bulk: a million copies of one page
            # take a million comparisons.
            pairs, crowded = self._propose(spans, NEIGHBOURS if number else 0, folder)
            results = self._compare(pairs, number == 0, folder / "compare")
            compared += sum(result["compared"] for result in results)
            settled = number > 0 and not any(result["similar"] for result in results)
            if settled:
                break
        return {
            "comparisons": compared,
            "rounds": number + 1,
            "settled": settled,
            "crowded_buckets": crowded,
        }

    def write_verdicts(self, path: Path) -> None:
        """Write a `VERDICT` for each document of the corpus."""
        with files.atomic(path) as partial, partial.open("wb") as file:
            for verdicts in self._decide():
                file.write(verdicts.tobytes())

    def _decide(self) -> Iterator[NDArray[np.void]]:
        """Yield each part's verdicts, from the duplicates that have been found so far."""
        stays = self._stays
        for part in self._parts:
            verdicts = read_verdicts(self._outputs, part, self._least_score)
            copies, originals = shuffle.within(self._copies, part.first, part.end).read()
            rows = copies.astype(np.int64) - part.first
            passed = verdicts["reason"][rows] == Reason.kept  # Or the classifier has dropped it.
            rows, originals = rows[passed], originals[passed]
            verdicts["reason"][rows], verdicts["score"][rows] = Reason.exact_duplicate, 1
            verdicts["match"][rows] = originals
            stays[part.first : part.end] = verdicts["reason"] == Reason.kept
            if part.name in self._measured:
                measured = np.load(self._measured[part.name])
                similar = measured[measured["similarity"] >= self._similarity]
                for later, earlier, similarity in similar.tolist():
                    if stays[earlier] and stays[later]:
                        stays[later] = False
                        verdicts[later - part.first] = Reason.near_duplicate, earlier, similarity
            yield verdicts

    def _buckets(self, bands: dict[Path, int], folder: Path) -> list[Span]:
        """Sort the band keys, and keep those of several documents, as each round rereads them."""
        spans = _numbered(shuffle.shuffle(bands, shuffle.ALL_KEYS, self._executor, folder))
        results = self._executor.run(_shared, spans, folder / "shared")
        return [
            replace(spans[name], runs=(folder / "shared" / name / run,))
            for name, runs in results.items()
            for run in runs
        ]

    def _propose(self, spans: list[Span], neighbours: int, folder: Path) -> tuple[list[Span], int]:
        """Return candidate pairs of kept documents, and the number of overfull buckets."""
        with files.atomic(folder / "stays") as partial, partial.open("wb") as file:
            for verdicts in self._decide():
                file.write((verdicts["reason"] == Reason.kept).data)
        tasks = _numbered([_Proposal(span, folder / "stays", neighbours) for span in spans])
        results = self._executor.run(_candidates, tasks, folder / "candidates")
        runs = {name: result["runs"] for name, result in results.items()}
        crowded = sum(result["crowded"] for result in results.values())
        return self._by_document(folder / "candidates", runs), crowded

    def _compare(self, pairs: list[Span], first_only: bool, folder: Path) -> list[dict[str, int]]:
        tasks = {
            part.name: _Comparison(
                span, self._measured.get(part.name), self._outputs, self._similarity, first_only
            )
            for part in self._parts
            if (span := shuffle.within(pairs, part.first, part.end)).runs
        }
        results = self._executor.run(_measure, tasks, folder, self._content)
        for name, result in results.items():
            if result["compared"]:
                self._measured[name] = folder / name / "measured.npy"
        return list(results.values())

    def _content(self, task: _Comparison) -> list[Any]:
        """All that a comparison reads: its pairs, and the text of the parts that they are in."""
        pairs = task.pairs.read()
        ends = [part.end for part in self._parts]
        places = np.unique(np.searchsorted(ends, pairs.astype(np.int64), "right"))
        texts = [(self._parts[n].checksum, self._parts[n].first) for n in places]
        checksum = xxhash.xxh3_128_hexdigest(pairs[:, np.lexsort(pairs)].tobytes())
        known = task.known and files.sha256(task.known)
        return [checksum, texts, known, task.similarity, task.first_only, self._mask]

    def _by_document(self, folder: Path, results: dict[str, dict[str, int]]) -> list[Span]:
        runs = shuffle.runs_in(folder, results)
        return shuffle.shuffle(runs, len(self._stays), self._executor, folder)


def _numbered(tasks: list[Any]) -> dict[str, Any]:
    return {str(number): task for number, task in enumerate(tasks)}


def _copies(contents: Span, out: Path) -> dict[str, int]:
    """Write (document, first document with the same hash) for each exact duplicate."""
    upper, lower, documents = contents.read()
    order = np.lexsort((lower, upper))
    upper, lower, documents = upper[order], lower[order], documents[order]
    heads = np.maximum(shuffle.group_heads(upper), shuffle.group_heads(lower))
    copies = heads != np.arange(len(heads))
    runs = RunWriter(out, "copies")
    runs.add(documents[copies], documents[heads[copies]])
    return runs.finish()


def _shared(bands: Span, out: Path) -> dict[str, int]:
    """Write the records whose band key occurs more than once."""
    records = bands.read()
    first = shuffle.group_starts(records[0])
    runs = RunWriter(out, "buckets")
    runs.add(*records[:, ~(first & np.append(first[1:], True))])
    return runs.finish()


def _candidates(task: _Proposal, out: Path) -> dict[str, Any]:
    """Pair each kept document with its bucket's first, and with its nearest predecessors there."""
    records = task.bands.read()
    keys, documents = records[:, np.memmap(task.stays, bool, "r")[records[1]]]
    ranks = np.arange(len(keys)) - shuffle.group_heads(keys)
    runs = RunWriter(out, "pairs")
    places = np.flatnonzero(ranks)
    runs.add(documents[places], documents[places - ranks[places]])
    for distance in range(1, task.neighbours + 1):
        places = places[ranks[places] > distance]
        runs.add(documents[places], documents[places - distance])
    return {"runs": runs.finish(), "crowded": int((ranks == NEIGHBOURS + 2).sum())}


def _measure(task: _Comparison, out: Path) -> dict[str, int]:
    """Compute the exact Jaccard similarity of each candidate pair that has none yet."""
    known = np.load(task.known) if task.known else np.empty(0, _MEASURED)
    reader = WordReader(task.outputs)

    def measurements() -> Iterator[tuple[int, int, float]]:
        for later, pairs in groupby(_new_pairs(task.pairs.read(), known), itemgetter(0)):
            shingles = minhash.shingles(reader.read(later))
            for _, earlier in pairs:
                similarity = minhash.jaccard(shingles, minhash.shingles(reader.read(earlier)))
                yield later, earlier, similarity
                if task.first_only and similarity >= task.similarity:
                    break

    with closing(reader):
        new = np.fromiter(measurements(), _MEASURED)
    if len(new):
        measured = np.concatenate([known, new])
        order = np.lexsort((measured["earlier"], measured["later"]))
        np.save(out / "measured.npy", measured[order])
    return {"compared": len(new), "similar": int((new["similarity"] >= task.similarity).sum())}


def _new_pairs(pairs: shuffle.Records, known: NDArray[np.void]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that are not in `known`, sorted and without repeats."""
    later = np.concatenate([known["later"], pairs[0].view(np.int64)])
    earlier = np.concatenate([known["earlier"], pairs[1].view(np.int64)])
    order = np.lexsort((earlier, later))
    first = shuffle.group_starts(later[order]) | shuffle.group_starts(earlier[order])
    for place in order[first & (order >= len(known))]:
        yield int(later[place]), int(earlier[place])
