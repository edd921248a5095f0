"""The fits recover laws that are known, and refuse tables that cannot show one."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from reprolm.core.errors import UserError
from reprolm.study import fits, noise
from reprolm.study.mix_law import MixLaw, best_mix
from reprolm.study.rungs import worth

pytestmark = pytest.mark.usefixtures("cwd")
GRID = [(n, n * ratio) for n, ratio in product((1e8, 2e8, 4e8, 8e8), (10, 20, 80))]


def chinchilla(parameters, tokens):
    """As Hoffmann et al. (2022) published it."""
    return 1.69 + 406.4 / parameters**0.34 + 410.7 / tokens**0.28


def table(cwd, name, header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (cwd / name).write_text("\n".join(lines) + "\n")
    return cwd / name


def ladder(cwd, rows, at=(3e9, 6e10)):
    return fits.ladder(table(cwd, "runs.csv", "Parameters,tokens,loss", rows), "loss", *at)


def test_a_ladder_finds_the_published_law_despite_an_outlier(cwd, capsys):
    rows = [[*run, chinchilla(*run)] for run in GRID]
    exact = {"E": 1.69, "A": 406.4, "a": 0.34, "B": 410.7, "b": 0.28}
    assert ladder(cwd, rows)["law"] == pytest.approx(exact, rel=0.01)
    for row, error in zip(rows, np.random.default_rng(0).normal(0, 0.001, 12), strict=True):
        row[2] *= 1 + error
    rows[4][2] *= 1.2
    found = ladder(cwd, rows)
    assert found["loss"] == pytest.approx(chinchilla(3e9, 6e10), rel=0.01)
    assert found["interval"][0] < chinchilla(3e9, 6e10) < found["interval"][1]
    assert 0 < found["held_out_error"] < 0.03 and not capsys.readouterr().err
    ladder(cwd, rows, at=(7e10, 1.4e12))
    assert "times the largest run's compute" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(*run, 3) for run in GRID[:5]], "needs 6 runs"),
        ([(*run, 3) for run in GRID[:6]], "needs 3 sizes"),
        ([(2**n, 20 * 2**n, 40 - n) for n in range(20, 28)], "cannot be told apart"),
        ([(*run, 3) for run in GRID], "does not fall"),
        ([("190M", 1, 3), *((*run, 3) for run in GRID)], r"runs.csv:2: parameters is '190M'"),
        ([*((*run, 3) for run in GRID), ("Total", 1, 1)], "runs.csv:14 is a total"),
        ([*((*run, 3) for run in GRID), (1, 1, "nan")], r"runs.csv:14: loss is 'nan'"),
    ],
)
def test_a_table_that_shows_no_law_is_refused_with_the_reason(cwd, rows, message):
    with pytest.raises(UserError, match=message):
        ladder(cwd, rows)


def test_mixes_are_joined_by_name_and_their_columns_may_come_in_any_order(cwd):
    mixes, slopes = np.random.default_rng(0).dirichlet([1] * 3, 14), np.array([-2, 0.5, 0])
    losses = 2 + np.exp(mixes @ slopes)
    ours = table(cwd, "mixes.csv", "run,a,b,c", ([n, *100 * mixes[n]] for n in range(12)))
    results = table(cwd, "losses.csv", "run,web", ([n, losses[n]] for n in reversed(range(12))))
    others = table(cwd, "others.csv", "run,c,b,a", ([n, *mixes[n, ::-1]] for n in (12, 13)))
    assert fits.mix(ours, results, "web", others)["loss"] == pytest.approx(losses[12:], rel=1e-4)
    table(cwd, "losses.csv", "run,web", ([n, losses[n]] for n in range(11)))
    with pytest.raises(UserError, match="has the row 11"):
        fits.mix(ours, results, "web", others)
    with pytest.raises(UserError, match="only together"):
        MixLaw(np.array([[w, w, 1 - 2 * w] for w in mixes[:, 0] / 2]), losses)


def test_the_best_mix_is_the_optimum_by_hand_or_stops_at_a_sources_limit():
    mixes = np.random.default_rng(0).dirichlet([1, 1], 9)
    laws = [MixLaw(mixes, 1 + np.exp(mixes @ slopes)) for slopes in ([-2, 0], [0, -1])]
    # exp(-2w) + exp(w - 1) is lowest where 3w = 1 + ln 2.
    assert best_mix(laws, np.zeros(2), np.ones(2))[0] == pytest.approx((1 + np.log(2)) / 3, 1e-3)
    assert best_mix(laws, np.zeros(2), np.array([0.2, 1])) == pytest.approx([0.2, 0.8])


def test_four_epochs_are_nearly_free_and_endless_ones_are_not():
    sizes = {"a": 100, "b": 10**9}
    assert worth(150, sizes, {"a": 1, "b": 1}) == 150
    assert worth(400, sizes, {"a": 1, "b": 0}) == pytest.approx(372.6, abs=0.1)
    assert worth(1e9, sizes, {"a": 1, "b": 0}) == pytest.approx(1640)


def test_intervals_are_tukeys_and_an_unstable_setting_does_not_hide_a_real_gap():
    figures = {"a": [1.0, 1.1, 1.05], "b": [1.02, 1.13, 1.1], "c": [1.5, 1.45, 1.52]}
    places, theirs = noise.ranked(figures), stats.tukey_hsd(*figures.values())
    upper = [places[name].behind + places[name].margin for name in "bc"]
    assert upper == pytest.approx(theirs.confidence_interval().high[1:, 0], rel=1e-4)
    assert [place.is_noise for place in places.values()] == [True, True, False]
    assert not noise.ranked(figures | {"d": [2, 9, 4]})["c"].is_noise
    assert list(noise.ranked(figures, higher=True)) == ["c", "b", "a"]
    assert noise.ranked({"a": [1], "b": [2]})["b"].margin is None
