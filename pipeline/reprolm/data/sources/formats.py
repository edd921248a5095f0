"""Reading a file of any supported format as a stream of (place, record)."""

import io
from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from reprolm.core.errors import UserError
from reprolm.data.sources import csv_files, json_files, records
from reprolm.data.sources.listing import format_of
from reprolm.data.sources.records import UNDECODABLE, Bad, Record, Records
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.unpack import Unpacker

_BATCH_BYTES = 4 << 20
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def read(
    name: str,
    file: io.BufferedReader,
    unpacker: Unpacker,
    source: SourceSettings,
    wanted: set[str],
    framing: bool = False,
) -> Iterator[tuple[str, Record | Bad]]:
    """A place is FILE:LINE, or FILE:LINE.N for the Nth record that starts on that line.

    `wanted` names in lower case the columns that will be used; empty means all. With `framing`,
    prose in a table's header or in a JSON wrapper is a record too: it may be data, misjudged.
    """
    seen: dict[str, int] = {}
    for member, stream in unpacker.members(name, file):
        label = member
        if member != name:  # An archive may hold a name twice.
            seen[member] = seen.get(member, 0) + 1
            label = member if seen[member] == 1 else f"{member}#{seen[member]}"
        last, repeats = 0, 1
        for line, record in _read_plain(member, stream, unpacker, source, wanted, framing):
            last, repeats = line, repeats + 1 if line == last else 1
            yield f"{label}:{line}" if repeats == 1 else f"{label}:{line}.{repeats}", record


def _read_plain(
    name: str,
    file: io.BufferedReader,
    unpacker: Unpacker,
    source: SourceSettings,
    wanted: set[str],
    framing: bool,
) -> Records:
    start = file.peek(1)
    if start.startswith(_LFS_POINTER):
        raise UserError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull` there.")
    kind = source.format or format_of(name)
    if kind == "parquet" or start.startswith(b"PAR1\x15"):
        with unpacker.seekable(file) as whole:
            yield from _parquet(name, whole, wanted)
        return
    head, text = records.decoded(file, source.encoding)
    if kind is None and _looks_like_json_lines(head):
        kind = "json"
    if kind == "json":
        yield from json_files.read(name, head, text, wanted, framing)
    elif _is_binary(head):
        yield 1, Bad("not_text", "a binary file, of no format that can be read")
    elif kind == "csv":
        yield from csv_files.read(name, head, text, wanted, framing)
    elif kind in ("lines", "paragraphs"):
        yield from _pieces(text, by_line=kind == "lines")
    else:
        yield 1, _whole(name, text)
    text.detach()  # The file is the caller's to close.


def _is_binary(head: str) -> bool:
    """Return whether a file starts as a PDF or with many NULs. A stray NUL is allowed."""
    nuls = head.count("\0")
    return head.startswith("%PDF-") or nuls > (0 if UNDECODABLE in head else len(head) / 20)


def _looks_like_json_lines(head: str) -> bool:
    """Detect JSON Lines by content, as shards named part-00000 would be read as one document."""
    whole = [line.strip() for line in head.lstrip().split("\n", 3)[:3]]
    if not whole[0].startswith('{"'):
        return False
    return len(whole) == 1 or (whole[0].endswith("}") and whole[1][:2] in ('{"', ""))


def _document(text: str) -> Record | Bad:
    return records.WRONG_ENCODING if UNDECODABLE in text else {"text": text}


def _whole(name: str, text: io.TextIOWrapper) -> Record | Bad:
    pieces: list[str] = []
    while piece := text.read(1 << 20):
        pieces.append(piece)
        if len(pieces) > records.MAX_RECORD >> 20:
            raise UserError(
                f"{name} is over {records.LIMIT}, too long for one document. "
                "Set the source's format to paragraphs or lines."
            )
    return _document("".join(pieces))


def _pieces(text: io.TextIOWrapper, by_line: bool) -> Records:
    """Lines, or runs of lines between blank ones."""
    first, held, size = 0, [], 0
    for number, line in enumerate(records.lines(text), 1):
        blank = isinstance(line, str) and line.isspace()
        if not blank:
            first = first or number
            size += records.MAX_RECORD + 1 if isinstance(line, Bad) else len(line)
            if isinstance(line, str) and size <= records.MAX_RECORD:
                held.append(line)
        if first and (blank or by_line):
            yield first, _piece(held, size)
            first, held, size = 0, [], 0
    if first:
        yield first, _piece(held, size)


def _piece(lines: list[str], size: int) -> Record | Bad:
    if size > records.MAX_RECORD:
        return records.TOO_LONG
    return _document("".join(lines).removesuffix("\n"))


def _parquet(name: str, file: IO[bytes], wanted: set[str]) -> Records:
    try:
        # Without these two, Arrow reads a whole row group ahead, which may be gigabytes.
        table = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        names = table.schema_arrow.names
        columns = [name for name in names if name.strip().lower() in wanted] if wanted else names
        # The rest are not read, and are there only for the message that lists the columns.
        unread = dict.fromkeys(names)
        number = 0
        for index in range(table.num_row_groups):
            group = table.metadata.row_group(index)
            rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            for batch in table.iter_batches(min(max(rows, 1), 256), [index], columns, False):
                for record in _rows(batch):
                    number += 1
                    yield number, unread | record if isinstance(record, dict) else record
    except (pa.ArrowException, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} is cut short or is not Parquet ({cause}). Fetch or save it again."
        ) from None


def _rows(batch: pa.RecordBatch) -> list[Record | Bad]:
    try:
        return batch.to_pylist()
    except (ValueError, OverflowError) as error:
        if len(batch) > 1:
            return [row for index in range(len(batch)) for row in _rows(batch.slice(index, 1))]
        undecodable = isinstance(error, UnicodeError)
        return [records.WRONG_ENCODING if undecodable else Bad("invalid_value", str(error))]
