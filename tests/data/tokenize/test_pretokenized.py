import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.rows import indexed
from reprolm.data.tokenize import pretokenized
from tests.data.tokenize.corpora import megatron_reads, megatron_writes, tokenize, train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"))


def numbered(start, stop):
    return [[[number, 5], [0]] for number in range(start, stop)]


def offer(folder, pairs, dtype=np.uint16):
    source = folder / "ready" / "pile"
    for name, documents in pairs.items():
        megatron_writes(source / name, documents, dtype)
    found = (path for path in source.rglob("*") if path.is_file())
    files.write_manifest(source, {str(p.relative_to(source)): files.sha256(p) for p in found})
    return source


def read(folder, split):
    entries = files.read_manifest(folder / "tokens")["splits"][split].get("pile", [])
    parts = [megatron_reads(folder / "tokens" / entry["path"]) for entry in entries]
    assert [(e["documents"], e["tokens"]) for e in entries] == [
        (len(part), sum(map(len, part))) for part in parts
    ]
    return [document for part in parts for document in part]


@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
def test_the_end_of_the_first_pair_is_held_out_and_the_other_pairs_are_linked(cwd, trained, dtype):
    source = offer(cwd, {"a.v2_text": numbered(1, 301), "more/b": numbered(301, 311)}, dtype)
    tokenize(cwd, trained, {"train/books/part-00000": ["abc"]})
    assert read(cwd, "val") == [[298, 5, 0], [299, 5, 0], [300, 5, 0]]
    assert read(cwd, "train") == [[n, 5, 0] for n in (*range(1, 298), *range(301, 311))]
    assert (cwd / "tokens/train/pile/part-00001.bin").samefile(source / "more/b.bin")
    checksums = files.read_manifest(cwd / "tokens")["files"]
    assert checksums == {name: files.sha256(cwd / "tokens" / name) for name in checksums}


SEQUENCES = st.lists(st.lists(st.integers(0, 799), max_size=3), max_size=3)


@given(st.lists(st.lists(SEQUENCES, max_size=4), max_size=3))
def test_no_token_is_lost_or_lands_in_both_splits(tmp_path_factory, trained, pairs):
    folder, pairs = tmp_path_factory.mktemp("pairs"), [*pairs, numbered(1, 3)]
    offer(folder, {f"{number}": documents for number, documents in enumerate(pairs)})
    tokenize(folder, trained, {})
    kept, held = ([t for ids in read(folder, split) for t in ids] for split in ("train", "val"))
    given = [token for pair in pairs for document in pair for row in document for token in row]
    assert sorted(kept + held) == sorted(given) and held


def test_the_validation_part_is_capped(cwd, trained, monkeypatch):
    monkeypatch.setattr(pretokenized, "VAL_TOKENS", 7)
    offer(cwd, {"a": numbered(1, 701)})
    tokenize(cwd, trained, {})
    assert read(cwd, "val") == [[699, 5, 0], [700, 5, 0]]


@pytest.mark.parametrize("token", [800, -1])
def test_an_id_outside_the_vocabulary_is_refused_with_both_numbers(cwd, trained, token):
    offer(cwd, {"a": numbered(1, 9), "b": [[[799, token, 0]]]}, np.int32)
    with pytest.raises(UserError, match=rf"b\.bin has the id {token}, but the tokenizer has 800"):
        tokenize(cwd, trained, {})


def test_documents_without_end_tokens_get_a_warning(cwd, trained, capsys):
    offer(cwd, {"a": [[[4, 5]], [[6, 7]]]})
    tokenize(cwd, trained, {})
    assert "2 documents but only 0 end tokens" in capsys.readouterr().err


def test_an_index_that_contradicts_itself_is_refused(cwd, trained):
    source = offer(cwd, {"a": numbered(1, 3)})
    indexed.write_index(source / "a", np.dtype("<u2"), np.array([2, 1, 2, 1]), np.array([0, 9, 4]))
    with pytest.raises(UserError, match=r"a\.idx is damaged"):
        tokenize(cwd, trained, {})


def test_one_name_cannot_be_text_and_tokens(cwd, trained):
    offer(cwd, {"a": numbered(1, 3)})
    with pytest.raises(UserError, match="pile is in both"):
        tokenize(cwd, trained, {"train/pile/part-00000": ["abc"]})
