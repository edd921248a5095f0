"""Finding a passage in Parquet files, whatever its case, spacing and punctuation there."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from math import ceil, floor
from os import cpu_count
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from reprolm.core.errors import UserError
from reprolm.data.filter.parts import Part
from reprolm.data.filter.spelling import changes, is_letter, respelt, variants

# RE2 sifts the corpus with this much of a passage, as it holds no long pattern. Python confirms.
_SIFTED_WORDS, _SIFTED_CHARS = 12, 200
_CONTEXT, _LONGEST = 40, 200
# The scripts without spaces begin here, with Thai. A line may break between any two characters.
_UNSPACED = "\u0e00"


@dataclass(frozen=True)
class Hit:
    part: Part
    row: int
    id: str


class Passage:
    def __init__(self, text: str) -> None:
        if re.search("[\ud800-\udfff]", text):
            raise UserError("the passage is not UTF-8 text.")
        runs = ("".join(run) for letters, run in groupby(respelt(text), is_letter) if letters)
        pieces = f"[^{_UNSPACED}-\U0010ffff]+|."
        words = [word for run in runs for word in re.findall(pieces, run)]
        # RE2 compiles its pattern for every batch, and Unicode's classes make that slow.
        gap, sifted_gap = r"[\W_]*", r"[^0-9a-z]*" if "".join(words).isascii() else r"[^\pL\pN]*"
        if not words:  # All punctuation, which then counts.
            words, gap, sifted_gap = text.split(), r"\s*", r"[\pZ\pC]*"
        if not words:
            raise UserError("the passage is empty. Give --text some words.")
        self._pattern = re.compile(gap.join(map(re.escape, words)), re.IGNORECASE)
        middle = max(len(words) - _SIFTED_WORDS, 0) // 2
        some = " ".join(words[middle : middle + _SIFTED_WORDS])[:_SIFTED_CHARS].split()
        self.sieve = f"{sifted_gap.join(map(_literal, some))}|(?-i:{variants()})"
        """An RE2 pattern that every text with the passage matches."""
        word = max(words, key=len)[:_SIFTED_CHARS]
        escapes = r"\\[ux]" if word.isalnum() else r"\\"
        self.json_sieve = f"{_literal(word)}|{escapes}|(?-i:{variants()})"
        """The same for JSON, which may spell all but ASCII letters and digits as escapes."""

    def occurs_in(self, text: str) -> bool:
        return self._pattern.search(respelt(text)) is not None

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each occurrence, in characters of the text as it is written."""
        usual, written = [0], [0]
        for start, end, spelling in changes(text):
            at = usual[-1] + start - written[-1]
            usual += [at, at + len(spelling)]
            written += [start, end]
        usual.append(usual[-1] + len(text) - written[-1])
        found = [match.span() for match in self._pattern.finditer(respelt(text))]
        spans = np.interp(found, usual, [*written, len(text)]).tolist()
        return [(floor(start), ceil(end)) for start, end in spans]

    def byte_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and end of each occurrence, in bytes of the text's UTF-8."""
        characters = at = 0
        for start, end in self._spans(text):
            characters, at = start, at + len(text[characters:start].encode())
            yield at, at + len(text[start:end].encode())

    def excerpt(self, text: str) -> tuple[int, str]:
        """The line of the text on which the first occurrence starts, and the words around it."""
        first, last = self._spans(text)[0]
        start = max(first - _CONTEXT, 0)
        stop = min(last + _CONTEXT, start + _LONGEST)
        shown = "…" * (start > 0) + " ".join(text[start:stop].split()) + "…" * (stop < len(text))
        return text.count("\n", 0, first) + 1, shown


def _literal(word: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in word)


def search(
    paths: list[Path], column: str, sieve: str, holds: Callable[[str], bool]
) -> Iterator[Hit]:
    """The rows whose `column` matches `sieve` and `holds`. A file's folder names its source."""

    def within(path: Path) -> list[Hit]:
        part, hits = part_at(path), []
        for first, batch in part.batches("id", column):
            likely = pc.match_substring_regex(batch[column], sieve, ignore_case=True)
            for row in pc.indices_nonzero(likely).to_pylist():
                if holds(batch[column][row].as_py()):
                    hits.append(Hit(part, first + row, batch["id"][row].as_py()))
        return hits

    # Arrow reads and sifts without the interpreter's lock.
    with ThreadPoolExecutor(cpu_count()) as pool:
        for hits in pool.map(within, paths):
            yield from hits


def part_at(path: Path) -> Part:
    return Part(path.stem, path.parent.name, path, 0, 0)


def contents(hits: list[Hit], column: str) -> Iterator[tuple[Hit, str]]:
    """Each hit with its text. A file is read once for a run of hits in it, in rising order."""
    for part, own in groupby(hits, lambda hit: hit.part):
        batches = part.batches(column)
        first, batch = next(batches)
        for hit in own:
            while hit.row >= first + len(batch):
                first, batch = next(batches)
            yield hit, batch[column][hit.row - first].as_py()
