"""Packing, shuffling and mixing."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprolm.data.rows import token_rows
from reprolm.data.rows.layout import INPUTS, POSITIONS, TARGETS
from reprolm.train.loop.mixture import Mixture, shuffled


class Shards(token_rows.TokenRows):
    """Token n of the corpus is n % 7, cut into shards held in memory."""

    def __init__(self, sizes, monkeypatch, folder, **options):
        self.everything = np.arange(sum(sizes)) % 7
        names = [folder / str(number) for number in range(len(sizes))]
        pieces = dict(zip(names, np.split(self.everything, np.cumsum(sizes)[:-1]), strict=True))
        monkeypatch.setattr(token_rows, "_open", lambda prefix, _: pieces[prefix])
        super().__init__(dict(zip(names, sizes, strict=True)), **options)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=7), st.integers(2, 12), st.booleans())
def test_every_token_is_a_target_once_however_the_shards_are_cut(
    tmp_path_factory, sizes, length, tail
):
    with pytest.MonkeyPatch.context() as patch:
        source = Shards(
            sizes, patch, tmp_path_factory.getbasetemp(), length=length, tail=tail, eos=3
        )
        rows = [source.row(index) for index in range(len(source))]
    targets = [token for row in rows for token in row[TARGETS] if token >= 0]
    assert targets == source.everything[1 : len(targets) + 1].tolist()
    assert max(sum(sizes) - 1, 0) - len(targets) < (1 if tail else length)
    for row in rows:
        position = 0
        for token, target, found in zip(row[INPUTS], row[TARGETS], row[POSITIONS], strict=True):
            assert target < 0 or (target, found) == ((token + 1) % 7, position)
            position = 0 if token == 3 else position + 1


@given(st.integers(1, 300), st.text(max_size=3).filter(str.isprintable))
def test_shuffle_is_a_permutation(size, key):
    assert sorted(shuffled(index, size, key) for index in range(size)) == list(range(size))


def test_shuffle_mixes_and_differs_by_key():
    first, second = ([shuffled(index, 2000, key) for index in range(2000)] for key in "ab")
    assert abs(np.corrcoef([range(2000), first, second])[np.triu_indices(3, 1)]).max() < 0.08


def mixture(sizes, weights=None):
    sources = {str(number): range(size) for number, size in enumerate(sizes)}
    return Mixture(sources, dict(zip(sources, weights or sizes, strict=True)), seed=0)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(0, 10**12))
def test_by_default_any_epoch_reads_each_row_once(sizes, epoch):
    data, total = mixture(sizes), sum(sizes)
    places = [data.locate(epoch * total + sample) for sample in range(total)]
    assert sorted(places) == [
        (str(n), index) for n, size in enumerate(sizes) for index in range(size)
    ]


@given(st.lists(st.floats(0, 9), min_size=2, max_size=5).filter(any), st.integers(1, 300))
def test_sources_get_their_weights_at_every_point(weights, samples):
    data = mixture([5] * len(weights), weights)
    counts = Counter(data.locate(sample)[0] for sample in range(samples))
    for name, weight in data.weights.items():
        assert abs(counts[name] - samples * (weight / sum(weights))) <= (
            len(weights) if weight else 0
        )


def test_a_new_mix_takes_each_source_up_where_the_old_one_left_it():
    old = mixture([100, 100], [3, 1])
    new = mixture([100, 100], [1, 3]).continuing(80, old.drawn(80))
    places = [*map(old.locate, range(80)), *map(new.locate, range(80, 160))]
    assert len(set(places)) == 160
    assert Counter(name for name, _ in places[80:]) == {"0": 20, "1": 60}
