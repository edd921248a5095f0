"""MinHash to find candidate near duplicates, and exact Jaccard similarity to confirm them."""

import numpy as np
from numpy.typing import NDArray

from reprolm.data.filter.compiled import kernels
from reprolm.data.filter.words import Words

SHINGLE = 5
HASHES = 128
# The chance that two documents right at the threshold share a band.
_FOUND = 0.98

# The permutations of datasketch's MinHash(seed=1). RandomState's stream is frozen for ever.
_random = np.random.RandomState(1)
_FACTORS = _random.randint(0, 1 << 31, HASHES, np.uint32) * np.uint32(2) + np.uint32(1)
_TERMS = _random.randint(0, 1 << 32, HASHES, np.uint32)


def sketch(words: Words) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Each document's signature, and its number of distinct shingles."""
    lengths = np.diff(words.starts)
    signatures, counts = np.empty((len(lengths), HASHES), np.uint32), np.empty_like(lengths)
    longest = int(lengths.max(initial=0))
    scratch = np.empty(longest, np.uint64), _table(longest)
    kernels().sketch(
        words.hashes, words.starts, SHINGLE, _FACTORS, _TERMS, *scratch, signatures, counts
    )
    return signatures, counts


def band_rows(similarity: float) -> int:
    """Return the most rows a band can have while pairs at `similarity` are still found."""
    widths = range(1, HASHES + 1)
    return max(rows for rows in widths if (1 - similarity**rows) ** (HASHES // rows) <= 1 - _FOUND)


def band_keys(signatures: NDArray[np.uint32], similarity: float) -> NDArray[np.uint64]:
    """One key for each document and band. Documents with a key in common are candidates."""
    rows = band_rows(similarity)
    bands = HASHES // rows
    keys = np.tile(np.arange(bands, dtype=np.uint64) << np.uint64(32), (len(signatures), 1))
    for row in range(rows):
        keys = (keys ^ signatures[:, row : bands * rows : rows]) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys


def shingles(words: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """One document's distinct shingles."""
    hashes = np.empty(len(words), np.uint64)
    return _distinct(hashes[: kernels().grams(words, SHINGLE, hashes)])


def jaccard(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> float:
    union = len(_distinct(np.concatenate([first, second])))
    return (len(first) + len(second) - union) / max(union, 1)


def _distinct(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return hashes[: kernels().distinct(hashes, _table(len(hashes)))]


def _table(count: int) -> NDArray[np.uint32]:
    # A sparse table is quicker, but a huge document must not take eight times its size.
    return np.empty(max(min(8 * count, 1 << 20), count * 3 // 2 + 1), np.uint32)
