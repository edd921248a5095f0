import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.rows import indexed
from reprolm.data.tokenize import build, encoder
from reprolm.data.tokenize.encoder import Encoder
from reprolm.hub.published import TOKENIZER_FILES
from tests.data.tokenize import corpora
from tests.data.tokenize.corpora import AWKWARD, megatron_reads, publish, speeches, tokenize
from tests.hub import cached

PART = "train/a/part-00000"
QWEN_2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def plain(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    return tokenizer


def adopted(folder, tokenizer, eos="<|endoftext|>"):
    build.adopt(publish(folder / "published", tokenizer, eos_token=eos), folder / "adopted")
    return folder / "adopted"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return corpora.train(tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="module")
def kinds(tmp_path_factory, trained):
    qwen, odd = plain(trained), plain(trained)
    qwen.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(Regex(QWEN_2), "isolated")
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    qwen.pre_tokenizer = pre_tokenizers.Sequence([split, bytes_only])
    qwen.add_tokens(["<think>"])
    odd.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split("e", "isolated"), bytes_only])
    return {
        "trained": trained,
        "qwen": adopted(tmp_path_factory.mktemp("qwen"), qwen),
        "llama": adopted(tmp_path_factory.mktemp("llama"), corpora.llama_2_style(), "</s>"),
        "odd": adopted(tmp_path_factory.mktemp("odd"), odd),
    }


def test_megatron_reads_each_document_back_with_one_end_token(cwd, trained):
    texts = [*AWKWARD, *speeches()]
    figures = tokenize(cwd, trained, {PART: texts, "val/a/part-00000": ["abc"]})
    documents, tokenizer = megatron_reads(cwd / "tokens" / PART), plain(trained)
    assert [tokenizer.decode(ids[:-1], skip_special_tokens=False) for ids in documents] == texts
    assert all(ids[-1] == 0 and min(ids[:-1], default=3) >= 3 for ids in documents)

    manifest, tokens = files.read_manifest(cwd / "tokens"), sum(map(len, documents))
    assert manifest["splits"]["train"] == {"a": [{"path": PART, "documents": 17, "tokens": tokens}]}
    assert (manifest["eos"], manifest["tokenizer"]) == (0, files.sha256(trained / "tokenizer.json"))
    written = {
        str(p.relative_to(cwd / "tokens")): files.sha256(p) for p in cwd.glob("tokens/*/*/*")
    }
    assert manifest["files"] == written
    all_tokens = tokens + len(tokenizer.encode("abc").ids) + 1
    bytes_per_token = len("".join([*texts, "abc"]).encode()) / all_tokens
    assert figures["sources"]["a"]["bytes_per_token"] == round(bytes_per_token, 3)


@pytest.mark.parametrize(("kind", "fast"), [("trained", 1), ("qwen", 1), ("llama", 1), ("odd", 0)])
def test_ids_are_those_of_tokenizers_whichever_library_encodes(cwd, kinds, capsys, kind, fast):
    texts = [*AWKWARD[:-1], *speeches(), "<think> 1,234", "<|im_end|>"]
    figures = tokenize(cwd, kinds[kind], {PART: texts})
    eos = files.read_manifest(cwd / "tokens")["eos"]
    expected = [[*row.ids, eos] for row in plain(kinds[kind]).encode_batch(texts)]
    assert megatron_reads(cwd / "tokens" / PART) == expected
    assert figures["shards"] == {"gigatoken": fast, "tokenizers": 1 - fast}
    assert ("because gigatoken cannot load" in capsys.readouterr().err) == (not fast)


def test_a_quoted_end_token_cannot_be_reached_by_merges(cwd, kinds):
    tokenizer, text = plain(kinds["llama"]), "x</s>"
    assert 2 in tokenizer.encode(text).ids
    tokenize(cwd, kinds["llama"], {PART: [text]})
    [[start, *ids, end]] = megatron_reads(cwd / "tokens" / PART)
    assert (start, tokenizer.decode(ids), end) == (1, text, 2)


def test_a_tokenizer_that_cannot_keep_its_end_token_apart_is_refused(cwd):
    unigram = Tokenizer(models.Unigram([("<unk>", 0.0), ("</s>", 0.0), ("a", -1.0)], 0))
    with pytest.raises(UserError, match="Unigram tokenizer reads the text </s> as its end token"):
        tokenize(cwd, adopted(cwd, unigram, "</s>"), {PART: ["a"]})


def test_a_shard_is_redone_when_a_late_sample_differs(cwd, trained, monkeypatch, capsys):
    def faulty(self):
        return lambda text: self.reference(text.replace(b"late", b"wrong"))

    monkeypatch.setattr(Encoder, "fast", faulty)
    texts = ["early"] * 8 + ["late"]
    tokenize(cwd, trained, {PART: texts})
    assert plain(trained).decode_batch(megatron_reads(cwd / "tokens" / PART)) == texts
    assert "because gigatoken gave other ids" in capsys.readouterr().err


def test_a_large_vocabulary_is_stored_whole(cwd, trained):
    tokenizer = plain(trained)
    tokenizer.add_tokens([f"<{number}>" for number in range(800, 70_001)])
    tokenize(cwd, adopted(cwd, tokenizer), {PART: ["<65535><65536><70000>"]})
    assert megatron_reads(cwd / "tokens" / PART) == [[65_535, 65_536, 70_000, 0]]


@pytest.mark.parametrize("kind", ["trained", "qwen", "llama"])
def test_a_long_document_has_the_ids_of_its_whole_text(cwd, kinds, monkeypatch, kind):
    monkeypatch.setattr(encoder, "PIECE_BYTES", 100)
    text = speeches()[0] + "敏捷的狐狸，跳过了懒狗。" * 100 + 'if (a)\n  "b", 12.5;\r\n' * 100
    tokenize(cwd, kinds[kind], {PART: [text]})
    assert megatron_reads(cwd / "tokens" / PART)[0][:-1] == plain(kinds[kind]).encode(text).ids


@pytest.mark.parametrize("kind", ["trained", "llama"])
def test_a_long_run_with_no_word_end_still_comes_back(cwd, kinds, monkeypatch, kind):
    monkeypatch.setattr(encoder, "PIECE_BYTES", 10)
    texts = ["the" * 99, "😀" * 99, " " * 99, "\n" * 99]
    tokenize(cwd, kinds[kind], {PART: texts})
    assert plain(kinds[kind]).decode_batch(megatron_reads(cwd / "tokens" / PART)) == texts


@given(st.lists(st.lists(st.text() | st.sampled_from(AWKWARD)).map("".join), max_size=4))
def test_any_text_is_encoded_as_tokenizers_does_it(trained, texts):
    ours, lengths = Encoder(trained), []
    chunks = ours.documents(ours.fast(), [text.encode() for text in texts], lengths)
    ids = [token for chunk in chunks for token in chunk.tolist()]
    expected = [[*row.ids, 0] for row in plain(trained).encode_batch(texts)]
    assert ids == [token for row in expected for token in row]
    assert lengths == [len(row) for row in expected]


def test_workers_and_place_do_not_change_the_bytes(cwd, trained):
    parts = {f"train/{'ab'[n % 2]}/part-{n:05}": speeches()[n::5] for n in range(5)}
    for workers in (1, 2):
        tokenize(cwd / str(workers), trained, parts, workers)
    one, two = ([p.read_bytes() for p in sorted(cwd.glob(f"{n}/tokens/**/*.*"))] for n in (1, 2))
    assert one == two and len(one) == 11


def test_an_empty_corpus_gives_an_empty_manifest(cwd, trained):
    assert tokenize(cwd, trained, {})["train_tokens"] == 0
    assert files.read_manifest(cwd / "tokens")["splits"] == {"train": {}, "val": {}}


def test_a_damaged_part_fails_by_name(cwd, trained, monkeypatch):
    corpus = corpora.write_clean(cwd / "clean", {PART: speeches()})
    os.truncate(corpus / f"{PART}.parquet", 1000)
    monkeypatch.setattr(corpora, "write_clean", lambda *_: corpus)
    with pytest.raises(UserError, match=r"part-00000\.parquet cannot be read.*dvc checkout"):
        tokenize(cwd, trained, {})


@pytest.mark.slow
def test_every_character_is_classed_as_tokenizers_classes_it(cwd):
    # Merging a space or a letter with any byte makes the ids show where the words were split.
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(first, byte) for first in "a1!" for byte in alphabet]
    tokens = [*alphabet, *map("".join, merges), "<|endoftext|>"]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    ours = Encoder(adopted(cwd, tokenizer))
    encode = ours.fast()
    codes = (*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000))
    texts = ("a{0} 1{0} !{0}".format(chr(code)).encode() for code in codes)
    # One disputed character would send its whole batch to the reference, and so hide the rest.
    texts = [text for text in texts if not encoder._disputed(text)]
    assert len(texts) > 200_000
    for start in range(0, len(texts), 100):
        text = b"\n".join(texts[start : start + 100])
        assert np.array_equal(encode(text), ours.reference(text)), text.decode()
    newer = "a\u088f 1\u088f !\u088f".encode()  # A letter since Unicode 17.
    assert np.array_equal(encode(newer), ours.reference(newer))


PEAK = """
import re, sys
from pathlib import Path
from reprolm.data.tokenize.shards import Task, encode_part
result = encode_part(Task(Path(sys.argv[1]), Path(sys.argv[2]), ""), Path.cwd())
print(result["bytes"], re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.slow
def test_one_document_of_100_mb_needs_a_few_times_its_size(cwd, trained):
    text = ("".join(speeches()) * 1000)[:100_000_000]
    part = corpora.write_clean(cwd, {PART: [text]}) / f"{PART}.parquet"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", PEAK, part, trained], env=environment)
    size, peak_kb = map(int, printed.split())
    assert size == 100_000_000 and peak_kb < 800_000
    tokens = indexed.read_tokens(cwd / "ids")
    assert np.flatnonzero(tokens == 0).tolist() == [len(tokens) - 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"],
)
def test_a_published_tokenizer_gives_the_ids_of_its_own_class(cwd, name):
    from transformers import AutoTokenizer

    folder = cached.download(name, TOKENIZER_FILES)
    build.adopt(folder, cwd / "adopted")
    texts = [*AWKWARD, *speeches()]
    tokenize(cwd, cwd / "adopted", {PART: texts})
    theirs, ours = map(AutoTokenizer.from_pretrained, (folder, cwd / "adopted"))
    expected = theirs(texts, split_special_tokens=True).input_ids
    assert megatron_reads(cwd / "tokens" / PART) == [[*r, theirs.eos_token_id] for r in expected]
    assert ours(texts, split_special_tokens=True).input_ids == expected
    assert theirs.chat_template in (None, ours.chat_template)
