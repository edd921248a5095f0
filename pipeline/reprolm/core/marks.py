"""Marks that say how a setting counts in a training run's identity, and so in its fingerprint.

A setting with no mark counts under its own name. So a forgotten mark costs a training, and can
never pass old weights off as new. A mark goes into the field's annotation:

    log_every: Annotated[Positive, HARMLESS] = 10
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from reprolm.core import params


class Mark:
    def counts(self, value: Any, entries: Container[str]) -> bool:
        """Whether a setting of this value joins an identity that has these derived entries."""
        return False


HARMLESS = Mark()
"""The setting changes at most the last bits of the weights, so a run goes on under a new value."""


@dataclass(frozen=True)
class Through(Mark):
    """The setting counts through an entry that is derived from it, as epochs do through steps."""

    entry: str


@dataclass(frozen=True)
class ReplacedBy(Mark):
    """The setting counts, except in a run whose identity has this entry in its place."""

    entry: str

    def counts(self, value: Any, entries: Container[str]) -> bool:
        return self.entry not in entries


@dataclass(frozen=True)
class Added(Mark):
    """A key from a later release. It counts only when it differs from what older runs did."""

    before: Any

    def counts(self, value: Any, entries: Container[str]) -> bool:
        return bool(value != self.before)


def marks_of(kind: type[params.Settings], name: str) -> list[Mark]:
    return [each for each in kind.model_fields[name].metadata if isinstance(each, Mark)]


def counted(settings: params.Settings, entries: Container[str]) -> Iterator[tuple[str, Any]]:
    """Each dotted key that counts under its own name, with its value."""
    kind = type(settings)
    for name, value in settings.model_dump().items():
        if not all(mark.counts(value, entries) for mark in marks_of(kind, name)):
            continue
        if params.section(kind, name):
            inner = counted(getattr(settings, name), entries)
            yield from ((f"{name}.{key}", each) for key, each in inner)
        else:
            yield name, value


def values_before(kind: type[params.Settings]) -> dict[str, Any]:
    """The value of each `Added` key in a run whose identity lacks it."""
    marked = ((name, mark) for name in kind.model_fields for mark in marks_of(kind, name))
    return {name: mark.before for name, mark in marked if isinstance(mark, Added)}
