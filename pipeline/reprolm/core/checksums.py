"""Checksums of many large files: read in parallel, and remembered while a file is untouched."""

import json
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.core.progress import Progress

REPAIR = (
    "`reprolm verify --repair` deletes damaged outputs and their copies in DVC's cache. Then "
    "`dvc pull` fetches them, or `dvc repro` makes them again."
)
# A file written again within the clock's resolution keeps its time, so a fresh one is not cached.
_SETTLED_NS = 2_000_000_000


def checksums(wanted: Iterable[Path]) -> dict[Path, str]:
    """The SHA-256 of each file. Only those that changed since the last call are read."""
    store = paths.state() / "checksums.json"
    try:
        known = json.loads(store.read_bytes())
    except (OSError, ValueError):
        known = {}
    began, stamps = time.time_ns(), {path: _stamp(path) for path in wanted}
    fresh = read_all([p for p, stamp in stamps.items() if known.get(str(p), [None])[0] != stamp])
    result = {path: fresh.get(path) or known[str(path)][1] for path in stamps}
    if fresh:
        settled = (path for path in fresh if began - stamps[path][2] > _SETTLED_NS)
        known |= {str(path): [stamps[path], fresh[path]] for path in settled}
        # The folders of queued experiments come and go.
        files.write_text(store, json.dumps({k: v for k, v in known.items() if Path(k).exists()}))
    return result


def require_whole(folder: Path) -> None:
    """Check the files that the manifests in `folder` and its subfolders list.

    DVC trusts a file of its cache for as long as it is read-only, and outputs are links to those.
    """
    for manifest in (*folder.glob(files.MANIFEST), *folder.glob(f"*/{files.MANIFEST}")):
        listed = files.read_manifest(manifest.parent)["files"]
        expected = {manifest.parent / name: checksum for name, checksum in listed.items()}
        found = checksums(path.absolute() for path in expected if path.is_file())
        for path, checksum in expected.items():
            if found.get(path.absolute()) != checksum:
                raise UserError(f"{path} is missing, or damaged since it was written. {REPAIR}")


def _stamp(path: Path) -> list[int]:
    # The change time catches an edit that put the modification time back.
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def read_all(wanted: list[Path], unreadable: dict[Path, str] | None = None) -> dict[Path, str]:
    """Read every byte, of hard links once. An unreadable file raises, or goes in `unreadable`."""
    links: dict[tuple[int, int], list[Path]] = {}
    for path in wanted:
        status = path.stat()
        links.setdefault((status.st_dev, status.st_ino), []).append(path)
    total = sum(same[0].stat().st_size for same in links.values())
    found: dict[Path, str] = {}
    pool = ThreadPoolExecutor(8)
    try:
        jobs = [(same, pool.submit(files.sha256, same[0])) for same in links.values()]
        with Progress("checksums", total, "B") as progress:
            for same, job in jobs:
                try:
                    found |= dict.fromkeys(same, job.result())
                except OSError as error:
                    if unreadable is None:
                        raise
                    unreadable |= dict.fromkeys(same, error.strerror or str(error))
                progress.advance(same[0].stat().st_size)
    finally:
        pool.shutdown(cancel_futures=True)  # Or Ctrl-C would wait for terabytes.
    return found
