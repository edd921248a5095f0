"""What the rule sets measure in a document. A word here is what lies between spaces."""

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reprolm.data.filter.compiled import kernels

KERNELS = "measure_kernels"
NAMES = (
    "repeated_paragraphs", "repeated_paragraph_chars", "repeated_lines", "repeated_line_chars",
    "copied_line_chars",
    *(f"top_{n}_gram" for n in range(2, 5)), *(f"repeated_{n}_grams" for n in range(5, 11)),
    "words", "word_length", "lettered_words", "stop_words",
    "hashes", "ellipses", "bullet_lines", "ellipsis_lines", "braces", "sentences",
    "punctuated_lines", "short_lines", "newlines", "longest_line", "line_length", "alphanumeric",
)  # fmt: skip
_STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
_ENDINGS = ".!?։؟۔।॥።‼‽⁇⁈⁉。！．？｡"
# A line with any of these is hardly prose.
_CODE_LINE = (
    r"(?m)^(?:[ \t]*(?:#include|#!|//|/\*|\*/|\"\"\""
    r"|import \w|from [\w.]+ import |def |class \w+[:(])"
    r"|.*(?:[;{}(\[]$|\w\(\S*\)|\w\([\w'\"]| [-+*/|:!=<>]?= |\w_\w|->|::|</\w)).*$"
)
_LEAST_CODE = 0.3


def measured(texts: pa.Array) -> dict[str, NDArray[np.float64]]:
    """Each measure, for each of these documents."""
    found, measure = np.zeros((len(texts), len(NAMES))), kernels(KERNELS).measure
    for text, out in zip(texts, found, strict=True):
        measure(_points(text.as_py() or " "), _classes(), _stop_hashes(), out)
    filler = pc.count_substring_regex(texts, "(?i)lorem ipsum").to_numpy().astype(float)
    return dict(zip(NAMES, found.T, strict=True)) | {"lorem_ipsum": filler}


def is_code(texts: pa.Array, surely: bool = False) -> NDArray[np.bool_]:
    """Whether each looks like a program, by the share of its lines that do.

    With `surely`, a long line counts as prose, although it may be minified code.
    """
    heads = pc.utf8_slice_codeunits(texts, 0, 32_768)
    lines, code = (
        pc.count_substring_regex(heads, each).to_numpy() for each in (r"\S.*", _CODE_LINE)
    )
    found = code >= _LEAST_CODE * np.maximum(lines, 1)
    if surely and found.any():
        found[found] = is_code(pc.replace_substring_regex(heads.filter(found), ".{200,}", "prose"))
    return found


def _points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


@cache
def _stop_hashes() -> NDArray[np.uint64]:
    return np.array([kernels(KERNELS).text_hash(_points(word)) for word in _STOP_WORDS], np.uint64)


@cache
def _classes() -> NDArray[np.uint8]:
    """The class of each code point. Past the first two planes there is little but Han."""
    own = kernels(KERNELS)
    by_category = {"L": own.LETTER, "N": own.DIGIT, "P": own.MARK, "Z": own.SPACE}
    classes = np.full(0x110000, own.LETTER, np.uint8)
    categories = map(unicodedata.category, map(chr, range(0x20000)))
    classes[:0x20000] = [by_category.get(category[0], 0) for category in categories]
    for point, character in enumerate(map(chr, range(0xA0))):
        if not character.isalnum():
            classes[point] = own.SPACE if character.isspace() else own.MARK
    classes[_points(_ENDINGS)] |= own.ENDING
    return classes
