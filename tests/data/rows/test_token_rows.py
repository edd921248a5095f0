import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprolm.data.rows import token_rows
from reprolm.data.rows.layout import INPUTS, POSITIONS, TARGETS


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
