"""Checksums of the user's files, remembered by size and time so that resolve stays quick."""

import json
import time
from collections.abc import Iterable
from pathlib import Path

from reprolm.core import files, paths
from reprolm.core.progress import Progress

# A file written again within the clock's resolution keeps its time, so a fresh one is not cached.
_SETTLED_NS = 2_000_000_000


def checksums(wanted: Iterable[Path]) -> dict[Path, str]:
    store = paths.state() / "checksums.json"
    try:
        known = json.loads(store.read_bytes())
    except (OSError, ValueError):
        known = {}
    stamps = {path: _stamp(path) for path in wanted}
    stale = [path for path, stamp in stamps.items() if known.get(str(path), [None])[0] != stamp]
    fresh = {}
    with Progress("checksums", sum(stamps[path][0] for path in stale), "B") as progress:
        for path in stale:
            settled = time.time_ns() - stamps[path][2] > _SETTLED_NS
            fresh[path] = files.sha256(path)
            if settled:
                known[str(path)] = [stamps[path], fresh[path]]
            progress.advance(stamps[path][0])
    if stale:
        files.write_text(store, json.dumps(known))
    return {path: fresh.get(path) or known[str(path)][1] for path in stamps}


def _stamp(path: Path) -> list[int]:
    # The change time catches an edit that put the modification time back.
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
