"""Unicode normalisation of ligatures, separate accents and the like, which PDFs are full of.

It is NFKC for letters, marks and digits alone. For symbols, NFKC would join a ™ to its word.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import chain, groupby

_SOFT_HYPHEN = "\u00ad"
# Accents, and the vowels and final consonants of Hangul, whose syllables list no decomposition.
_JOINING = range(0x0300, 0x0370), range(0x1161, 0x1176), range(0x11A8, 0x11C3)
# Mathematical letters, and second codes for Han characters.
_PAST_FIRST_PLANE = "\U0001d400-\U0001d7ff\U0002f800-\U0002fa1d"


def is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


@cache
def variants() -> str:
    """Return a regex class, valid in `re` and RE2, of the characters that may need normalising."""
    points = {ord(_SOFT_HYPHEN), *chain(*_JOINING)}
    for character in filter(unicodedata.decomposition, map(chr, range(0x10000))):
        if not is_letter(character):
            continue
        if unicodedata.is_normalized("NFKC", character):
            points.update(map(ord, unicodedata.normalize("NFD", character)[1:]))
        else:
            points.add(ord(character))
    runs = groupby(enumerate(sorted(points)), lambda pair: pair[1] - pair[0])
    ranges = ([chr(point) for _, point in run] for _, run in runs)
    return f"[{''.join(f'{run[0]}-{run[-1]}' for run in ranges)}{_PAST_FIRST_PLANE}]"


def changes(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield (start, end, normalised text) for each stretch that normalising changes."""
    if text.isascii():
        return
    for match in re.finditer(f"{variants()}+", text):
        start, end = match.span()
        start -= start > 0 and is_letter(text[start - 1])  # An accent joins the letter before it.
        usual = unicodedata.normalize("NFKC", text[start:end].replace(_SOFT_HYPHEN, ""))
        if usual != text[start:end]:
            yield start, end, usual


def respelt(text: str) -> str:
    """Return the text with its letters normalised."""
    pieces, done = [], 0
    for start, end, usual in changes(text):
        pieces += [text[done:start], usual]
        done = end
    return "".join([*pieces, text[done:]])
