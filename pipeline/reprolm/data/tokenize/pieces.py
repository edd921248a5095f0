"""Cutting long text between words, so that encoding it takes bounded memory."""

import re
from collections.abc import Iterator

# Published pre-tokenizers all start a new word at these places. A Chinese character is three bytes.
_WORD_END = re.compile(
    rb"(?:[A-Za-z0-9]|[\xe5-\xe9][\x80-\xbf]{2}|[\xd0\xd1][\x80-\xbf])"
    rb'(?=[ \n,."]|\xe3\x80\x82|\xef\xbc\x8c)'
)


def character_start(text: bytes, position: int) -> int:
    """The nearest place at or before `position` that is not inside a UTF-8 character."""
    while 0 < position < len(text) and text[position] & 0xC0 == 0x80:
        position -= 1
    return position


def cut(text: bytes, size: int) -> Iterator[bytes]:
    """Yield pieces of `size` to twice `size` bytes, cut at a word's end wherever there is one."""
    size, start = max(size, 4), 0
    while len(text) - start > 2 * size:
        found = _WORD_END.search(text, start + size, start + 2 * size)
        end = found.end() if found else character_start(text, start + 2 * size)
        yield text[start:end]
        start = end
    yield text[start:]
