"""What every reader yields: (line number, a record or the reason that there is none)."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

# In bytes. Readers count characters, which are never more.
MAX_RECORD = 32 << 20
LIMIT = f"{MAX_RECORD >> 20} MiB"

OBVIOUS_TEXT = ("text", "content", "code")

# Stands for bytes that are not in the file's encoding. No valid text holds a lone surrogate.
UNDECODABLE = "\udfff"
codecs.register_error("reprolm.mark", lambda error: (UNDECODABLE, error.end))


class Bad(NamedTuple):
    """Takes the place of a record that could not be read."""

    reason: str
    detail: str = ""


Record = dict[str, Any]
Records = Iterator[tuple[int, Record | Bad]]

WRONG_ENCODING = Bad("wrong_encoding")
TOO_LONG = Bad("too_long", f"over {LIMIT}")

_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")
_LABEL = re.compile(r"[\w .-]{0,30}", re.ASCII)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def decoded(file: io.BufferedReader, encoding: str | None) -> tuple[str, io.TextIOWrapper]:
    """Return the start of a file's text, for detecting its format, and a stream of all of it."""
    head = file.peek(1)
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if encoding and _is_utf8_after_all(head, encoding):
        encoding = "utf-8"
    encoding = marked or _unmarked_utf16(head, encoding) or encoding or "utf-8"
    start = codecs.getincrementaldecoder(encoding)("reprolm.mark").decode(head)
    start = start.replace("\r\n", "\n").replace("\r", "\n")
    return start, io.TextIOWrapper(file, encoding, errors="reprolm.mark")


def _is_utf8_after_all(head: bytes, encoding: str) -> bool:
    """Detect a UTF-8 file in a source whose legacy encoding would garble it."""
    if head.isascii() or codecs.lookup(encoding).name.startswith("utf"):
        return False
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    # One GBK character in seven is valid UTF-8 too, of two bytes, so a few of those prove nothing.
    one_byte_each = len(head.decode(encoding, "replace")) == len(head)
    beyond = _BEYOND_ASCII.findall(text)
    return bool(beyond) and (one_byte_each or len(beyond) >= 8 or max(beyond) > "\u07ff")


def _unmarked_utf16(head: bytes, encoding: str | None) -> str | None:
    """Return the codec for UTF-16 or UTF-32 text without a byte order mark, or else None."""
    named = codecs.lookup(encoding).name if encoding else None
    even, odd = head[0:4096:2].count(0), head[1:4096:2].count(0)
    looks_so = max(even, odd) > min(len(head), 4096) / 8 and min(even, odd) <= max(even, odd) / 16
    if named in ("utf-16", "utf-32") or (named is None and looks_so):
        return f"{named or 'utf-16'}-{'be' if even > odd else 'le'}"
    return None


def has_prose(values: Iterable[Any]) -> bool:
    """Return whether any string looks like text, and not like a column's name or a version."""
    return any(isinstance(value, str) and not _LABEL.fullmatch(value) for value in values)


def lines(text: io.TextIOWrapper) -> Iterator[str | Bad]:
    """Iterate over lines. This is no generator, which would keep each line alive until the next."""
    return iter(partial(_line, text), "")


def _line(text: io.TextIOWrapper) -> str | Bad:
    """Read a line. One that is too long is skipped in pieces, and gives TOO_LONG."""
    line = text.readline(MAX_RECORD + 1)
    if len(line) <= MAX_RECORD or line.endswith("\n"):
        return line
    while line and not line.endswith("\n"):
        line = text.readline(1 << 20)
    return TOO_LONG
