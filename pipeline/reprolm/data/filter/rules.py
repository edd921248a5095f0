"""The quality and licence rules, which look at one document at a time, and secret masking."""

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
    """Why a document was dropped. The first that applies is the one recorded."""

    kept = 0
    removed = 1
    license = 2
    too_short = 3
    symbols = 4
    repetition = 5
    protected = 6
    exact_duplicate = 7
    near_duplicate = 8


UNKNOWN_LICENSE = "unknown"
# A share of fewer characters says nothing: `});` is good code.
_JUDGED_CHARS = 100

_KEYS = (
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"\bLTAI[A-Za-z0-9]{12,20}\b",  # Alibaba Cloud
    r"\bAIza[\w-]{35}",  # Google
    r"\bgh[pousr]_[A-Za-z0-9]{36,}|\bgithub_pat_\w{22,}|\bglpat-[\w-]{20,}",
    r"\bhf_[A-Za-z0-9]{34,}",
    r"\bsk-(?:(?:proj|ant|svcacct)-[\w-]{32,}|[A-Za-z0-9]{32,})|\b[sr]k_live_[A-Za-z0-9]{24,}",
    r"\bxox[abprs]-[A-Za-z0-9-]{10,}",  # Slack
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=:,\\-]+?-----END [A-Z ]*PRIVATE KEY-----",
)
_MASKS = {
    "emails": (r"[\w.%+-]+@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}", "email@example.com"),
    "keys": ("|".join(_KEYS) + r"|(?i:(aws_secret_access_key\W{1,6}))[\w/+]{40}", r"\1<KEY>"),
}


def masked(texts: pa.Array, settings: FilterSettings) -> pa.Array:
    """Replace the email addresses or keys that `filter.mask` asks for with placeholders."""
    for kind, (pattern, placeholder) in _MASKS.items():
        if kind in settings.mask:
            texts = pc.replace_substring_regex(texts, pattern, placeholder)
    return texts


def allowed(license: str | None, licenses: list[str]) -> bool:
    """Return whether `licenses` admits this one. "A OR B" needs either; other lists need all."""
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
