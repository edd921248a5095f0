import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprolm.core.errors import UserError
from reprolm.data.rows import indexed
from tests.data.tokenize.corpora import megatron, megatron_reads, megatron_writes


def write(prefix, documents, dtype):
    np.array([token for ids in documents for token in ids], dtype).tofile(f"{prefix}.bin")
    indexed.write_index(prefix, dtype, np.array([len(ids) for ids in documents]))


@pytest.mark.parametrize("vocab_size", [259, 65_499, 65_500, 70_001])
def test_the_type_of_the_ids_is_the_one_that_megatron_picks(vocab_size):
    assert indexed.dtype_for(vocab_size) == megatron().DType.optimal_dtype(vocab_size)


@given(st.data(), st.sampled_from([65_499, 70_001]))
def test_a_pair_has_the_bytes_that_megatron_writes(tmp_path_factory, data, vocab_size):
    ids = st.lists(st.integers(vocab_size - 5_000, vocab_size - 1), max_size=6)
    documents = data.draw(st.lists(ids, min_size=1, max_size=6))
    folder, dtype = tmp_path_factory.mktemp("pair"), indexed.dtype_for(vocab_size)
    write(folder / "ours", documents, dtype)
    megatron_writes(folder / "theirs.v1", [[ids] for ids in documents], dtype.type)
    for end in ("bin", "idx"):
        assert (folder / f"ours.{end}").read_bytes() == (folder / f"theirs.v1.{end}").read_bytes()
    tokens = indexed.read_tokens(folder / "theirs.v1")
    assert tokens.tolist() == [token for ids in documents for token in ids]
    assert not tokens.flags.writeable


def test_ids_past_65535_come_back(cwd):
    documents = [[65_535, 65_536], list(range(65_535, 70_001))]
    write(cwd / "a", documents, indexed.dtype_for(70_001))
    assert megatron_reads(cwd / "a") == documents


def test_offsets_past_four_gigabytes(cwd):
    lengths, dtype = np.array([2**31 - 1, 2**31 - 1, 3], np.int32), np.dtype("<u2")
    with (cwd / "a.bin").open("wb") as file:
        file.seek(4 * (2**31 - 1))  # A hole, which takes no disk.
        file.write(np.array([7, 8, 9], dtype).data)
    indexed.write_index(cwd / "a", dtype, lengths)
    dataset = megatron().IndexedDataset(str(cwd / "a"))  # Its rows are valid only while it lives.
    assert dataset[2].tolist() == [7, 8, 9]
    tokens = indexed.read_tokens(cwd / "a")
    assert len(tokens) == 2**32 + 1 and tokens[-3:].tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("a.bin", lambda data: data[:-2], r"a\.bin has 8 bytes, but a\.idx describes 10"),
        ("a.bin", lambda data: data * 2, "do not belong together"),
        ("a.idx", lambda data: data[:-8], "cut short"),
        ("a.idx", lambda data: b"", "not a Megatron index"),
        ("a.idx", lambda data: b"version https://git-lfs" + data, "not a Megatron index"),
        ("a.idx", lambda data: data[:9] + b"\2" + data[10:], "version 2"),
        ("a.idx", lambda data: data[:17] + b"\7" + data[18:], "type code 7"),
    ],
)
def test_a_damaged_pair_is_refused_by_name(cwd, name, damage, message):
    write(cwd / "a", [[1, 2], [3, 4, 5]], np.dtype("<u2"))
    (cwd / name).write_bytes(damage((cwd / name).read_bytes()))
    with pytest.raises(UserError, match=message):
        indexed.read_tokens(cwd / "a")


def test_half_a_pair_is_refused(cwd):
    (cwd / "a.bin").touch()
    with pytest.raises(UserError, match=r"a\.idx is missing"):
        indexed.read_tokens(cwd / "a")
