import textwrap

from reprolm.data.field_break import FIELD_BREAK
from reprolm.data.filter import shuffle
from tests.data.filter.conftest import chinese, prose, words

BOOK = words(0, 400)
PROTECTED = [prose(90, 50), " ".join(BOOK), chinese(0, 300)]


def around(*passages, seed=1):
    """A long document that holds the passages far apart."""
    filler = (prose(f"{seed}y{number}", 500) for number in range(len(passages) + 1))
    return " ".join(piece for pair in zip(filler, (*passages, ""), strict=True) for piece in pair)


def quote(start, length):
    return " ".join(BOOK[start : start + length])


def test_a_copy_goes_whatever_its_case_punctuation_and_line_breaks(run_filter):
    disguised = "\r\n".join(textwrap.wrap(", ".join(BOOK).upper(), 60))
    result = run_filter([prose(1), disguised], PROTECTED)
    assert result.dropped == {"a/1": ("protected", "secret/1")}
    assert result.scores == {"a/1": 400}


def test_a_long_quotation_goes_and_a_stock_phrase_stays(run_filter):
    texts = [around(quote(100, length), seed=length) for length in (12, 13, 29, 30, 200)]
    result = run_filter(texts, PROTECTED)
    assert result.dropped == dict.fromkeys(["a/3", "a/4"], ("protected", "secret/1"))
    assert result.scores == {"a/3": 30, "a/4": 200}
    assert set(run_filter(texts, PROTECTED, quote_words=13).texts()) == {"a/0"}


def test_stock_phrases_do_not_add_up(run_filter):
    apart = around(quote(0, 15), quote(100, 15), quote(200, 15))
    chanted = around(" and ".join([quote(0, 15)] * 5), seed=2)
    assert run_filter([apart, chanted], PROTECTED).dropped == {}


def test_a_row_of_zeros_is_no_quotation(run_filter):
    zeros = "0, " * 100
    assert run_filter([around(zeros)], [around(zeros, seed=2)]).dropped == {}


def test_a_quotation_with_changed_words_goes(run_filter):
    edited = " ".join("other" if at % 20 == 19 else word for at, word in enumerate(BOOK[:60]))
    assert set(run_filter([prose(2), around(edited)], PROTECTED).dropped) == {"a/1"}


def test_chinese_is_matched_by_character(run_filter):
    passage = "，\n".join(textwrap.wrap(PROTECTED[2][50:110], 7))
    texts = [chinese(1, 900) + passage + chinese(2, 50)]
    texts.append(chinese(3, 900) + PROTECTED[2][50:70] + chinese(4, 900))
    assert run_filter(texts, PROTECTED).dropped == {"a/0": ("protected", "secret/2")}


def test_a_short_question_goes_even_when_a_longer_text_holds_it_too(run_filter):
    result = run_filter([prose(2), around(quote(10, 16))], [*PROTECTED, quote(10, 16)])
    assert result.dropped == {"a/1": ("protected", "secret/3")}


def test_a_question_goes_when_either_side_has_it_from_a_pdf(run_filter):
    typed = f"{quote(0, 9)} first caf\u00e9 {quote(9, 9)}"
    from_pdf = f"{quote(0, 9)} \ufb01rst cafe\u0301 {quote(9, 9)}"
    for document, protected in (typed, from_pdf), (from_pdf, typed):
        assert set(run_filter([prose(2), around(document)], [protected]).dropped) == {"a/1"}


def test_a_question_goes_without_the_other_fields_of_its_record(run_filter):
    fields = [quote(0, 21), "astronomy", *(quote(start, 7) for start in (50, 60, 70, 80))]
    stock = f"{quote(50, 7)} {quote(60, 7)}"
    result = run_filter([around(quote(0, 21)), around(stock, seed=2)], [FIELD_BREAK.join(fields)])
    assert result.dropped == {"a/0": ("protected", "secret/0")}


def test_a_short_document_that_is_all_quotation_goes(run_filter):
    assert set(run_filter([prose(1), quote(10, 14)], PROTECTED).dropped) == {"a/1"}


def test_a_text_under_13_words_matches_only_its_whole_copy(run_filter, capsys):
    result = run_filter(["WHAT is love", around("what is love"), "what is"], ["What is love?", ""])
    assert result.dropped == {"a/0": ("protected", "secret/0")}
    assert "2 protected texts have under 13 words" in capsys.readouterr().err


def test_no_match_spans_two_documents(run_filter):
    texts = [f"{prose(1)} {quote(0, 10)}", f"{quote(10, 10)} {prose(2)}"]
    assert run_filter(texts, PROTECTED, quote_words=13).dropped == {}
    assert run_filter([quote(0, 20)], [quote(0, 10), quote(10, 10)]).dropped == {}


def test_an_index_of_many_runs_finds_every_text(run_filter, monkeypatch):
    monkeypatch.setattr(shuffle, "RUN_RECORDS", 200)
    monkeypatch.setattr(shuffle, "FAN_IN", 4)
    secrets = [prose(seed, 40) for seed in range(100, 160)]
    result = run_filter([*(f"{prose(1)} {text}" for text in secrets), prose(1)], secrets, 7)
    assert result.dropped == {f"a/{n}": ("protected", f"secret/{n}") for n in range(60)}
    assert result.figures["protected"]["ngrams"] == 60 * 28


def test_the_stage_says_when_nothing_is_protected(run_filter, capsys):
    run_filter([prose(1)])
    assert "nothing is protected" in capsys.readouterr().err
    run_filter([prose(1)], PROTECTED)
    assert "nothing is protected" not in capsys.readouterr().err
    run_filter([prose(1)], ["...", ""])
    assert "hold no words" in capsys.readouterr().err
