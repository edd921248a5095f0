"""The rules of the sets `web` and `code`, with their published limits.

`web` has those of Gopher (Rae et al., 2021), C4 (Raffel et al., 2020) and FineWeb (Penedo et al.,
2024), and `code` those of StarCoder (Li et al., 2023). A rule's name is `min_` or `max_` and the
measure of `measures.py` that it bounds. A document goes for the first that it breaks.
"""

WEB = {
    # Gopher's on length go first, as a short text would seem repetitive.
    "min_words": 50,
    "max_words": 100_000,
    # Gopher, on repetition.
    "max_repeated_paragraphs": 0.3,
    "max_repeated_paragraph_chars": 0.2,
    "max_repeated_lines": 0.3,
    "max_repeated_line_chars": 0.2,
    "max_top_2_gram": 0.2,
    "max_top_3_gram": 0.18,
    "max_top_4_gram": 0.16,
    **{f"max_repeated_{n}_grams": (20 - n) / 100 for n in range(5, 11)},
    # Gopher, on quality.
    "min_word_length": 3,
    "max_word_length": 10,
    "max_hashes": 0.1,
    "max_ellipses": 0.1,
    "max_bullet_lines": 0.9,
    "max_ellipsis_lines": 0.3,
    "min_lettered_words": 0.8,
    "min_stop_words": 2,
    # C4.
    "max_lorem_ipsum": 0,
    "max_braces": 0,
    "min_sentences": 5,
    # FineWeb.
    "min_punctuated_lines": 0.12,
    "max_short_lines": 0.67,
    "max_copied_line_chars": 0.01,
    "max_newlines": 0.3,
}
CODE = {"max_longest_line": 1000, "max_line_length": 100, "min_alphanumeric": 0.25}
LIMITS: dict[str, float] = WEB | CODE
# The others count words between spaces, or have limits that were set for English.
IN_ANY_LANGUAGE = [name for name in WEB if "repeated_paragraph" in name or "repeated_line" in name]
IN_ANY_LANGUAGE += ["max_bullet_lines", "max_ellipsis_lines", "max_lorem_ipsum"]
