"""The rules that a source has asked for: `web`, `code`, the user's own; and `filter.languages`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reprolm.core.errors import UserError
from reprolm.core.own_functions import load
from reprolm.data.filter import languages, limits, measures
from reprolm.data.filter.rules import Reason
from reprolm.data.filter.settings import FilterSettings

WEB, CODE = "web", "code"
Rows = NDArray[np.bool_]
Broken = dict[int, tuple[str, float]]
"""By row, the rule that a document breaks and its value."""
Drop = tuple[Reason, int, float]
"""A reason, the place of its rule or language in `SourceRules.labels`, and the measured value."""


@dataclass(frozen=True)
class SourceRules:
    names: list[str] | None = None
    """None gives pages `web`, and other documents no rule."""
    files: dict[str, str] = field(default_factory=dict)
    """The Python text of each rule of the user's, by its name."""

    def sets(self, columns: list[str]) -> list[str]:
        """The rules for a part with these columns. Only pages have a URL."""
        return [WEB] * ("url" in columns) if self.names is None else self.names

    def labels(self) -> list[str]:
        """What `data/dropped` says that a document broke, or the language that it is in."""
        own = (name.rpartition(":")[2] for name in self.files)
        return [*limits.LIMITS, *sorted(languages.known()), *own]

    def judge(
        self, batch: pa.RecordBatch, texts: pa.Array, undecided: Rows, settings: FilterSettings
    ) -> dict[int, Drop]:
        """Return the drops among the undecided rows, by row. `texts` are the batch's, masked."""
        drops: dict[int, Drop] = {}
        labels, left = self.labels(), undecided.copy()
        for reason, rule, among in self._rules(batch, settings):
            rows = np.flatnonzero(left & among)
            for place, (label, value) in (rule(texts.take(rows)) if len(rows) else {}).items():
                drops[int(rows[place])] = reason, labels.index(label), value
                left[rows[place]] = False
        return drops

    def _rules(
        self, batch: pa.RecordBatch, settings: FilterSettings
    ) -> Iterator[tuple[Reason, Callable[[pa.Array], Broken], Rows | bool]]:
        """In order, each with the rows that it judges."""
        names, bounds = self.sets(batch.schema.names), limits.LIMITS | (settings.limits or {})
        if settings.languages and CODE not in names:
            yield Reason.language, partial(foreign, wanted=settings.languages), True
        if WEB in names:
            pages = bool(self.names) or batch["url"].is_valid().to_numpy(zero_copy_only=False)
            yield Reason.web, partial(by_web, bounds=bounds), pages
        if CODE in names:
            yield Reason.code, partial(by_code, bounds=bounds), True
        for name, source in self.files.items():
            yield Reason.own_rule, partial(_by_own, name=name, source=source), True


def broken(
    found: Mapping[str, NDArray[np.float64]], rules: Iterable[str], bounds: Mapping[str, Any]
) -> Broken:
    """The first of these rules that each document breaks."""
    first: Broken = {}
    for rule in (rule for rule in rules if bounds[rule] is not None):
        side, _, name = rule.partition("_")
        past = found[name] > bounds[rule] if side == "max" else found[name] < bounds[rule]
        for row in np.flatnonzero(past).tolist():
            first.setdefault(row, (rule, float(found[name][row])))
    return first


def by_web(texts: pa.Array, bounds: Mapping[str, Any]) -> Broken:
    """The rules are for English prose. Code is not judged, and other languages by a few only."""
    found = measures.measured(texts)
    drops = broken(found, limits.WEB, bounds)
    anywhere, rows = broken(found, limits.IN_ANY_LANGUAGE, bounds), list(drops)
    code = measures.is_code(texts.take(pa.array(rows, pa.int64())), surely=True)
    for row, is_code in zip(rows, code, strict=True):
        if is_code:
            del drops[row]
        elif _is_not_english(texts[row].as_py()):
            del drops[row]
            drops |= {row: anywhere[row]} if row in anywhere else {}
    return drops


def by_code(texts: pa.Array, bounds: Mapping[str, Any]) -> Broken:
    return broken(measures.measured(texts), limits.CODE, bounds)


def _is_not_english(text: str) -> bool:
    if found := languages.of(text):
        return found != ["en"]
    letters = [letter for letter in text[:1000] if letter.isalpha()]  # Too short to tell.
    return 5 * sum(letter >= "\u0370" for letter in letters) > len(letters)


def foreign(texts: pa.Array, wanted: list[str]) -> Broken:
    """By row, the language of each document that is surely in none of those wanted."""
    found = enumerate(languages.of(text.as_py()) for text in texts)
    others = {row: own[0] for row, own in found if own and set(own).isdisjoint(wanted)}
    code = measures.is_code(texts.take(pa.array(others, pa.int64())))
    return {row: (others[row], np.nan) for row, skip in zip(others, code, strict=True) if not skip}


def _by_own(texts: pa.Array, name: str, source: str) -> Broken:
    keeps, drops = load(name, source), {}
    for row, text in enumerate(texts):
        try:
            verdict = keeps(text.as_py())
        except Exception as error:
            raise UserError(f"the rule {name} raised {type(error).__name__}: {error}") from None
        if not isinstance(verdict, bool | np.bool_):
            raise UserError(
                f"the rule {name} returned a {type(verdict).__name__}. Return True to keep a "
                "document, and False to drop it."
            )
        if not verdict:
            drops[row] = name.rpartition(":")[2], np.nan
    return drops
