import unicodedata

import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from reprolm.data.filter.spelling import respelt, variants

LETTERS = "aeEfi1 éệñÅйάが한국কোொआक़กำ中\ufb01\ufb03²µＧ１ｶﾞ\uf900\U0001d400"
forms = st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"])
pieces = st.builds(unicodedata.normalize, forms, st.text(LETTERS, max_size=6))


@given(st.lists(pieces, max_size=6).map(" ".join))
def test_letters_come_out_in_nfkc_and_arrow_sees_every_text_that_changes(text):
    assert respelt(text) == unicodedata.normalize("NFKC", text)
    assert respelt(text) == text or pc.match_substring_regex([text], variants())[0].as_py()


def test_symbols_and_spaces_stay():
    assert respelt("Acme™\u00a0\ufb01，…") == "Acme™\u00a0fi，…"
