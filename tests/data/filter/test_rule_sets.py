"""`web`, `code`, the user's own rules, languages and the classifier."""

import inspect
import random
import textwrap
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprolm.core.errors import UserError
from reprolm.data.filter import measures
from reprolm.data.filter.rule_sets import SourceRules
from tests.data.filter.conftest import prose
from tests.data.tokenize.corpora import speeches

ENGLISH = (
    "The harbour was quiet that morning, and the boats lay still at their moorings. A few gulls "
    "circled over the market, where the first traders had begun to set out their stalls. Nobody "
    "seemed to be in any hurry. By nine the fog had lifted enough to show the far shore. Then the "
    "ferry sounded its horn, and the whole town woke up with it."
)
GERMAN = (
    "Der Hafen war an diesem Morgen ruhig, und die Boote lagen still an ihren Plätzen. Einige "
    "Möwen kreisten über dem Markt, wo die ersten Händler ihre Stände aufbauten."
)
CHINESE = "那天早晨港口很安静。几只海鸥在市场上空盘旋。第一批商贩已经开始摆摊。似乎没有人着急。" * 2
CODE = inspect.getsource(textwrap.dedent)


def test_each_drop_names_its_rule_and_value_and_other_text_is_spared(run_filter):
    junk = {
        "min_words": ("Click here to read the rest of this story.", 9),
        "max_repeated_lines": (ENGLISH + "\nBuy now" * 4, 3 / 5),
        "max_hashes": (ENGLISH + "".join(f" #tag{c}" for c in "abcdefghij"), 10 / 75),
        "max_lorem_ipsum": (ENGLISH + " Lorem ipsum dolor.", 1),
        "max_braces": (ENGLISH + " Dear {name} and all.", 1),
        "min_sentences": (ENGLISH.replace(". ", "; ", 2), 3),
    }
    texts = [text for text, _ in junk.values()] + [ENGLISH, GERMAN, CHINESE, CODE]
    assert len(ENGLISH.split()) == 65
    filtered = run_filter(texts, rules={"a": SourceRules(["web"])}, similarity=None)
    assert filtered.dropped == {f"a/{n}": ("web", rule) for n, rule in enumerate(junk)}
    assert list(filtered.scores.values()) == pytest.approx([value for _, value in junk.values()])
    limits = {"min_sentences": 3, "max_braces": None}
    relaxed = run_filter(texts, rules={"a": SourceRules(["web"])}, similarity=None, limits=limits)
    assert list(relaxed.dropped) == ["a/0", "a/1", "a/2", "a/3"]
    assert not run_filter(texts, similarity=None).dropped


def test_code_rules_drop_what_is_minified_or_data(run_filter):
    texts = [CODE, "x=1;" * 251, ("y = 2; " * 15 + "\n") * 3, "[[ 1 ]]\n" * 9]
    settings = {"rules": {"a": SourceRules(["code"])}, "max_repetition": 1}
    rules = [rule for _, rule in run_filter(texts, **settings).dropped.values()]
    assert rules == ["max_longest_line", "max_line_length", "min_alphanumeric"]


@given(st.lists(st.sampled_from(["a ", "bb ", "the ", "é中 ", "... ", "\n", "\n\n"]), min_size=1))
def test_measures_equal_their_definitions_in_plain_python(pieces):
    text = "".join(pieces)
    found = {name: values[0] for name, values in measures.measured(pa.array([text])).items()}
    words, lines = text.split(), [line for line in text.split("\n") if line.strip()]
    pairs = Counter(f"{one} {other}" for one, other in pairwise(words))
    pair, count = pairs.most_common(1)[0] if pairs else ("", 0)
    seen, at, repeated = set(), 0, 0
    while len(gram := tuple(words[at : at + 5])) == 5:
        repeated += len("".join(gram)) * (gram in seen)
        at += 5 if gram in seen else 1
        seen.add(gram)
    copied = sum(map(len, lines)) - sum(map(len, set(lines)))
    expected = {
        "words": sum(word != "..." for word in words),
        "top_2_gram": len(pair) * count / len(text),
        "repeated_5_grams": repeated / len(text),
        "copied_line_chars": copied / max(len(text.replace("\n", "")), 1),
        "ellipses": text.count("...") / max(len(words), 1),
        "longest_line": max(map(len, text.split("\n"))),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_only_text_that_is_surely_in_another_language_goes(run_filter):
    texts = [ENGLISH, GERMAN + "\x01", CHINESE, CODE, "Guten Tag", f"{GERMAN}\n{CHINESE * 2}"]
    filtered = run_filter(texts, languages=["zh"], similarity=None)
    assert filtered.dropped == {"a/0": ("language", "en"), "a/1": ("language", "de")}
    assert set(filtered.figures["sources"]["a"]["languages"]) == {
        *("en", "de", "zh", "code", "unknown")
    }


@pytest.mark.parametrize(
    ("body", "message"), [("1 / 0", "raised ZeroDivisionError"), ("None", "returned a NoneType")]
)
def test_a_rule_that_fails_or_does_not_answer_stops_the_filter(run_filter, body, message):
    own = {"own.py:keeps": f"def keeps(text): return {body}"}
    with pytest.raises(UserError, match=f"own.py:keeps {message}"):
        run_filter([ENGLISH], rules={"a": SourceRules(list(own), own)})


def test_the_classifier_keeps_the_share_that_is_most_like_the_good(run_filter):
    chance, text = random.Random(0), " ".join(speeches()).split()
    good = [" ".join(text[at : at + 80]) for at in range(0, 4800, 80)]
    spam = ["buy", "cheap", "click", "free", "now", "offer", "the", "win", "of"]
    bad = [" ".join(chance.choices(spam, k=80)) for _ in range(60)]
    settings = {"examples": (good[:40], bad[:40]), "part_rows": 7, "similarity": None}
    filtered = run_filter(good[40:] + bad[40:], **settings)
    assert filtered.dropped == {f"a/{n}": ("quality", None) for n in range(20, 40)}
    assert filtered.figures["quality"]["auc"] == 1
    settings["examples"] = good[39::-1], bad[39::-1]
    assert run_filter(good[40:] + bad[40:], workers=2, **settings).checksums == filtered.checksums
    # Labels that mean nothing must not look learnt, as they would on the training examples.
    mixed = chance.sample(good, len(good))
    noise = run_filter([prose(0)], examples=(mixed[:30], mixed[30:]))
    assert noise.figures["quality"]["auc"] < 0.75
