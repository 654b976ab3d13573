import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zoo_lab.comparison import statistics

samples = st.lists(st.integers(-5, 5), min_size=2, max_size=9).map(np.array)


@given(samples, samples)
def test_the_mean_and_the_chance_agree_with_scipy(first, second):
    assert statistics.interquartile_mean(first) == pytest.approx(stats.trim_mean(first, 0.25))
    wins = stats.mannwhitneyu(first, second, method="asymptotic").statistic
    probability = wins / (len(first) * len(second))
    assert statistics.probability_of_improvement([first], [second]) == pytest.approx(probability)


def test_the_interval_and_the_test_agree_with_scipy():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0.7, 1, 12), rng.normal(0, 1, 12)
    reference = stats.bootstrap(
        [first], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=rng
    )
    assert statistics.interval([first]) == pytest.approx(reference.confidence_interval, abs=0.06)
    exact = stats.mannwhitneyu(first, second, alternative="greater", method="exact").pvalue
    assert statistics.p_value([first], [second]) == pytest.approx(exact, abs=0.02)


def test_problems_are_resampled_apart():
    assert statistics.interval([np.zeros(4), np.ones(4)]) == (0.5, 0.5)


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_equals_are_seldom_told_apart(seeds):
    pairs = np.random.default_rng(seeds).normal(size=(150, 2, seeds))
    told = [
        statistics.is_significant([a], [b]) or statistics.is_significant([b], [a]) for a, b in pairs
    ]
    assert np.mean(told) <= (0.08 if seeds > 3 else 0)


def test_four_seeds_can_name_a_winner():
    assert statistics.is_significant([np.arange(4) + 4], [np.arange(4)])
