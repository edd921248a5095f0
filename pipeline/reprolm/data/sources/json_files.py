"""JSON Lines, JSON arrays and indented objects, told apart by their content."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from reprolm.core.errors import UserError
from reprolm.data.sources import records
from reprolm.data.sources.records import UNDECODABLE, Bad, Record, Records

# Python's parser takes what Python's writer gives and orjson refuses: NaN, and lone surrogates,
# which are harmless in a column that is not used.
_LENIENT = json.JSONDecoder(strict=False)
_BLANK = re.compile(r"[\s\ufeff]*")
_WRAPPERS = ("data", "rows", "items", "records", "examples", "instances", "documents", "results")
_CHUNK = 1 << 20
# orjson is quicker, but takes one more copy of a line.
_LONG_LINE = 1 << 20
_NO_VALUE = object()


def read(name: str, head: str, text: io.TextIOWrapper, wanted: set[str], framing: bool) -> Records:
    """Yield (line, record). `formats.read` describes `wanted` and `framing`."""
    values = (
        _by_line(text) if _is_json_lines(head) else _Scanner(name, text).values(wanted, framing)
    )
    for line, value in values:
        yield line, value if type(value) is dict else _as_record(value)


def _is_json_lines(head: str) -> bool:
    first, _, rest = head.lstrip().partition("\n")
    if not rest.strip():
        # One line: a whole array or object, or the start of a long record.
        return not first.startswith(("[", "{")) or not _starts_collection(first)
    if not isinstance(_parse(first), Bad):
        return True
    # The first line is damaged, or else it opens something that goes on below.
    return not first.startswith(("[", "{")) or (first[0] == "{" and rest.lstrip("\n")[0] == "{")


def _starts_collection(line: str) -> bool:
    return line.startswith("[") or any(f'"{key}"' in line for key in _WRAPPERS)


def _as_record(value: Any) -> Record | Bad:
    if isinstance(value, str):
        return {"text": value}
    return value if isinstance(value, Bad) else Bad("not_a_record", "neither an object nor text")


def _by_line(text: io.TextIOWrapper) -> Iterator[tuple[int, Any]]:
    for number, value in enumerate(map(_value_of, records.lines(text)), 1):
        if value is not _NO_VALUE:
            yield number, value


def _value_of(line: str | Bad) -> Any:
    if isinstance(line, Bad):
        return line
    try:
        if len(line) < _LONG_LINE:
            return orjson.loads(line)
        if not isinstance(value := _parse(line), Bad):
            return value
    except orjson.JSONDecodeError:
        pass
    # Files joined with cat have a byte order mark at each seam.
    line = line.strip().strip("\ufeff\x1a")
    return _parse(line) if line else _NO_VALUE


def _parse(line: str) -> Any:
    if UNDECODABLE in line:
        return records.WRONG_ENCODING
    try:
        return _LENIENT.decode(line)
    except RecursionError:
        return Bad("too_deep", "nested about 1,000 levels or more")
    except ValueError as error:
        return Bad("invalid_json", getattr(error, "msg", str(error)))


class _Scanner:
    """Parses JSON values that span lines, one at a time. A syntax error ends the whole file."""

    def __init__(self, name: str, text: io.TextIOWrapper) -> None:
        self._name, self._text = name, text
        self._buffer, self._at, self._line = "", 0, 1

    def values(self, wanted: set[str], framing: bool) -> Iterator[tuple[int, Any]]:
        if self._peek() == "[":
            yield from self._array()
            if self._peek():
                raise self._fault("more follows the end of the array")
            return
        line, first = self._value()
        if not self._peek() and isinstance(first, dict) and (key := _wrapper_key(first, wanted)):
            yield from ((line, value) for value in first.pop(key))
            if framing and records.has_prose(first.values()):
                yield line, first
            return
        yield line, first
        while self._peek():
            yield self._value()

    def _array(self) -> Iterator[tuple[int, Any]]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
            if self._peek() == ",":
                self._at += 1
            elif self._peek() != "]":
                raise self._fault("expecting , or ]" if self._peek() else "the array never ends")
        self._at += 1

    def _value(self) -> tuple[int, Any]:
        while True:
            try:
                value, end = _LENIENT.raw_decode(self._buffer, self._at)
            except RecursionError:
                raise self._fault("nested about 1,000 levels or more") from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < 16
                if cut and self._read_more():
                    continue
                self._advance(max(error.pos, self._at))
                raise self._fault(error.msg) from None
            except ValueError as error:  # A number of thousands of digits.
                raise self._fault(str(error)) from None
            if len(self._buffer) - end > 2 or not self._read_more():  # A number may go on.
                break
        line, undecodable = self._line, self._buffer.find(UNDECODABLE, self._at, end) >= 0
        self._advance(end)
        return line, records.WRONG_ENCODING if undecodable else value

    def _peek(self) -> str:
        """The next character that is not blank, or nothing at the end of the file."""
        while True:
            self._advance(_BLANK.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > records.MAX_RECORD:
            raise UserError(
                f"{self._name}, line {self._line}: one JSON value is over {records.LIMIT}. "
                "Save the file as JSON Lines, or as one array of records."
            )
        # Doubling keeps the time linear, as each attempt parses the value from its start.
        more = self._text.read(min(max(_CHUNK, held), records.MAX_RECORD + 1 - held))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _fault(self, cause: str) -> UserError:
        return UserError(
            f"{self._name}, line {self._line}: the JSON is cut short or invalid ({cause}). "
            "Mend it there, or fetch the file again."
        )


def _wrapper_key(value: Record, wanted: set[str]) -> str | None:
    """Where the records are, in a file that is one object such as {"version": 1, "data": [...]}."""
    found = [key for key in _WRAPPERS if isinstance(value.get(key), list)]
    if len(found) != 1 or not (inner := value[found[0]]):
        return None
    if any(key.lower() in ("text", "content", "messages") for key in value):
        return None
    # "code" is a program in a record, and a status in an API's answer.
    own = records.has_prose(each for key, each in value.items() if key.lower() in wanted)
    keys = (key for item in inner if isinstance(item, dict) for key in item)
    return None if own and not any(key.lower() in wanted for key in keys) else found[0]
