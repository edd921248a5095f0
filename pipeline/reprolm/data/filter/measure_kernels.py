"""The loops behind `measures.py`, compiled by numba. Get them from `compiled.kernels(NAME)`.

This file is imported from a copy in the user's cache, so it imports nothing of ours.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

SPACE, LETTER, MARK, ENDING, DIGIT = 1, 2, 4, 8, 16
"""The bits of a character's class. A mark is punctuation, and an ending closes a sentence."""
_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_NEWLINE, _DOT, _HASH, _BRACE, _DASH, _BANG, _QUERY = b"\n.#{-!?"
_ELLIPSIS, _BULLET = 0x2026, 0x2022


@njit(cache=True, inline="always")
def _mixed(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state ^ value) * _FACTOR
    return state ^ (state >> np.uint64(29))


@njit(cache=True)
def text_hash(text: NDArray) -> np.uint64:
    state = np.uint64(1)
    for point in text:
        state = _mixed(state, np.uint64(point))
    return state


@njit(cache=True, inline="always")
def _slot(table: NDArray, key: np.uint64) -> np.int64:
    """Where a key is in an open hash table of a power of two, or the empty place for it."""
    last = len(table) - 1
    place = np.int64(key >> np.uint64(20)) & last
    while table[place] and table[place] != key:
        place = (place + 1) & last
    return place


@njit(cache=True)
def _table(count: int) -> NDArray:
    size = 4
    while size < 2 * count:
        size *= 2
    return np.zeros(size, np.uint64)


@njit(cache=True)
def _repeats(text: NDArray, newlines: int, classes: NDArray, blank: bool) -> tuple[int, int, int]:
    """Cut at each run of so many newlines. Counts the pieces, the repeated ones, and their size."""
    table = _table(int((text == _NEWLINE).sum()) + 1)
    pieces = repeats = size = start = at = 0
    while at <= len(text):
        end = at
        while at < len(text) and text[at] == _NEWLINE:
            at += 1
        if at - end >= newlines or end == len(text):
            filled = blank
            for point in text[start:end]:
                if filled := filled or not classes[point] & SPACE:
                    break
            if filled:
                key = text_hash(text[start:end]) | np.uint64(1)
                place = _slot(table, key)
                pieces += 1
                if table[place]:
                    repeats, size = repeats + 1, size + end - start
                table[place] = key
            start = at
        if end == len(text):
            break
        at += at == end
    return pieces, repeats, size


@njit(cache=True)
def _grams(hashes: NDArray, ends: NDArray, out: NDArray) -> None:
    """The characters in the commonest 2- to 4-gram, and in repeated 5- to 10-grams.

    `ends` has the summed lengths of the words before each, and then of all.
    """
    grams, table = hashes.copy(), _table(len(hashes))
    counts, firsts = np.zeros(len(table), np.int64), np.zeros(len(table), np.int64)
    for size in range(2, 11):
        total = len(hashes) - size + 1
        for at in range(total):
            grams[at] = _mixed(grams[at] * _FACTOR, hashes[at + size - 1]) | np.uint64(1)
        table[:] = 0
        most = first = chars = at = 0
        while at < total:
            place = _slot(table, grams[at])
            known, table[place] = table[place] != 0, grams[at]
            if size <= 4:
                counts[place] = counts[place] + 1 if known else 1
                firsts[place] = firsts[place] if known else at
                if counts[place] > most or (counts[place] == most and firsts[place] < first):
                    most, first = counts[place], firsts[place]
                    chars = most * (ends[first + size] - ends[first] + size - 1)
            elif known:
                chars += ends[at + size] - ends[at]
                at += size - 1
            at += 1
        out[size - 2] = chars


@njit(cache=True)
def _words(text: NDArray, classes: NDArray, stop_words: NDArray, out: NDArray) -> int:
    """Fill in the n-grams and the measures of words. Returns how many lie between spaces."""
    hashes, ends = np.empty(len(text) // 2 + 1, np.uint64), np.zeros(len(text) // 2 + 2, np.int64)
    count = real = real_chars = lettered = stops = at = 0
    while at < len(text):
        start, some, every, state = at, 0, MARK, np.uint64(1)
        while at < len(text) and not classes[text[at]] & SPACE:
            some, every = some | classes[text[at]], every & classes[text[at]]
            state = _mixed(state, np.uint64(text[at]))
            at += 1
        if at > start:
            hashes[count], ends[count + 1] = state, ends[count] + at - start
            count, lettered = count + 1, lettered + (some & LETTER > 0)
            if not every:
                real, real_chars = real + 1, real_chars + at - start
            for number in range(len(stop_words) if at - start <= 4 else 0):
                stops |= (state == stop_words[number]) << number
        at += 1
    _grams(hashes[:count], ends, out)
    out[:9] /= len(text)
    out[9], out[10], out[11] = real, real_chars / max(real, 1), lettered / max(count, 1)
    out[12] = sum([stops >> number & 1 for number in range(len(stop_words))])
    return max(count, 1)


@njit(cache=True)
def _lines(text: NDArray, classes: NDArray, words: int, out: NDArray) -> None:
    lines = filled = bullets = trailing = punctuated = short = sentences = braces = 0
    longest = alphanumeric = hashes = ellipses = dots = start = 0
    while start < len(text):
        end, first, last, count, own, brace = start, -1, -1, 0, 1, 0
        while end < len(text) and text[end] != _NEWLINE:
            point = text[end]
            dots = dots + 1 if point == _DOT else 0
            ellipses += (dots > 0 and dots % 3 == 0) or point == _ELLIPSIS
            if not classes[point] & SPACE:
                if last < end - 1 or last < 0:
                    count += 1
                    own += last >= 0 and (
                        text[last] == _DOT or text[last] == _BANG or text[last] == _QUERY
                    )
                first, last = end if first < 0 else first, end
                alphanumeric += classes[point] & (LETTER | DIGIT) > 0
                hashes, brace = hashes + (point == _HASH), brace + (point == _BRACE)
            end += 1
        lines, longest, dots = lines + 1, max(longest, end - start), 0
        if count:
            filled, short = filled + 1, short + (end - start <= 30)
            punctuated += classes[text[end - 1]] & ENDING > 0
            bullets += text[first] == _DASH or text[first] == _BULLET
            dotted = last - first >= 2 and (text[last - 2 : last + 1] == _DOT).all()
            trailing += dotted or text[last] == _ELLIPSIS
        if count >= 3:  # C4 leaves shorter lines out.
            sentences, braces = sentences + own, braces + brace
        start = end + 1
    newlines, filled = (text == _NEWLINE).sum(), max(filled, 1)
    out[0], out[1] = hashes / words, ellipses / words
    out[2], out[3] = bullets / lines, trailing / lines
    out[4], out[5], out[6], out[7] = braces, sentences, punctuated / filled, short / filled
    out[8], out[9], out[10] = newlines / words, longest, (len(text) - newlines) / lines
    out[11] = alphanumeric / len(text)


@njit(cache=True)
def measure(text: NDArray, classes: NDArray, stop_words: NDArray, out: NDArray) -> None:
    """Fill `out` for the code points of one document, in the order of `measures.NAMES`."""
    start, end = 0, len(text)
    while start < end and classes[text[start]] & SPACE:
        start += 1
    while start < end and classes[text[end - 1]] & SPACE:
        end -= 1
    pieces, repeats, size = _repeats(text[start:end], 2, classes, True)
    out[0], out[1] = repeats / pieces, size / len(text)
    pieces, repeats, size = _repeats(text, 1, classes, True)
    out[2], out[3] = repeats / pieces, size / len(text)
    out[4] = _repeats(text, 1, classes, False)[2] / max(len(text) - (text == _NEWLINE).sum(), 1)
    _lines(text, classes, _words(text, classes, stop_words, out[5:18]), out[18:])
