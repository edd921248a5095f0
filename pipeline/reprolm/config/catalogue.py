"""The datasets that can be listed by name alone."""

from functools import cache
from pathlib import Path
from typing import Any

from reprolm.core import params, paths
from reprolm.core.params import Positive, Settings
from reprolm.data.sources.settings import SourceSettings

FILE = paths.CONF / "catalogue.yaml"


class Entry(Settings):
    source: SourceSettings
    note: str = ""
    priority: Positive | None = None
    """ReasonBorn's ranking, 1 first; null for a dataset that is not in its list."""
    confirmed: bool = False
    """Whether the file names and columns come from a source that states them."""
    protected: bool = False
    """A benchmark: it may be protected, and never trained on."""


def entries() -> dict[str, Entry]:
    # The copy beside this code is the workspace's own, or a queued experiment's snapshot.
    library = Path(__file__).parents[1]
    beside = library.parents[1] / FILE
    return _read(beside if beside.exists() else library / "_workspace" / FILE)


def by_priority(limit: int) -> list[str]:
    """The training sources with a priority of at most `limit`, the most wanted first."""
    ranks = {
        name: entry.priority
        for name, entry in entries().items()
        if entry.priority and entry.priority <= limit and not entry.protected
    }
    return sorted(ranks, key=ranks.__getitem__)


@cache
def _read(path: Path) -> dict[str, Entry]:
    values: dict[str, Any] = params.read_yaml(path)
    return {
        name: params.validate(Entry, entry, f"{FILE}, {name}") for name, entry in values.items()
    }
