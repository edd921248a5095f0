"""Counting a download's records, and failing it when too many are bad."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from reprolm.core.errors import UserError, warn
from reprolm.data.sources.records import Bad

PLACES_KEPT = 20
_REMEDIES = {
    "wrong_encoding": "It is not UTF-8, or not the encoding that is set. "
    "Set sources.{name}.encoding, such as gb18030 for GBK, cp1252 for Latin-1 or utf-16-le.",
    "no_text": "Set sources.{name}.text to the column that holds the text, or .format to text.",
    "not_a_string": "Set sources.{name}.text to a column of text.",
    "no_column": "Check the columns in sources.{name}, such as those of where and at_least.",
    "not_a_number": "Name a column of numbers in sources.{name}.at_least and .at_most.",
    "not_text": "If it is UTF-16 with no byte order mark, set sources.{name}.encoding to utf-16-le "
    "or utf-16-be. If it is binary, convert it, or leave it out with a glob such as *.txt.",
    "missing_fields": "Put double quotes around a field that holds a line break.",
    "extra_fields": "Put double quotes around a field that holds the delimiter.",
}


@dataclass
class Tally:
    """Counts by reason, with the first places of bad records. read = kept + skipped + bad."""

    kept: int = 0
    bytes: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    bad: Counter[str] = field(default_factory=Counter)
    places: dict[str, list[str]] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    """Of the first record, for the message when nothing is kept."""

    @property
    def read(self) -> int:
        return self.kept + self.skipped.total() + self.bad.total()

    def note(self, place: str, bad: Bad) -> None:
        self.bad[bad.reason] += 1
        self.details.setdefault(bad.reason, bad.detail)
        if self.bad[bad.reason] <= PLACES_KEPT:
            self.places.setdefault(bad.reason, []).append(place)

    def add(self, other: dict[str, Any]) -> Self:
        """`other` is the `vars` of a tally that came back from a worker."""
        self.kept += other["kept"]
        self.bytes += other["bytes"]
        self.skipped.update(other["skipped"])
        self.bad.update(other["bad"])
        self.details = other["details"] | self.details
        self.columns = self.columns or other["columns"]
        for reason, places in other["places"].items():
            self.places[reason] = (self.places.get(reason, []) + places)[:PLACES_KEPT]
        return self

    def figures(self) -> dict[str, Any]:
        return {
            "read": self.read,
            "kept": self.kept,
            "skipped": self.skipped.total(),
            "bad": self.bad.total(),
            "bytes": self.bytes,
            "skipped_by_reason": dict(sorted(self.skipped.items())),
            "bad_by_reason": dict(sorted(self.bad.items())),
            "bad_places": dict(sorted(self.places.items())),
        }

    def refusal(self, name: str) -> UserError:
        remedy = f"\nTo go on without such rows, raise sources.{name}.max_bad_share."
        return UserError(self._faults(name) + remedy * bool(self.kept))

    def judge(self, name: str, max_bad_share: float) -> None:
        """Raise if too many records were bad or none was kept. Warn if only some were bad."""
        if self.bad.total() > max_bad_share * self.read or (self.bad and not self.kept):
            raise self.refusal(name)
        skipped = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
        if not self.read:
            raise UserError(f"{name} yields no text: its files hold no records. Check them.")
        if not self.kept:
            raise UserError(
                f"{name} yields no text: every row was skipped ({skipped}). Its columns are "
                f"{', '.join(self.columns)}. Check sources.{name}.text, .where and .exclude."
            )
        if self.bad:
            warn(self._faults(name))
        if self.skipped["empty"] + self.skipped["no_article"] > self.kept:
            warn(f"{name}: most rows have no text ({skipped}). Check sources.{name}.text.")

    def _faults(self, name: str) -> str:
        lines = [f"{name}: {self.bad.total():,} of {self.read:,} rows could not be read."]
        for reason, count in self.bad.most_common():
            file, _, line = self.places[reason][0].rpartition(":")
            line, _, nth = line.partition(".")
            place = f"{file}, line {line}" + (f", record {nth}" if nth else "")
            place += f" and {count - 1:,} more" if count > 1 else ""
            cause = ": ".join(filter(None, [reason.replace("_", " "), self.details[reason]]))
            remedy = _REMEDIES.get(reason, "Mend or remove it.").format(name=name)
            lines.append(f"{place}: {cause}. {remedy}")
        return "\n  ".join(lines)
