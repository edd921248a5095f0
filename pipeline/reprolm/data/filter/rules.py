"""The quality and licence rules, which look at one document at a time."""

import re
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reprolm.data.filter.minhash import SHINGLE
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.filter.words import Words


class Reason(IntEnum):
    """Why a document was dropped. Only the first that applies is recorded."""

    kept = 0
    removed = 1
    license = 2
    too_short = 3
    symbols = 4
    repetition = 5
    protected = 6
    exact_duplicate = 7
    near_duplicate = 8
    language = 9
    web = 10
    code = 11
    own_rule = 12
    quality = 13


UNKNOWN_LICENSE = "unknown"
# A share of fewer characters says nothing: `});` is good code.
_JUDGED_CHARS = 100


def allowed(license: str | None, licenses: list[str]) -> bool:
    """Return whether `licenses` admits this one. "A OR B" needs either; other lists need all."""
    if not licenses:
        return True
    known = {name.strip().casefold() for name in licenses}
    text = (license or "").strip().casefold() or UNKNOWN_LICENSE
    names = re.split(" and | or |[,;]", text)
    needed = any if len(names) == text.count(" or ") + 1 else all
    return text in known or needed(name.strip("()[]\"' ") in known for name in names)


def judge(
    texts: pa.Array,
    licenses: pa.Array,
    words: Words,
    distinct_shingles: NDArray[np.int64],
    settings: FilterSettings,
) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Return each document's `Reason`, and the measured value that broke the rule."""
    unlicensed, chars = np.zeros(len(texts), bool), np.zeros(len(texts))
    if settings.licenses:
        names = licenses.to_pylist()
        refused = {name: not allowed(name, settings.licenses) for name in set(names)}
        unlicensed[:] = [refused[name] for name in names]
    if settings.min_chars:
        chars[:] = pc.utf8_length(texts).to_pylist()
    judged = words.visible >= _JUDGED_CHARS
    symbols = words.symbols / np.maximum(words.visible, 1)
    shingles = np.maximum(np.diff(words.starts) - SHINGLE + 1, 0)
    repetition = (shingles - distinct_shingles) / np.maximum(shingles, 1)
    broken = [
        unlicensed,
        chars < settings.min_chars,
        judged & (symbols > settings.max_symbols),
        judged & (repetition > settings.max_repetition),
    ]
    reasons = [Reason.license, Reason.too_short, Reason.symbols, Reason.repetition]
    scores = np.select(broken, [np.nan, chars, symbols, repetition], np.nan)
    return np.select(broken, reasons).astype(np.uint8), scores
