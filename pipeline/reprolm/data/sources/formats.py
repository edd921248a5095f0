"""Reading a file of any supported format as a stream of (place, record)."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from reprolm.core.errors import UserError
from reprolm.data.sources import arrow_files, csv_files, json_files, pages, records, warc_files
from reprolm.data.sources.listing import format_of
from reprolm.data.sources.records import TOO_LONG, UNDECODABLE, Bad, Record, Records, Skipped, Text
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.unpack import HEAD_BYTES, Unpacker

_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Control codes that a terminal does not use.
_CONTROLS = re.compile(r"[\x00-\x07\x0b\x0e-\x19\x1c-\x1f]")


def read(
    name: str,
    file: io.BufferedReader,
    unpacker: Unpacker,
    source: SourceSettings,
    wanted: set[str],
    framing: bool = False,
) -> Iterator[tuple[str, Record | Bad | Skipped]]:
    """A place is FILE:LINE, or FILE:LINE.N for the Nth record that starts on that line.

    `wanted` names in lower case the columns that will be used; empty means all. With `framing`,
    a table's title and header and a JSON wrapper are records too: they may be data, misjudged.
    """

    def read_plain(name: str, file: io.BufferedReader) -> Records:
        start, kind = file.peek(1), source.format or format_of(name)
        if kind == "html" and format_of(name) not in (None, "html"):
            kind = format_of(name)  # Its records hold the pages.
        if start.startswith(b"version https://git-lfs.github.com/spec/"):
            raise UserError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull` there.")
        if kind in ("parquet", "arrow") or start.startswith(arrow_files.MAGIC):
            return arrow_files.read(name, file, unpacker, wanted, bool(source.text or source.blobs))
        if kind == "warc" or (start.startswith(warc_files.MAGIC) and not source.format):
            return warc_files.read(name, file, source.encoding)
        head = start[:4096].decode("utf-16" if start[:2] in _UTF_16 else "utf-8-sig", "ignore")
        if kind == "html" or (kind is None and pages.is_html(head)):
            return iter([(1, pages.page(file.read(records.MAX_RECORD + 1), source.encoding))])
        return _text(name, records.decoded(file, source.encoding), kind, wanted, framing)

    seen: Counter[str] = Counter()
    for member, stream in unpacker.members(name, file):
        seen[member] += 1  # An archive may hold a name twice.
        label = member if seen[member] == 1 else f"{member}#{seen[member]}"
        last, repeats = 0, 1
        for line, record in read_plain(member, stream):
            last, repeats = line, repeats + 1 if line == last else 1
            yield f"{label}:{line}" if repeats == 1 else f"{label}:{line}.{repeats}", record


def _text(name: str, text: Text, kind: str | None, wanted: set[str], framing: bool) -> Records:
    head = "".join(islice(text, HEAD_BYTES // records.PIECE))
    text = chain([head], text)
    kind = kind or ("json" if json_files.is_json(head) else None)
    if _is_garbled(head, kind):
        if kind not in (None, "text"):  # It would count as one bad row, however many it holds.
            raise UserError(f"{name} is binary, or needs sources.NAME.encoding, such as utf-16-le.")
        return iter([(1, Bad("not_text"))])
    if kind == "json" and name.endswith("state.json") and '"_data_files"' in head:
        raise UserError(f"{name} belongs to a folder that save_to_disk wrote. Name that, unpacked.")
    if kind == "json":
        return json_files.read(name, head, text, wanted, framing)
    if kind == "csv" or (kind is None and csv_files.is_table(head, wanted)):
        return csv_files.read(name, head, text, wanted, framing)
    return _pieces(text, kind == "lines") if kind in ("lines", "paragraphs") else _whole(name, text)


def _is_garbled(head: str, kind: str | None) -> bool:
    """Return whether this is a binary file, or UTF-16 that was decoded as something else."""
    binary = head.startswith("%PDF-") or (kind != "json" and "\0" in head and UNDECODABLE in head)
    # U+2000 and U+0A00 are a space and a line end with their bytes swapped.
    swapped = " " not in head and "\n" not in head and ("\u2000" in head or "\u0a00" in head)
    controls = (len(_CONTROLS.findall(part)) > len(part) / 20 for part in (head[:1000], head))
    return binary or swapped or all(controls)


def _document(text: str) -> Record | Bad:
    return records.WRONG_ENCODING if UNDECODABLE in text else {"text": text}


def _whole(name: str, text: Text) -> Records:
    whole = "".join(islice(text, 2 * records.MAX_RECORD // records.PIECE))  # UTF-16 takes twice.
    if len(whole) > records.MAX_RECORD or any(text):
        raise UserError(f"{name} is over {records.LIMIT}. Set format to paragraphs or lines.")
    yield 1, _document(whole)


def _pieces(text: Text, by_line: bool) -> Records:
    """Yield lines, or runs of lines between blank ones."""
    first, held, size = 0, [], 0
    for number, line in enumerate(records.lines(text), 1):
        blank = not line or (isinstance(line, str) and line.isspace())
        if not blank:
            first = first or number
            size += records.MAX_RECORD + 1 if isinstance(line, Bad) else len(line)
            if isinstance(line, str) and size <= records.MAX_RECORD:
                held.append(line)
        if first and (blank or by_line):
            yield first, _document("\n".join(held)) if size <= records.MAX_RECORD else TOO_LONG
            first, held, size = 0, [], 0
