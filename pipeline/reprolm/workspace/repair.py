"""Deleting damaged outputs, so that DVC fetches them or makes them again."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reprolm.core import files, paths
from reprolm.core.progress import Progress
from reprolm.workspace import dvc_lock


def delete_damaged() -> list[Path]:
    """Delete each output, and each copy in DVC's cache, whose bytes are not the locked ones.

    An output is a link to its copy, so `dvc checkout` alone would bring the same damage back.
    """
    with dvc_lock.repository() as repo:
        outs = [out for stage in repo.index.stages for out in stage.outs if out.use_cache]
        expected = [file for out in outs if out.hash_info for file in _files_of(out)]
    damaged, read = [], dict[tuple[int, int], str]()
    with Progress("checksums", len(expected), "file") as progress:
        for path, cached, md5 in expected:
            for copy in filter(Path.is_file, (path, cached)):
                status = copy.stat()
                if (inode := (status.st_dev, status.st_ino)) not in read:
                    read[inode] = _md5(copy)
                if read[inode] != md5.removesuffix(".dir"):
                    copy.unlink()
                    damaged.append(path)
            progress.advance()
    if damaged:
        files.remove(paths.reuse())  # It has links to the same bytes.
    return list(dict.fromkeys(damaged))


def _files_of(out: Any) -> Iterator[tuple[Path, Path, str]]:
    """Each file's place, its copy's place and its MD5. A folder's copy is a list of its files."""
    path, md5, cached = Path(out.def_path), out.hash_info.value, Path(out.cache_path)
    yield path, cached, md5
    if out.hash_info.isdir and cached.exists() and f"{_md5(cached)}.dir" == md5:
        for file in json.loads(cached.read_bytes()):
            yield path / file["relpath"], Path(out.cache.oid_to_path(file["md5"])), file["md5"]


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
