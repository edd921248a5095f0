import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.data.rows import chat_rows
from reprolm.data.rows.layout import POSITIONS
from reprolm.data.rows.packing import arrange
from tests.data.chat import data
from tests.data.chat.data import chat
from tests.data.chat.templates import install
from tests.data.tokenize.corpora import llama_2_style, speeches

PIPELINE = Path(__file__).parents[3] / "pipeline"


@pytest.fixture
def tokenizer(cwd):
    return install()


def numbered(numbers):
    return [{"question": f"Say {n}.", "answer": f"{n}" + "!" * (n % 40)} for n in numbers]


def texts(tokenizer, role="sft", split="train"):
    rows = data.rows(role, split)
    return [tokenizer.decode(ids) for row in rows for ids, _ in data.segments(row)]


def questions(tokenizer, role="sft", split="train"):
    found = texts(tokenizer, role, split)
    return sorted(text.partition("user\n")[2].partition("<|")[0] for text in found)


@given(st.lists(st.integers(1, 50), max_size=80))
def test_each_item_is_in_one_row_and_none_would_fit_an_earlier_one(sizes):
    rows = arrange(sizes, 50)
    assert sorted(item for row in rows for item in row) == list(range(len(sizes)))
    for number, row in enumerate(rows):
        room = 50 - sum(sizes[item] for item in row)
        assert room >= 0
        assert all(sizes[item] > room for later in rows[number + 1 :] for item in later)


def test_rows_are_full_and_the_figures_describe_them(tokenizer):
    words, draw = speeches()[0].split(), random.Random(0)
    said = [" ".join(draw.sample(words, draw.randint(2, 40))) for _ in range(600)]
    figures = data.run(
        {"a": [{"messages": chat(*said[n : n + 2])} for n in range(0, 600, 2)]}, length=512
    )
    rows = data.rows()
    found = [data.segments(row) for row in rows]
    assert all(found) and sum(map(len, found)) == figures["train"] == 300
    assert figures["tokens"] == sum(len(ids) - 1 for row in found for ids, _ in row)
    assert figures["supervised_tokens"] == sum(len(learnt) for row in found for _, learnt in row)
    assert figures["fill"] == round(figures["tokens"] / (512 * len(rows)), 4) >= 0.95


def test_a_long_conversation_is_cut_after_its_last_reply_that_fits(tokenizer):
    messages = chat("One?", "One.", "Two?", "Two.", "Three?", "Three.")
    two = tokenizer.apply_chat_template(messages[:4], return_dict=False)[:-1]
    for length, turns in ((len(two) - 1, 4), (len(two) + 9, 4), (len(two) - 2, 2)):
        assert data.run({"a": [{"messages": messages}]}, length=length)["cut"] == 1
        expected = tokenizer.apply_chat_template(messages[:turns], tokenize=False)
        assert texts(tokenizer) == [expected.removesuffix("\n")]


def test_every_dropped_record_has_its_line_and_reason(tokenizer, capsys):
    long = {"question": "Why? " * 200, "answer": "So."}
    huge = {"question": "Why?", "answer": "So. " * 100_000}
    records = [*numbered([1]), long, {"\x1b[2J": 1}, *numbered([1, 2]), huge]
    figures = data.run({"a": records}, part_rows=2)
    assert [(line["id"], line["reason"]) for line in data.dropped()] == [
        ("a/file:2", "too_long"),
        ("a/file:3", "no_layout"),
        ("a/file:4", "duplicate"),
        ("a/file:6", "too_long"),
    ]
    assert (figures["read"], figures["kept"], figures["dropped"]) == (6, 2, 4)
    assert figures["sources"]["a"]["reasons"] == {"too_long": 2, "no_layout": 1, "duplicate": 1}
    said = capsys.readouterr().err
    assert "2 too_long, such as a/file:2" in said and "\x1b" not in said


def test_a_source_with_nothing_left_fails_the_stage(tokenizer):
    with pytest.raises(UserError, match=r"(?s)none of the 1 records of b.*Raise model.length"):
        data.run({"a": numbered([1]), "b": [{"question": "Why? " * 200, "answer": "So."}]})
    assert not (paths.CHAT / "sft" / files.MANIFEST).exists()


def test_losing_too_much_to_the_length_fails_and_names_one_that_fits(tokenizer):
    long = [{"question": f"Why {n}?", "answer": "So. " * 100 * n} for n in (1, 2)]
    needs = [len(tokenizer.apply_chat_template(chat(*r.values()))["input_ids"]) - 2 for r in long]
    sources = {"a": numbered(range(18)) + long}
    with pytest.raises(UserError, match=r"loses 10.0% of a .2 of 20 records dropped") as caught:
        data.run(sources, length=100, max_lost_share=0.05)
    assert not (paths.CHAT / "sft" / files.MANIFEST).exists()
    enough, whole = map(
        int, re.search(r"Set model.length=(\d+)\D+(\d+)", str(caught.value)).groups()
    )
    assert needs[0] <= enough < needs[0] + 64 and needs[1] <= whole < needs[1] + 64
    assert data.run(sources, length=enough, max_lost_share=0.05)["kept"] == 19
    assert data.run(sources, length=100, max_lost_share=0.1)["kept"] == 18


def test_a_cut_record_is_lost_by_the_share_of_its_replies(tokenizer):
    sources = {"a": [{"messages": chat(*["Hm."] * 7, "So. " * 200)}, *numbered(range(4))]}
    assert data.run(sources, max_lost_share=0.05)["cut"] == 1
    with pytest.raises(UserError, match=r"loses 5.0% of a .* 1 cut at a turn"):
        data.run(sources, max_lost_share=0.04)


@pytest.mark.parametrize("role", ["sft", "align"])
def test_no_secret_is_written_or_printed(tokenizer, capsys, role):
    key, address, named = "AKIA" + "B7" * 8, "ann.lee@harbour.org", "wJal" + "rXUt" * 9
    arguments = json.dumps({"note": f"Use\n{key}", "aws_secret_access_key": named, address: 1})
    turns = [
        {"role": "system", "content": f"Write to {address}."},
        {"role": "user", "content": [{"text": key[:9]}, {"text": key[9:]}]},
        {
            "role": "assistant",
            "thinking": key,
            "tool_calls": [{"name": "f", "arguments": arguments}],
        },
        {"role": "tool", "content": {"to": address}},
    ]
    record = {"messages": turns, "tools": [{"name": "f", "description": address}]}
    record |= {"chosen": f"It is {key}.", "rejected": f"Ask {address}.", key: 1}
    broken = [{address: key, key: 1}, record | {"messages": [{"role": key, "content": "Hi"}]}]
    assert data.run({"a": [record, *broken]}, role, length=1024)["kept"] == 1
    lists = [paths.CHAT / role / "examples.txt", *(paths.CHAT / role).glob("a/*.jsonl")]
    seen = "".join([*texts(tokenizer, role), *map(Path.read_text, lists), *capsys.readouterr()])
    assert "<KEY>" in seen and not [secret for secret in (key, address, named) if secret in seen]
    data.run({"a": [record]}, role, length=1024, mask=[])
    assert all(secret in texts(tokenizer, role)[0] for secret in (key, address, named))


def test_licences_are_those_of_the_row_or_else_of_the_source(tokenizer):
    records = [*map(json.dumps, numbered(range(5)))]
    data.write_raw("sft", "a", "record", records[:3], 9, ["MIT", "GPL-3.0", None], license="MIT")
    data.write_raw("sft", "b", "record", records[3:], 9, license="MIT")
    assert data.stage(["a", "b"], licenses=["mit"])["kept"] == 3
    assert [(line["id"], line["detail"]) for line in data.dropped()] == [
        ("a/file:2", "its licence is GPL-3.0"),
        ("a/file:3", "its licence is unknown"),
    ]
    with pytest.raises(UserError, match=r"(?s)none of the 2 records of b.*sources.b.license"):
        data.stage(["a", "b"], licenses=["GPL-3.0"])


def test_unused_columns_and_unknown_keys_are_named(tokenizer, capsys):
    odd = {"messages": [{"role": "user", "content": "Q"}, {"role": "gpt", "value": "A", "skip": 1}]}
    data.run({"a": [{"question": "Q", "answer": "A", "hint": "H", "blank": ""}, odd]})
    said = capsys.readouterr().err
    assert "a: columns not used: hint." in said
    assert "a turn has the key skip. Set sources.a.rename" in said


def test_a_rename_that_matches_nothing_is_refused(tokenizer):
    records = [*map(json.dumps, [*numbered([1]), {"question": "Q", "answer": "A", "best": "B"}])]
    data.write_raw("sft", "a", "record", records, 1, rename={"Best": "output", "bset": "output"})
    with pytest.raises(UserError, match=r"sources\.a\.rename names bset, but"):
        data.stage(["a"], workers=2)


def test_a_duplicate_goes_whatever_its_shard_source_or_layout(tokenizer):
    again = [{"messages": chat(r["question"], r["answer"])} for r in numbered(range(20, 60))]
    data.run({"z": numbered([*range(40), 3]), "a": again}, val_share=0.3, part_rows=7)
    both = questions(tokenizer) + questions(tokenizer, split="val")
    assert sorted(both) == sorted(f"Say {n}." for n in range(60))
    repeats = {line["id"]: line["detail"] for line in data.dropped()}
    assert repeats["z/file:41"] == "it repeats z/file:4"
    assert repeats["a/file:1"] == "it repeats z/file:21"


def test_more_data_and_other_lengths_move_no_record_across_the_split(tokenizer):
    data.run({"a": numbered(range(200))}, val_share=0.25)
    train, val = set(questions(tokenizer)), set(questions(tokenizer, split="val"))
    assert 30 < len(val) < 70
    data.run({"b": numbered(range(300, -1, -1))}, val_share=0.25, length=100, part_rows=90)
    assert train < set(questions(tokenizer)) and val < set(questions(tokenizer, split="val"))


@pytest.mark.parametrize("role", ["sft", "align"])
def test_no_prompt_is_in_both_splits(tokenizer, role):
    sources = {
        name: [{"prompt": form.format(n), "chosen": name, "rejected": "No."} for n in range(40)]
        for name, form in (("a", "say {}"), ("b", "say {}"), ("c", " SAY  {}"))
    }
    data.run(sources, role, val_share=0.4)
    train, val = ({q.split()[1] for q in questions(tokenizer, role, s)} for s in ("train", "val"))
    assert train and val and not train & val


@pytest.mark.parametrize(
    ("system", "opening"), [("Be brief.", "Topic {}?"), ("Topic {}.", "Hi"), (None, "Hi")]
)
def test_a_dialogue_with_a_record_for_each_turn_is_on_one_side(tokenizer, system, opening):
    dialogues = [
        chat(
            opening.format(n),
            "Yes?",
            f"Topic {n}!",
            "Ah.",
            "More?",
            "No.",
            system=system and system.format(n),
        )
        for n in range(40)
    ]
    data.run(
        {"a": [{"messages": d[: len(d) - n]} for d in dialogues for n in (4, 2, 0)]}, val_share=0.3
    )
    train, val = (texts(tokenizer, split=split) for split in ("train", "val"))
    topics = [set(re.findall(r"Topic \d+", "".join(side))) for side in (train, val)]
    assert 4 < len(topics[1]) < 24 and not topics[0] & topics[1]
    assert not [text for text in val if any(text in other for other in train)]


@pytest.mark.parametrize(("sft", "align"), [(0.1, 0.5), (0.5, 0.1)])
def test_a_pair_is_on_the_side_that_sft_had_its_prompt_on(tokenizer, sft, align):
    data.run({"a": numbered(range(40))}, val_share=sft)
    pairs = [
        {"system": "S", "prompt": f"Say {n}.", "chosen": "A", "rejected": "B"} for n in range(40)
    ]
    data.run({"a": pairs}, "align", val_share=align)
    held_out = set(questions(tokenizer, split="val"))
    assert held_out and set(questions(tokenizer, "align", "val")) == held_out


@pytest.mark.parametrize("share", [1e-9, 1 - 1e-9])
def test_a_small_source_has_both_splits(tokenizer, share):
    figures = data.run({"a": numbered(range(3))}, val_share=share)
    assert (figures["train"], figures["val"]) == ((2, 1) if share < 0.5 else (1, 2))


def test_a_lone_prompt_is_trained_on_with_a_warning(tokenizer, capsys):
    assert data.run({"a": numbered([1])}, val_share=0.5)["train"] == 1
    assert chat_rows.open_chats("sft", "val") == {}
    assert "no validation data" in capsys.readouterr().err


def test_protected_text_is_found_in_any_turn(tokenizer):
    passage, riddle = " ".join(speeches()[1].split()[100:140]), "What has keys but no locks?"
    records = [
        {"question": "Quote him.", "answer": f"He said: {passage.upper()}"},
        {
            "question": "Quote a few words of his, and no more.",
            "answer": " ".join(passage.split()[:15]),
        },
        {"question": riddle.lower(), "answer": "A piano, as everyone knows."},
        {"question": "Is it so?", "answer": "Yes."},
    ]
    data.run({"a": records}, protected=[speeches()[1], riddle, "Yes."])
    assert [(line["id"], line["reason"], line["detail"]) for line in data.dropped()] == [
        ("a/file:1", "protected", "it quotes exam/file:1"),
        ("a/file:3", "protected", "it quotes exam/file:2"),
    ]
    pairs = [{"prompt": "Quote him.", "chosen": "No.", "rejected": r} for r in (passage, "Eh?")]
    assert data.run({"a": pairs}, "align", protected=[speeches()[1]])["reasons"] == {"protected": 1}


def test_a_row_of_pairs_holds_each_chosen_then_its_rejected(tokenizer):
    pairs = [
        {"prompt": chat("Hi", "Hello.", f"Say {n}."), "chosen": f"{n}", "rejected": "No" + "!" * n}
        for n in range(30)
    ]
    odd = [{"prompt": "Q", "chosen": "A", "rejected": other} for other in ("A", "B " * 200)]
    figures = data.run({"a": pairs + odd}, "align", length=150)
    assert figures["reasons"] == {"same_replies": 1, "too_long": 1}
    seen = []
    for row in data.rows("align"):
        found = data.segments(row)
        assert row.shape == (3, 300)
        assert not row[POSITIONS, sum(len(ids) - 1 for ids, _ in found) :].any()
        for halves in zip(found[::2], found[1::2], strict=True):
            seen.append(n := int(tokenizer.decode(halves[0][1][:-1])))
            for (ids, learnt), side in zip(halves, ("chosen", "rejected"), strict=True):
                messages = chat("Hi", "Hello.", f"Say {n}.", pairs[n][side])
                assert ids == tokenizer.apply_chat_template(messages, return_dict=False)[:-1]
                assert tokenizer.decode(learnt) == pairs[n][side] + "<|im_end|>"
    assert sorted(seen) == list(range(30)) and len(data.rows("align")) < 20


def test_the_examples_mark_what_is_learnt(tokenizer):
    data.run({"a": [{"messages": chat("Who?", "我。", "Why?", "So.")}]})
    assert (paths.CHAT / "sft/examples.txt").read_text().partition("\n\n")[2] == (
        "--- a/file:1\n<|im_start|>user\nWho?<|im_end|>\n<|im_start|>assistant\n⟦我。<|im_end|>⟧\n"
        "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n⟦So.<|im_end|>⟧\n\n"
    )


def test_workers_change_no_byte_and_a_dropped_line_no_checksum(tokenizer):
    made = []
    for workers, extra in ((1, []), (2, []), (1, [{}]), (1, numbered([99]))):
        data.run({"a": numbered(range(25)) + extra}, val_share=0.2, part_rows=10, workers=workers)
        manifest = files.read_manifest(paths.CHAT / "sft")
        assert all(files.sha256(paths.CHAT / "sft" / n) == s for n, s in manifest["files"].items())
        made.append((manifest, chat_rows.checksum("sft")))
    assert made[0] == made[1]
    assert made[0][1] == made[2][1] != made[3][1]


def test_an_empty_list_gives_a_manifest_with_no_files(tokenizer):
    assert data.run({}, "align")["read"] == 0
    assert files.read_manifest(paths.CHAT / "align")["files"] == {}
    assert chat_rows.open_chats("align", "train") == {}


def test_rows_of_another_tokenizer_are_refused(tokenizer):
    data.run({"a": numbered([1])})
    install(tokenizer=llama_2_style(), bos="<s>", eos="</s>")
    with pytest.raises(UserError, match="another tokenizer"):
        chat_rows.open_chats("sft", "train")


@pytest.mark.parametrize(("name", "role"), [("demo_chat", "sft"), ("demo_pairs", "align")])
def test_the_demo_data_is_sound(tokenizer, name, role):
    lines = (PIPELINE / "conf" / f"{name}.jsonl").read_bytes().splitlines()
    figures = data.run({name: [*map(json.loads, lines)]}, role, val_share=0.05, max_lost_share=0)
    assert figures["kept"] == len(lines) and figures["val"] >= 3


def test_the_stage_loads_neither_torch_nor_numba():
    code = "import sys, reprolm.data.chat.prepare; print({'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PIPELINE) == b"set()\n"
