"""What the readers share: bytes to text, text to lines, and (line number, record or fault)."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import webencodings

# In bytes. Readers count characters, which are never more.
MAX_RECORD = 32 << 20
LIMIT = f"{MAX_RECORD >> 20} MiB"
PIECE = 16 << 10

# Up to three short words, as a column's name is. An address, a key or a sentence is not.
_WORD = r"(?:[^\W\d]|\d{1,3}(?![^\W_])){1,30}+"
NAME = re.compile(rf"\s*(?:(?!\d){_WORD}(?:[ .:(/-]{{1,2}}{_WORD}){{0,2}}[ )#]*)?")
_PROSE = re.compile(r"[^\d\s]\s+\S|[^\x00-\x7f]")

# Stands for bytes that are not in the file's encoding. No valid text holds a lone surrogate.
UNDECODABLE = "\udfff"
codecs.register_error("reprolm.mark", lambda error: (UNDECODABLE, error.end))


class Bad(NamedTuple):
    """Takes the place of a record that could not be read. `detail` never quotes it."""

    reason: str
    detail: str = ""


class Skipped(NamedTuple):
    """Takes the place of a valid record that is not wanted, or that has no text."""

    reason: str


class Page(dict[str, Any]):
    """A web page: its `url`, and its `html` or else the `text` that a crawler took from it."""


class Padded(dict[str, Any]):
    """A row or struct of a typed table, where null stands for a key that only other rows have."""


Record = dict[str, Any]
Records = Iterator[tuple[int, Record | Bad | Skipped]]
Text = Iterator[str]

WRONG_ENCODING = Bad("wrong_encoding")
BINARY = {"type": "binary"}  # Stands for a table's bytes that are not UTF-8, such as a picture.
TOO_LONG = Bad("too_long", f"over {LIMIT}")


def decoded(file: io.BufferedReader, encoding: str | None) -> Text:
    """Yield a file's text in pieces, with LF line ends. A byte order mark wins over `encoding`."""
    # A codec, not a label, as the web's labels mean other things: its latin-1 is cp1252.
    name = codecs.lookup(encoding or "utf-8").name
    codec = webencodings.Encoding(name, codecs.lookup(re.sub(r"utf-(16|32)$", r"\g<0>-le", name)))
    pieces: Any = iter(partial(file.read, PIECE), b"")
    if file.peek(4).startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):  # The web has none.
        pieces = codecs.iterdecode(pieces, "utf-32", "reprolm.mark")
    else:
        pieces, _ = webencodings.iter_decode(pieces, codec, "reprolm.mark")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(line_ends.decode, pieces)
    yield line_ends.decode("", final=True)


def lines(text: Text) -> Iterator[str | Bad]:
    """Yield the lines without their ends, and TOO_LONG for one that is. The last is blank."""
    held, size = [""], 0
    for piece in chain(text, "\n\n"):
        first, *others = piece.split("\n")
        size += len(first)
        if size <= MAX_RECORD:
            held.append(first)
        if others:
            yield _taken(held) if size <= MAX_RECORD else TOO_LONG
            held, size = [others[-1]], len(others.pop())
            yield from others


def _taken(held: list[str]) -> str:
    """Join the pieces of a line and let go of them, so that a long one is not kept twice."""
    whole, held[:] = "".join(held), []
    return whole


def strings(value: Any) -> Iterator[str]:
    """Yield every string inside a value, in order."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            pending.extend(reversed(value.values() if isinstance(value, dict) else value))


def is_prose(value: Any) -> bool:
    """Return whether this is text of several words, and not an id, a date or a URL."""
    return isinstance(value, str) and bool(_PROSE.search(value))


def column_names(keys: Iterable[str]) -> list[str]:
    """Return the keys that are safe to print. In a table with no header they are a row's text."""
    return [key.strip() if NAME.fullmatch(key) else "?" for key in list(keys)[:40]]
