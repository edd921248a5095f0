"""Selecting records and their columns, to make the rows that the pipeline stores."""

import operator
import re
from collections import Counter
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import Any

import orjson

from reprolm.core.errors import UserError
from reprolm.core.phases import CHAT_ROLES
from reprolm.data.sources import pages, records
from reprolm.data.sources.field_break import FIELD_BREAK
from reprolm.data.sources.records import Bad, Padded, Page, Record, Skipped, strings
from reprolm.data.sources.settings import SourceSettings

# Hydra reads these as booleans, and so rewrites `language: no` in params.yaml as `false`.
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_OBVIOUS = ("text", "content", "code")
_COMPARISON = re.compile(r"\s*[<>≤≥]=?\s*-?[\d.]+\s*")
_ABSENT: Any = object()


def wanted_columns(source: SourceSettings, role: str) -> set[str]:
    """The top-level columns that `convert` will read, in lower case; empty means all."""
    if role in CHAT_ROLES or (role == "protected" and not source.text):
        return set()
    text = ("blob_id", "src_encoding") if source.blobs else source.text or (*_OBVIOUS, "body")
    names = [*text, *source.where, *source.exclude, *source.at_least, *source.at_most]
    names += [*filter(None, [source.license_column]), *["html", "url"] * _holds_pages(source)]
    return {part.lower() for name in names for part in (name, name.partition(".")[0])}


def _holds_pages(source: SourceSettings) -> bool:
    """Whether a record's text is markup: by the format, or since its column is called html."""
    is_html = [name.lower() for name in source.text or ()] == ["html"]
    return source.format == "html" or (is_html and source.format is None)


def text_in_doubt(sample: list[Record], source: SourceSettings, role: str) -> bool:
    """Return whether a file's first records leave it unclear which column is the text."""
    if source.text or source.blobs or source.lm_eval or role in CHAT_ROLES or _holds_pages(source):
        return False
    sample = [record for record in sample if not isinstance(record, Page)]
    prose: Counter[str] = Counter()
    for record in sample:
        cells = {key.strip().lower(): cell for key, cell in record.items() if type(cell) is str}
        texts = ("text" in cells) + bool(cells.get("content")) + bool(cells.get("body"))
        if texts + records.is_prose(cells.get("code")) > 1:
            return True
        prose.update({key: len(cell) * records.is_prose(cell) for key, cell in cells.items()})
    chosen = next((name for name in _OBVIOUS if name in prose), "text")
    # Beside other columns, a "code" of single words is an identifier.
    identifier = chosen == "code" and len(prose) > 1 and not prose[chosen]
    return chosen != "text" and (identifier or prose[chosen] < max(prose.values()))


def screen(record: Record, source: SourceSettings) -> Skipped | Bad | None:
    """Apply the conditions; None means keep. An absent column is `Bad`, to catch typos."""
    for conditions, must_match in ((source.where, True), (source.exclude, False)):
        for name, allowed in conditions.items():
            value = _column(record, name)
            if value is _ABSENT:
                return no_column("no_column", name, record)
            values = value if isinstance(value, list) else [value]
            if any(_same(one, other) for one in values for other in allowed) != must_match:
                return Skipped("where" if must_match else "exclude")
    for key, holds in (("at_least", operator.ge), ("at_most", operator.le)):
        for name, limit in getattr(source, key).items():
            if (value := _column(record, name)) is _ABSENT:
                return no_column("no_column", name, record)
            if (number := _number(value)) is None and value not in (None, ""):
                return Bad("not_a_number", f'"{name}" holds a {type(value).__name__}')
            if number is None or not holds(number, limit):  # A missing score passes no limit.
                return Skipped(key)
    return None


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return None


def convert(record: Record, source: SourceSettings, role: str) -> Any:
    """Return (text, licence), and for a page its URL too; or else `Skipped` or `Bad`.

    A chat record is kept whole, as JSON.
    """
    is_page = role not in CHAT_ROLES and (isinstance(record, Page) or _holds_pages(source))
    read = _article if is_page else _text
    text = _as_json(record) if role in CHAT_ROLES else read(record, source, role)
    if isinstance(text, Bad) or not text or text.isspace():
        return text if isinstance(text, Bad) else Skipped("no_article" if is_page else "empty")
    license = source.license
    if source.license_column:
        own = _column(record, source.license_column)
        if own is _ABSENT:
            return no_column("no_column", source.license_column, record)
        # A file under several licences is bound by all of them.
        license = " AND ".join(filter(None, strings(own))) or license
    try:
        content = text if isinstance(text, bytes) else text.encode()
        row: tuple[Any, ...] = content, license and license.encode().decode()
        if is_page:
            url = _column(record, "url")
            row += (url.encode().decode() if isinstance(url, str) else "",)
    except UnicodeEncodeError:
        return Bad("lone_surrogate", "half of a UTF-16 pair, which is no character")
    return row if len(content) <= records.MAX_RECORD else records.TOO_LONG


def _as_json(record: Record) -> bytes | Bad:
    def plain(value: Any) -> Any:
        if isinstance(value, Padded):
            return {key: each for key, each in value.items() if each is not None}
        return orjson.Fragment(str(value)) if isinstance(value, Decimal) else str(value)

    try:
        return orjson.dumps(record, plain, orjson.OPT_PASSTHROUGH_SUBCLASS)
    except orjson.JSONEncodeError as error:
        return Bad("lone_surrogate" if "surrogate" in str(error) else "invalid_value", str(error))


def _article(record: Record, source: SourceSettings, role: str) -> str | Bad:
    if isinstance(record, Page) and "text" in record:
        return record["text"]
    if isinstance(record, Page) or (not source.text and _column(record, "html") is not _ABSENT):
        markup = _text({"text": _column(record, "html")}, SourceSettings(), "")
    else:
        markup = _text(record, source, role)
    # Any part of a protected page may be what must stay out.
    extractor = "whole" if role == "protected" else source.extractor
    return markup if isinstance(markup, Bad) else pages.article(markup, extractor)


def _text(record: Record, source: SourceSettings, role: str) -> str | Bad:
    if type(text := record.get("text")) is str and not (source.text or source.lm_eval):
        return text
    obvious = (name for name in _OBVIOUS if _column(record, name) is not _ABSENT)
    names = source.text or list(islice(obvious, 0 if source.lm_eval else 1))
    if not names and (role == "protected" or source.lm_eval):
        return FIELD_BREAK.join(strings(record))  # Any field of a benchmark gives it away.
    values = {name: _column(record, name) for name in names or ["text"]}
    if all(value is None for value in values.values()):
        return Bad("null_text", f'"{names[0]}" is null')
    pieces = []
    for name, value in values.items():
        if value is _ABSENT:
            return no_column("no_text", name, record)
        if value == records.BINARY:
            return records.WRONG_ENCODING
        # A list is one document's lines only when named. Among columns, a number is an answer.
        listed = source.text and type(value) is list and all(type(each) is str for each in value)
        if len(names) == 1 and not (isinstance(value, str) or listed):
            return Bad("not_a_string", f'"{name}" holds a {type(value).__name__}')
        is_number = isinstance(value, int | float) and value == value  # NaN is pandas's null.
        pieces.append(str(value) if is_number else "\n".join(strings(value)))
    return (FIELD_BREAK if role == "protected" else "\n\n").join(filter(None, pieces))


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


def _same(value: Any, wanted: Any) -> bool:
    """Compare a cell with a setting. CSV has only text, so 3 equals "3.0", and null equals ""."""
    one, other = ("" if item is None else str(item).strip().casefold() for item in (value, wanted))
    if isinstance(wanted, str) and _COMPARISON.fullmatch(wanted) and _number(value) is not None:
        raise UserError(
            f"where and exclude match values as they are, so {wanted!r} compares nothing. For a "
            "limit, use sources.NAME.at_least or .at_most, such as {score: 3}."
        )
    if isinstance(value, str) and isinstance(wanted, str):
        return one == other
    one, other = _BOOLEANS.get(one, one), _BOOLEANS.get(other, other)
    try:
        return one == other or Decimal(one) == Decimal(other)
    except InvalidOperation:
        return False


def no_column(reason: str, name: str, record: Record) -> Bad:
    found = ", ".join(records.column_names(record)) or "none"
    return Bad(reason, f'no "{name}" field (found: {found})')
