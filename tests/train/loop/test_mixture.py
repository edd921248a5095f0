"""Shuffling and mixing."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reprolm.train.loop.mixture import Mixture, shuffled


@given(st.integers(1, 300), st.text("ab/0é", max_size=3))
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


SOURCES = st.lists(st.tuples(st.integers(1, 40), st.floats(0, 9)), min_size=1, max_size=5)


@given(SOURCES.filter(lambda s: any(w for _, w in s)), st.integers(0, 10**12), st.integers(0, 99))
def test_samples_of_a_row_are_those_that_locate_gives_it(sources, start, drawn):
    rows = {str(n): range(size) for n, (size, _) in enumerate(sources)}
    weights = {str(n): weight for n, (_, weight) in enumerate(sources)}
    data = Mixture(rows, weights, seed=1).continuing(start, {"0": drawn})
    places = {sample: data.locate(sample) for sample in range(start, start + 120)}
    found = {
        sample: (name, row)
        for name in rows
        for row in rows[name]
        for sample in data.samples_of(name, [row], start, start + 120)
    }
    assert found == places
