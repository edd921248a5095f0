import numpy as np
import pytest
from scipy import stats

from reprolm.study.paired import Measure


def test_with_equal_sizes_the_interval_is_that_of_a_paired_t_test():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 30))
    gap, half = Measure(ours, np.ones(30)).minus(Measure(theirs, np.ones(30)))
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert (gap - half, gap + half) == pytest.approx(expected)


def test_with_documents_of_any_size_it_covers_the_true_difference_95_times_in_100():
    random, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        sizes = random.integers(100, 2000, 40).astype(float)
        theirs = sizes * random.normal(1.5, 0.3, 40)
        ours = theirs + sizes * random.normal(0.02, 0.01, 40)
        gap, half = Measure(ours, sizes).minus(Measure(theirs, sizes))
        covered += abs(gap - 0.02) <= half
    assert 0.93 < covered / 2000 < 0.965
