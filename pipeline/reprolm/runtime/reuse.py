"""Finished shards that outlive their stage, so that its next run does only what is new.

    .reprolm/reuse/STAGE/KEY/

The files are links, so one that is also an output takes no more room. A stage keeps the shards of
its last run only.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reprolm.core import files, paths, stage_record
from reprolm.core.stage import Stage

_STAMPS = ".stamps.json"


class Reuse:
    def __init__(self, folder: Path, version: Any) -> None:
        """`version` stands for the code and libraries, whose every change makes new shards."""
        self._folder, self._version = folder.absolute(), version
        self._used: set[str] = set()

    @contextmanager
    def around(self, contents: Mapping[str, Any], folder: Path) -> Iterator[None]:
        """Fill `folder` with the shards of these contents that are kept, and then keep the rest."""
        names = {
            shard: files.digest([self._version, content])[:32]
            for shard, content in contents.items()
            if content is not None
        }
        self._used.update(names.values())
        for shard, name in names.items():
            if not (folder / shard).exists():
                self._take(name, folder / shard)
        yield
        for shard, name in names.items():
            self._keep(name, folder / shard)

    def _take(self, name: str, target: Path) -> None:
        """Put a kept shard at `target`, if there is one and none of its files has changed."""
        # Another experiment may be dropping it.
        with suppress(OSError, ValueError), files.atomic(target) as partial:
            expected = json.loads((self._folder / name / _STAMPS).read_bytes())
            _link_tree(self._folder / name, partial)
            if _stamps(partial) != expected:
                files.remove(self._folder / name)
                raise ValueError(name)

    def _keep(self, name: str, shard: Path) -> None:
        if not (self._folder / name).exists():
            with suppress(OSError), files.atomic(self._folder / name) as partial:
                _link_tree(shard, partial)
                files.write_json(partial / _STAMPS, _stamps(partial))

    def drop_unused(self) -> None:
        for path in self._folder.glob("[!.]*"):
            if path.name not in self._used:
                shutil.rmtree(path, ignore_errors=True)


def _link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=os.link, ignore=lambda *_: [_STAMPS])


def _stamps(folder: Path) -> dict[str, list[int]]:
    found = {path.name: path.stat() for path in folder.iterdir()}
    return {name: [status.st_size, status.st_mtime_ns] for name, status in found.items()}


@contextmanager
def reusing(stage: Stage) -> Iterator[Reuse]:
    """A stage's kept shards. When it succeeds, those that it did not use are dropped."""
    version = [stage.code.digest, stage_record.machine()["versions"]]
    yield (reuse := Reuse(paths.reuse() / stage.name, version))
    reuse.drop_unused()
