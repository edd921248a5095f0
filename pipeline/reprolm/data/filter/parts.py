"""The raw Parquet parts, with their documents numbered through all sources in the user's order."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from reprolm.core import files
from reprolm.core.errors import UserError

# Work arrays take a kilobyte a document, however short it is.
_BATCH_ROWS = 16384


@dataclass(frozen=True)
class Part:
    """One Parquet file of a raw source. It holds the documents numbered `first` up to `end`."""

    name: str
    source: str
    path: Path
    first: int
    end: int
    checksum: str = ""

    def batches(self, *columns: str) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield (first document's number, batch), reading one row group at a time."""
        first = self.first
        try:
            with pq.ParquetFile(self.path) as file:
                for group in range(file.num_row_groups):
                    table = file.read_row_group(group, list(columns), use_threads=False)
                    for batch in table.to_batches(_BATCH_ROWS):
                        if batch.num_rows:
                            yield first, batch
                        first += batch.num_rows
                    # Or Arrow would keep the room that the largest document took.
                    pa.default_memory_pool().release_unused()
        except (OSError, pa.ArrowInvalid) as error:
            raise _damaged(self.path, error) from None


def list_parts(sources: list[Path]) -> list[Part]:
    parts: list[Part] = []
    for folder in sources:
        for name, checksum in files.read_manifest(folder)["files"].items():
            if name.endswith(".parquet"):
                path, first = (folder / name).absolute(), parts[-1].end if parts else 0
                try:
                    rows = pq.read_metadata(path).num_rows
                except (OSError, pa.ArrowInvalid) as error:
                    raise _damaged(path, error) from None
                parts.append(
                    Part(str(len(parts)), folder.name, path, first, first + rows, checksum)
                )
    return parts


def source_checksums(sources: list[Path]) -> dict[str, str]:
    """Return a checksum of each raw source, which ties recorded ids to the data that they name."""
    return {folder.name: files.digest(files.read_manifest(folder)["files"]) for folder in sources}


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(
        f"{path} cannot be read: {error}. Delete its folder, then run `dvc pull` or `dvc repro`."
    )


@dataclass(frozen=True)
class PartOutputs:
    """A folder with a subfolder of outputs for each part, searchable by document number.

    It holds only a path, so that it is cheap to send with every task.
    """

    folder: Path

    def index(self, parts: list[Part]) -> None:
        """Record the number of each part's first document. Call this before any lookup."""
        with files.atomic(self.folder / "firsts") as partial:
            np.array([part.first for part in parts], np.int64).tofile(partial)

    def firsts(self) -> NDArray[np.int64]:
        return np.fromfile(self.folder / "firsts", np.int64)

    def ids(self, documents: NDArray[np.int64]) -> list[str]:
        """Return the ids of the documents with these numbers."""
        firsts, found = self.firsts(), np.empty(len(documents), object)
        parts = np.searchsorted(firsts, documents, "right") - 1
        order = np.argsort(parts)
        for chosen in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            if len(chosen):
                part = parts[chosen[0]]
                with pa.memory_map(str(self.folder / str(part) / "ids")) as file:
                    ids = pa.ipc.open_file(file).read_all()["id"]
                    found[chosen] = [ids[row].as_py() for row in documents[chosen] - firsts[part]]
        return found.tolist()


def write_ids(out: Path, ids: list[pa.Array]) -> None:
    """Write a part's ids for `PartOutputs.ids`, as Arrow, which can be read a row at a time."""
    table = pa.table({"id": pa.chunked_array(ids, ids[0].type if ids else pa.string())})
    with pa.ipc.new_file(str(out / "ids"), table.schema) as writer:
        writer.write_table(table)
