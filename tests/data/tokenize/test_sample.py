from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from reprolm.data.tokenize import clean, pieces, sample
from tests.data.tokenize.corpora import speeches, write_clean


def draw(folder, parts, limit):
    return list(sample.across_sources(clean.parts(write_clean(folder, parts), "train"), limit))


def test_sources_get_equal_shares_and_a_small_one_gives_all_it_has(cwd):
    parts = {
        "train/huge/part-00000": ["h" * 100] * 900,
        "train/large/part-00000": ["l" * 100] * 90,
        "train/small/part-00000": ["s" * 100] * 4,
        "val/small/part-00000": ["v" * 100] * 4,
    }
    letters = Counter(b"".join(draw(cwd, parts, 10_000)).decode())
    assert letters == {"h": 4_800, "l": 4_800, "s": 400}


def test_a_sample_reaches_every_part_before_it_finishes_one(cwd):
    parts = {f"train/a/part-{n:05}": [letter * 10] * 40 for n, letter in enumerate("vwxyz")}
    assert Counter(b"".join(draw(cwd, parts, 200)).decode()) == dict.fromkeys("vwxyz", 40)


def test_a_corpus_under_the_cap_is_read_exactly_once(cwd):
    drawn = draw(cwd, {"train/a/part-00000": speeches(), "train/a/part-00001": ["你好"]}, 10**9)
    assert Counter(b"".join(drawn)) == Counter("".join([*speeches(), "你好"]).encode())


def test_the_cap_cuts_no_character_in_half(cwd):
    assert b"".join(draw(cwd, {"train/a/part-00000": ["你好" * 10]}, 10)).decode() == "你好你"


@given(st.text("ab 1.\n你，é😀", max_size=80), st.integers(4, 12))
def test_pieces_are_bounded_valid_text_that_adds_up(text, size):
    cut = list(pieces.cut(text.encode(), size))
    assert "".join(piece.decode() for piece in cut) == text
    assert max(map(len, cut)) <= 2 * size
