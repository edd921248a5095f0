"""Why a document was dropped, found by its id."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from reprolm.core import paths, phases
from reprolm.core.errors import UserError
from reprolm.data.filter.removal import checksum
from reprolm.provenance.trace.findings import downloads
from reprolm.provenance.trace.passage import part_at


@dataclass(frozen=True)
class Verdict:
    id: str
    checksum: str
    text: str
    reason: str | None = None
    """None if the filter kept it."""
    score: float | None = None
    match: str | None = None
    match_text: str | None = None
    url: str | None = None


def explain(id: str) -> Verdict:
    """Return a corpus document with the filter's verdict, and the text that it matched."""
    source = id.partition("/")[0]
    if not (own := _row(paths.RAW / "corpus", id, "text", "url")):
        raise UserError(
            f"no document in {paths.RAW / 'corpus'} has the id {id}. "
            "`reprolm trace --text` finds one by its words, chats included."
        )
    if source not in downloads("corpus", paths.DROPPED).judged:
        raise UserError(f"{source} has not been filtered as it is now. Run `dvc repro`.")
    drop = _row(paths.DROPPED, id, "reason", "score", "match")
    if drop.get("match") not in (None, id) and "/" in drop["match"]:  # Else it names a rule.
        read_as = "protected" if drop["reason"] == "protected" else "corpus"
        roles = (name for name, role in phases.ROLES.items() if role.read_as == read_as)
        found = (_row(paths.RAW / role, drop["match"], "text") for role in roles)
        drop["match_text"] = next(filter(None, found), {}).get("text")
    return Verdict(id, checksum(own["text"]), own["text"], url=own.get("url") or None, **drop)


def url_of(id: str) -> str | None:
    """A page's address, which only its download holds."""
    return _row(paths.RAW / "corpus", id, "id", "url").get("url") or None


def _row(folder: Path, id: str, *columns: str) -> dict[str, Any]:
    """Return these columns of the row with this id, or {}. An id starts with its source."""
    for path in sorted((folder / id.partition("/")[0]).glob("*.parquet")):
        part = part_at(path)
        for first, ids in part.batches("id"):
            if (row := pc.index(ids["id"], id).as_py()) >= 0:
                batch = next(batch for at, batch in part.batches(*columns) if at == first)
                return batch.slice(row, 1).to_pylist()[0]
    return {}
