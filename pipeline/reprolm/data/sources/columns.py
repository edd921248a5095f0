"""Selecting records and their columns, to make the rows that the pipeline stores."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import orjson

from reprolm.core.phases import CHAT_ROLES
from reprolm.data.field_break import FIELD_BREAK
from reprolm.data.sources.records import (
    MAX_RECORD,
    OBVIOUS_TEXT,
    TOO_LONG,
    WRONG_ENCODING,
    Bad,
    Record,
)
from reprolm.data.sources.settings import SourceSettings

# Hydra reads these as booleans, and so rewrites `language: no` in params.yaml as `false`.
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_ABSENT: Any = object()


class Skipped(NamedTuple):
    """A valid record that the source's settings leave out, or that has no text."""

    reason: str


class Row(NamedTuple):
    content: bytes
    license: str | None


def wanted_columns(source: SourceSettings, role: str) -> set[str]:
    """The top-level columns that `convert` will read, in lower case; empty means all."""
    if role in CHAT_ROLES or (role == "protected" and not source.text):
        return set()
    text = ("blob_id", "src_encoding") if source.blobs else source.text or OBVIOUS_TEXT
    names = [*text, *source.where, *source.exclude, *filter(None, [source.license_column])]
    return {part.lower() for name in names for part in (name, name.partition(".")[0])}


def screen(record: Record, source: SourceSettings) -> Skipped | Bad | None:
    """Apply `where` and `exclude`; None means keep. An absent column is `Bad`, to catch typos."""
    for conditions, must_match in ((source.where, True), (source.exclude, False)):
        for name, allowed in conditions.items():
            value = _column(record, name)
            if value is _ABSENT:
                return no_column("no_column", name, record)
            values = value if isinstance(value, list) else [value]
            if any(_same(one, other) for one in values for other in allowed) != must_match:
                return Skipped("where" if must_match else "exclude")
    return None


def convert(record: Record, source: SourceSettings, role: str) -> Row | Skipped | Bad:
    """Return a record's text and licence. A chat record is kept whole, as JSON."""
    if role in CHAT_ROLES:
        return _as_json(record)
    text = _text(record, source, role)
    if isinstance(text, Bad):
        return text
    if not text or text.isspace():
        return Skipped("empty")
    license = source.license
    if source.license_column:
        own = _column(record, source.license_column)
        if own is _ABSENT:
            return no_column("no_column", source.license_column, record)
        # A file under several licences is bound by all of them.
        license = " AND ".join(filter(None, _strings(own))) or license
    try:
        return _row(text.encode(), license and license.encode().decode())
    except UnicodeEncodeError:
        return Bad("lone_surrogate", "half of a UTF-16 pair, which is no character")


def _row(content: bytes, license: str | None) -> Row | Bad:
    return Row(content, license) if len(content) <= MAX_RECORD else TOO_LONG


def _as_json(record: Record) -> Row | Bad:
    try:
        return _row(orjson.dumps(record, default=str), None)
    except orjson.JSONEncodeError as error:
        return Bad("lone_surrogate" if "surrogate" in str(error) else "invalid_value", str(error))


def _text(record: Record, source: SourceSettings, role: str) -> str | Bad:
    if source.text:
        return _joined(record, source.text, FIELD_BREAK if role == "protected" else "\n\n")
    if type(text := record.get("text")) is str and not source.lm_eval:
        return text
    name = next((name for name in OBVIOUS_TEXT if _column(record, name) is not _ABSENT), None)
    if source.lm_eval or (name is None and role == "protected"):
        # Protecting too much costs little, and any field of a benchmark gives it away.
        return FIELD_BREAK.join(_strings(record)) or no_column("no_text", "text", record)
    value = _column(record, name or "text")
    if isinstance(value, list):  # One document's lines, or a whole column of documents?
        return Bad("not_a_string", f'"{name}" holds a list, which is joined only if you name it')
    return value if isinstance(value, str) else _joined(record, [name or "text"])


def _joined(record: Record, columns: list[str], between: str = "\n\n") -> str | Bad:
    values = [_column(record, name) for name in columns]
    for name, value in zip(columns, values, strict=True):
        if value is _ABSENT:
            return no_column("no_text", name, record)
    if all(value is None for value in values):
        return Bad("null_text", f'"{columns[0]}" is null')
    pieces = []
    for name, value in zip(columns, values, strict=True):
        if isinstance(value, bytes):
            try:
                value = value.decode()
            except UnicodeDecodeError:
                return WRONG_ENCODING
        # Among several columns, a number or a list is an answer or its options.
        listed = isinstance(value, list) and all(isinstance(item, str) for item in value)
        if len(columns) == 1 and not (isinstance(value, str) or listed):
            return Bad("not_a_string", f'"{name}" holds a value of type {type(value).__name__}')
        is_number = isinstance(value, int | float) and value == value  # NaN is pandas's null.
        pieces.append(str(value) if is_number else "\n".join(_strings(value)))
    return between.join(filter(None, pieces))


def _column(record: Any, name: str) -> Any:
    """A column by name in any case, or by a dotted path into objects and into JSON held as text."""
    if isinstance(record, str) and record.startswith("{"):
        try:
            record = orjson.loads(record)
        except orjson.JSONDecodeError:
            return _ABSENT
    if not isinstance(record, dict):
        return None if record is None else _ABSENT
    if name in record:
        return record[name]
    for key, value in record.items():
        if key.strip().lower() == name.lower():
            return value
    outer, dot, inner = name.partition(".")
    return _column(_column(record, outer), inner) if dot else _ABSENT


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending.extend(reversed(value.values() if isinstance(value, dict) else value))


def _same(value: Any, wanted: Any) -> bool:
    """Compare a cell with a setting. CSV has only text, so 3 equals "3.0", and null equals ""."""
    if isinstance(value, str) == isinstance(wanted, str):
        return value == wanted
    one, other = ("" if item is None else str(item).strip().lower() for item in (value, wanted))
    one, other = _BOOLEANS.get(one, one), _BOOLEANS.get(other, other)
    try:
        return one == other or Decimal(one) == Decimal(other)
    except InvalidOperation:
        return False


def no_column(reason: str, name: str, record: Record) -> Bad:
    return Bad(reason, f'no "{name}" field (found: {", ".join(column_names(record)) or "none"})')


def column_names(record: Record) -> list[str]:
    """Return the record's keys, shortened and made safe to print."""
    return [key[:40].encode(errors="replace").decode() for key in list(record)[:40]]
