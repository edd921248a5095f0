from hypothesis import given
from hypothesis import strategies as st

from reprolm.train.loop.mixture import Mixture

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
