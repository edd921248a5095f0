"""A few dropped documents beside what they matched, found without reading the whole corpus."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice, zip_longest
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from reprolm.core import paths
from reprolm.data.filter.rules import masked
from reprolm.data.filter.settings import FilterSettings

SHOWN = {"near_duplicate": 3, "exact_duplicate": 2, "protected": 3}
# How far the search goes, whatever the size of the corpus.
_DROPPED_PARTS, _RAW_PARTS, _CHARACTERS = 200, 4, 300_000
_BEFORE, _WINDOW, _RUN = 70, 300, 8
# Words, and single characters of the scripts that have no spaces.
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")

Excerpt = list[tuple[str, bool]]
"""Pieces of text, and whether each is to stand out."""


@dataclass(frozen=True)
class Match:
    reason: str
    score: float | None
    ids: tuple[str, str]
    texts: tuple[Excerpt, Excerpt]
    """Empty for a document that lies beyond the search."""


def matches(counts: dict[str, dict[str, int]]) -> list[Match]:
    """Pick a few drops of each reason, from each source in turn. `counts` has their numbers."""
    found = []
    for reason, wanted in SHOWN.items():
        streams = [_dropped(source, reason) for source in counts if counts[source].get(reason)]
        turns = filter(None, (row for rows in zip_longest(*streams[:wanted]) for row in rows))
        for part, row in islice(turns, wanted):
            role = "protected" if reason == "protected" else "corpus"
            ours, theirs = _text("corpus", row["id"], part), _text(role, row["match"], part)
            texts = (_shared if reason == "protected" else _different)(ours, theirs)
            found.append(Match(reason, row["score"], (row["id"], row["match"]), texts))
    return found


def without_secrets(text: str) -> str:
    """Remove the login and query from every URL in the text."""
    return re.sub(r"(://[^\s?#]*)[?#]\S+", r"\1?***", re.sub(r"://[^/\s]*@", "://", text))


def _dropped(source: str, reason: str) -> Iterator[tuple[str, dict]]:
    for path in sorted((paths.DROPPED / source).glob("*.parquet"))[:_DROPPED_PARTS]:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(use_threads=False):
                reasons = batch["reason"].to_pylist()
                for row in (row for row, own in enumerate(reasons) if own == reason):
                    yield path.name, batch.slice(row, 1).to_pylist()[0]


def _text(role: str, id: str, likely: str) -> str:
    """Look for a document's text in a few raw parts, `likely` first. Returns "" if not found."""
    folder = paths.RAW / role / id.partition("/")[0]
    parts = sorted(folder.glob("*.parquet"), key=lambda path: (path.name != likely, path.name))
    return next(filter(None, (_text_in(path, id) for path in parts[:_RAW_PARTS])), "")


def _text_in(path: Path, id: str) -> str | None:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            ids = file.read_row_group(group, ["id"], use_threads=False)["id"].to_pylist()
            if id in ids:
                column = file.read_row_group(group, ["text"], use_threads=False)["text"]
                text = pc.utf8_slice_codeunits(column.slice(ids.index(id), 1), 0, _CHARACTERS)
                # data/raw is never masked, and a report is passed around.
                text = masked(text, FilterSettings(mask=["emails", "keys"])).to_pylist()[0]
                return without_secrets(" ".join(text.split()))
    return None


def _different(ours: str, theirs: str) -> tuple[Excerpt, Excerpt]:
    """Both texts around their first difference, with the words that differ marked."""
    pairs = enumerate(zip_longest(ours, theirs))
    at = next((at for at, (a, b) in pairs if a != b), 0) if ours and theirs else 0
    # Further than is shown, or a word would differ merely because the other window has ended.
    spans = [list(_WORD.finditer(t, _start(t, at), at + 3 * _WINDOW)) for t in (ours, theirs)]
    first, second = ([word[0] for word in words] for words in spans)
    matcher = difflib.SequenceMatcher(None, first, second, autojunk=False)
    marks: tuple[set[int], set[int]] = (set(), set())
    for verdict, a, a_end, b, b_end in matcher.get_opcodes() if ours and theirs else []:
        for own, words in zip(marks, (spans[0][a:a_end], spans[1][b:b_end]), strict=True):
            if verdict != "equal" and words:
                own.update(range(words[0].start(), words[-1].end()))
    return _window(ours, at, marks[0]), _window(theirs, at, marks[1])


def _shared(ours: str, theirs: str) -> tuple[Excerpt, Excerpt]:
    """Both texts around the longest passage that they share, which is marked."""
    a, b = (list(_WORD.finditer(text)) for text in (ours, theirs))
    left, right = ([word[0].casefold() for word in words] for words in (a, b))
    run = min(_RUN, len(left), len(right))
    places = {tuple(right[j : j + run]): j for j in reversed(range(len(right) - run + 1))}
    best, i = (0, 0, 0), 0
    while run and i < len(left):
        length = 0
        if (j := places.get(tuple(left[i : i + run]))) is not None:
            while (
                i + length < len(left) and [left[i + length]] == right[j + length : j + length + 1]
            ):
                length += 1
            best = max(best, (length, i, j))
        i += max(length, 1)

    def around(text: str, words: list[re.Match[str]]) -> Excerpt:
        start, end = (words[0].start(), words[-1].end()) if words else (0, 0)
        return _window(text, start, set(range(start, min(end, start + _WINDOW))))

    length, i, j = best
    return around(ours, a[i : i + length]), around(theirs, b[j : j + length])


def _start(text: str, at: int) -> int:
    """A little before `at`, and between two words where the script has spaces."""
    return 0 if at <= _BEFORE else max(text.find(" ", at - _BEFORE, at) + 1, at - _BEFORE)


def _window(text: str, at: int, marks: set[int]) -> Excerpt:
    start = _start(text, at)
    shown = groupby(enumerate(text[start : start + _WINDOW], start), lambda pair: pair[0] in marks)
    pieces = [("".join(letter for _, letter in group), marked) for marked, group in shown]
    gap = [("…", False)]
    return gap * (start > 0) + pieces + gap * (start + _WINDOW < len(text))
