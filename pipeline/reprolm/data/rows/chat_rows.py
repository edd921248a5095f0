"""The packed conversations and pairs of `data/chat`, as rows for training."""

from pathlib import Path

import numpy as np

from reprolm.core import files, paths
from reprolm.data.rows.layout import Dataset, check_tokenizer


class ChatRows:
    """A `Dataset` over .npy files of packed rows. `shards` has the number of rows in each."""

    def __init__(self, shards: dict[Path, int], length: int) -> None:
        self.length, self._paths = length, [path.absolute() for path in shards]
        self._starts = np.cumsum([0, *shards.values()])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def row(self, index: int) -> np.ndarray:
        shard = int(np.searchsorted(self._starts, index, side="right")) - 1
        return np.array(np.load(self._paths[shard], "r")[index - self._starts[shard]], np.int64)


def open_chats(role: str, split: str) -> dict[str, Dataset]:
    """Each source that has rows in `split`. Rows of pairs are twice `model.length` long."""
    folder = paths.CHAT / role
    manifest = files.read_manifest(folder)
    check_tokenizer(folder, manifest)
    return {
        source: ChatRows({folder / path: n for path, n in shards.items()}, manifest["length"])
        for source, shards in sorted(manifest["splits"][split].items())
    }


def checksum(role: str) -> str:
    """Return a checksum of the rows alone, so that a newly dropped record restarts no training."""
    listed = files.read_manifest(paths.CHAT / role)["files"]
    return files.digest({name: value for name, value in listed.items() if name.endswith(".npy")})
