"""CSV and TSV as spreadsheets save them: any usual delimiter, and perhaps a title on top."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from reprolm.core.errors import UserError
from reprolm.data.sources import records
from reprolm.data.sources.records import UNDECODABLE, Bad, Records

_DELIMITERS = ",\t;|"
_SAMPLE_ROWS = 50
_TITLE_ROWS = 3
_LONG_HEAD = 50_000
_QUOTED = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')
_OPEN = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+\Z')


def read(name: str, head: str, text: io.TextIOWrapper, wanted: set[str], framing: bool) -> Records:
    """Yield the rows as records. The header is the row that holds a name in `wanted`.

    With `framing`, a first row that looks like prose is also yielded as data.
    """
    csv.field_size_limit(records.MAX_RECORD)
    delimiter, title_rows, names = _layout(head, wanted)
    quoted = delimiter != "\t" or _quotes_fields(head)
    rows = csv.reader(
        _lines(name, text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
        # A header typed as "id, text" says that the rows have such spaces too.
        skipinitialspace=len(names) > 1 and all(name.startswith(" ") for name in names[1:]),
    )
    line = 1
    try:
        header: list[str] = []
        for row in islice(rows, title_rows + 1):
            header = [cell.strip() for cell in row]
            if framing and _is_data(header):
                yield line, _record(_numbered(row), row, 0)
            line = rows.line_num + 1
        if framing and _is_data(header):  # There is none, and its cells may repeat.
            header = _numbered(header)
        _check_header(name, header, wanted)
        least = next((n for n, column in enumerate(header, 1) if column.lower() in wanted), 0)
        for row in rows:
            if delimiter == "\t" and rows.line_num > line:
                _check_not_several(f"{name}, line {line}", row, len(header))
            # Files joined with cat repeat their header.
            if any(map(str.strip, row)) and [cell.strip("\ufeff ") for cell in row] != header:
                yield line, _record(header, row, least)
            line = rows.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {line}: the row is cut short or wrongly quoted ({error}). "
            'Put such a field in double quotes, with each " in it doubled.'
        ) from None


def _is_data(row: list[str]) -> bool:
    return records.has_prose(row) and not any(cell.lower() in records.OBVIOUS_TEXT for cell in row)


def _numbered(row: list[str]) -> list[str]:
    return [str(place) for place in range(len(row))]


def _record(header: list[str], row: list[str], least: int) -> records.Record | Bad:
    """Return a row as a record. It needs `least` cells to reach the first wanted column."""
    if any(UNDECODABLE in cell for cell in row):
        return records.WRONG_ENCODING
    if any(map(str.strip, row[len(header) :])):
        return Bad("extra_fields", f"{len(row)} fields under a header of {len(header)}")
    if len(row) < least:
        return Bad("missing_fields", f"{len(row)} under a header of {len(header)}")
    # Some writers leave out a row's last cells when they are empty.
    return dict(zip(header, row + [""] * len(header), strict=False))


def _check_not_several(place: str, row: list[str], width: int) -> None:
    """Refuse a multi-line TSV row whose lines could each be a row with plain quote characters."""
    if width > 1 and all(line.count("\t") == width - 1 for line in "\t".join(row).split("\n")):
        raise UserError(
            f"{place}: a quote opens here and closes some lines below, and those lines may be one "
            "row or several. Save the file as CSV or JSON Lines."
        )


def _lines(name: str, text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(records.lines(text), 1):
        if isinstance(line, Bad):
            raise UserError(f"{name}, line {number}: the row is {line.detail}. Split it.")
        yield line


def _layout(head: str, wanted: set[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows above the header, and the header."""
    samples = {
        delimiter: list(islice(csv.reader(io.StringIO(head), delimiter=delimiter), _SAMPLE_ROWS))
        for delimiter in _DELIMITERS
    }
    guesses = []
    for delimiter, rows in samples.items():
        widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
        width, agreeing = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        full_above = 0
        for index, row in enumerate(rows):
            named = _names_columns(row, rows, wanted, full_above if width > 1 else 0)
            # A title, even one padded with delimiters, fills fewer cells than the rows do.
            full = len(row) == width and filled[index] >= max(min(2, max(filled)), max(filled) - 1)
            if named or full:
                guesses.append(((named, full, width > 1, -index, agreeing), delimiter, index, row))
            full_above = full_above + full if filled[index] else 0
    return max(guesses, key=lambda guess: guess[0], default=((), ",", 0, []))[1:]


def _names_columns(row: list[str], rows: list[list[str]], wanted: set[str], above: int) -> bool:
    """Return whether `row`, with `above` full rows over it, is the header.

    It must hold a wanted name, such as "text". It is taken for data if many full rows precede it,
    or if such names recur in the same column.
    """

    def places(cells: list[str]) -> set[int]:
        return {place for place, cell in enumerate(cells) if cell.strip().lower() in wanted}

    own = places(row)
    if not own or not above:
        return bool(own)
    return above <= _TITLE_ROWS and not any(own & places(other) for other in rows if other != row)


def _quotes_fields(head: str) -> bool:
    """Return whether a TSV file quotes fields as CSV does, or has quotes as plain characters."""
    rest = _QUOTED.sub("", head)
    if len(head) > _LONG_HEAD:  # Not the whole file, so it may stop inside a quoted field.
        rest = _OPEN.sub("", rest)
    return '"' not in rest


def _check_header(name: str, header: list[str], wanted: set[str]) -> None:
    for column, count in Counter(header).items():
        if count > 1 and column and (column.lower() in wanted or not wanted):
            raise UserError(f'{name}: {count} columns are named "{column}". Rename all but one.')
