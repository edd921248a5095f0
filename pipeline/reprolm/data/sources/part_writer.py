"""Writing rows as Parquet parts of a size that later stages take as one unit of work."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reprolm.core import files

PART_BYTES = 64 << 20
GROUP_BYTES = 4 << 20
# What a row costs beyond its text, so that a flood of tiny ones does not fill the memory.
_ROW_BYTES = 64


class PartWriter:
    """Writes rows of strings to numbered Parquet parts. The second column's size sets the cuts."""

    def __init__(self, folder: Path, columns: list[str]) -> None:
        self._folder, self._schema = folder, pa.schema([(name, pa.string()) for name in columns])
        self._rows: list[tuple[Any, ...]] = []
        self._paths: list[Path] = []
        self._writer: pq.ParquetWriter | None = None
        self._in_group = self._in_part = 0

    def add(self, row: tuple[Any, ...]) -> None:
        size = len(row[1]) + _ROW_BYTES
        if self._in_part + size > PART_BYTES:
            self._end_part()
        # A long record gets a group to itself, which needs no joining. It is written when the next
        # row comes, by which time the readers have let go of their copies.
        if max(self._in_group, size) >= GROUP_BYTES:
            self._end_group()
        self._rows.append(row)
        self._in_group += size
        self._in_part += size

    def widen(self, column: str) -> None:
        """Give the rows from now on one more column. They start a new part."""
        self._end_part()
        self._schema = self._schema.append(pa.field(column, pa.string()))

    def close(self) -> dict[str, str]:
        """Finish the last part, and return each part's checksum by file name."""
        self._end_part()
        return {path.name: files.sha256(path) for path in self._paths}

    def _end_group(self) -> None:
        if not self._rows:
            return
        if self._writer is None:
            self._paths.append(self._folder / f"{len(self._paths)}.parquet")
            self._writer = pq.ParquetWriter(
                self._paths[-1],
                self._schema,
                compression="zstd",
                use_dictionary=self._schema.names[2:4],
                write_statistics=False,
                data_page_version="2.0",  # Version 1 copies a page before it compresses it.
            )
        columns = [_strings(column) for column in zip(*self._rows, strict=True)]
        self._writer.write_table(pa.Table.from_arrays(columns, schema=self._schema))
        if len(self._rows) == 1:  # Or Arrow would keep the room that a long record took.
            pa.default_memory_pool().release_unused()
        self._rows, self._in_group = [], 0

    def _end_part(self) -> None:
        self._end_group()
        if self._writer is not None:
            self._writer.close()
        self._writer, self._in_part = None, 0


def _strings(values: tuple[Any, ...]) -> pa.Array:
    """Build a string array by hand. pa.array imports pandas, which slows a small download."""
    data = [value.encode() if type(value) is str else value or b"" for value in values]
    offsets = np.cumsum([0, *map(len, data)], dtype=np.int32)
    present = np.packbits([value is not None for value in values], bitorder="little")
    buffers = [pa.py_buffer(buffer) for buffer in (present, offsets, b"".join(data))]
    return pa.Array.from_buffers(pa.string(), len(data), buffers)
