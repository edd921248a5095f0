"""A document's languages, by CLD2, where it has enough text to tell."""

import re
from functools import cache

import pycld2

# CLD2's older codes.
_ISO = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "in": "id"}
_PIECE, _LEAST_BYTES, _LEAST_SHARE = 700, 60, 30
# CLD2 raises on controls and non-characters.
_REFUSED = re.compile(
    "[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(f"{chr(plane << 16 | 0xFFFE)}{chr(plane << 16 | 0xFFFF)}" for plane in range(17))
    + "]"
)


@cache
def known() -> set[str]:
    found = (code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES)
    return {_ISO.get(code, code) for code in found}


def of(text: str) -> list[str]:
    """Each language with 30% or more of the text, the largest first. Empty where it is a guess."""
    if len(text) > 3 * _PIECE:
        starts = (len(text) * sixth // 6 - _PIECE // 2 for sixth in (1, 3, 5))
        text = "\n".join(text[start : start + _PIECE] for start in starts)
    reliable, size, found = pycld2.detect(_REFUSED.sub(" ", text), isPlainText=True)
    if not reliable or size < _LEAST_BYTES:
        return []
    shares = ((_ISO.get(code, code), share) for _, code, share, _ in found if code != "un")
    return [code for code, share in shares if share >= _LEAST_SHARE]
