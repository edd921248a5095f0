"""A crawler's WARC and WET files, a page at a time."""

import io
from collections.abc import Iterator
from typing import Any, cast

from reprolm.core.errors import UserError
from reprolm.data.sources import pages, records
from reprolm.data.sources.records import Bad, Page, Records, Skipped

MAGIC = b"WARC/"
_HTML = ("text/html", "application/xhtml+xml")
_RECORD_END = b"\r\n\r\n"


def read(name: str, file: io.BufferedReader, encoding: str | None) -> Records:
    """Each capture, under its record's number. Requests and notes on the crawl are no captures."""
    for number, record, block in _records(name, file):
        kind, url = record.headers.get("WARC-Type"), record.headers.get("WARC-Target-URI")
        url = url and url.strip("<>")  # As wget writes it.
        if kind not in ("response", "resource", "conversion", "revisit"):
            continue
        if kind == "revisit" or block is None:
            yield number, Skipped("revisit" if kind == "revisit" else "too_long")
        elif kind == "conversion":
            yield number, _text(block, url)
        else:
            found = _capture(record, block, encoding, url)
            # In a crawl some pages are always broken, and no setting mends them.
            yield number, Skipped(found.reason) if isinstance(found, Bad) else found


def _records(name: str, file: io.BufferedReader) -> Iterator[tuple[int, Any, bytes | None]]:
    """FastWARC takes a file that is cut short for a whole one, so lengths are checked here."""
    from fastwarc.warc import ArchiveIterator

    if not file.peek(len(MAGIC)).startswith(MAGIC):
        raise UserError(f"{name} is no WARC file, as it does not start with WARC/. Set its format.")
    number, stream = 0, _Watched(file)
    try:
        found_records = ArchiveIterator(cast(Any, stream), parse_http=False, stream_detect=False)
        for number, record in enumerate(found_records, 1):
            size = record.content_length
            block = record.reader.read(size) if size <= records.MAX_RECORD else None
            found = record.reader.consume() if block is None else len(block)
            if found != size or record.headers.get("Content-Length") is None:
                raise OSError("its last record is incomplete")
            yield number, record, block
        if not stream.tail.endswith(_RECORD_END):
            raise OSError("its last record is incomplete")
    except OSError as error:
        raise UserError(
            f"{name} is cut short or damaged at record {number:,} ({error}). Get it again."
        ) from None


class _Watched:
    """A stream that keeps its last bytes."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._position, self.tail = file, 0, b""

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self._position, self.tail = self._position + len(data), (self.tail + data[-4:])[-4:]
        return data

    def tell(self) -> int:
        return self._position


def _text(block: bytes, url: str | None) -> Page | Skipped:
    try:
        return Page(text=block.decode(), url=url)
    except UnicodeDecodeError:
        return Skipped("wrong_encoding")


def _capture(
    record: Any, block: bytes, encoding: str | None, url: str | None
) -> Page | Bad | Skipped:
    media, charset = record.headers.get("Content-Type", "").partition(";")[0], None
    if record.is_http:
        try:
            record.set_bytes_content(block)
            record.parse_http(auto_decode="all")
            media, charset = record.http_content_type, record.http_charset
            if record.http_headers.status_code != 200:
                return Skipped("not_200")
            block = record.reader.read(records.MAX_RECORD + 1)
        except (OSError, ValueError):
            return Skipped("broken_response")
    if (media or "").strip().lower() in _HTML or (
        not media and pages.is_html(block[:1000].decode("latin-1"))
    ):
        return pages.page(block, encoding, charset, url)
    return Skipped("not_html")
