import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_approx import compiled
from zoo_value.acting import candidates
from zoo_value.gtd import gtd_updates
from zoo_value.gtd2 import gtd2_updates
from zoo_value.td import td_updates
from zoo_value.tdc import tdc_updates
from zoo_value.traces import (
    Rates,
    Step,
    Steps,
    Trace,
    add_to_trace,
    scale_trace,
    true_online_update,
)

seeds = st.integers(0, 10**6)
shares = st.floats(0, 1)


def vector(*values):
    return np.arange(len(values)), np.array(values, float)


def one_step(ratio):
    """From φ = (1, 0) to φ' = (0, 2), with reward 1 and γ = 0.5."""
    here, ahead = (tuple(part[None] for part in each) for each in (vector(1, 0), vector(0, 2)))
    return Steps(here, ahead, np.ones(1), np.full(1, 0.5), np.zeros(1), np.full(1, ratio))


@given(seeds, st.lists(st.sampled_from([0, 1e-5, 0.5, 1]), min_size=1, max_size=40))
def test_a_sparse_trace_is_the_dense_one(seed, factors):
    rng, trace, dense = np.random.default_rng(seed), Trace.zero(8), np.zeros(8)
    for factor in factors:
        positions, values = rng.permutation(8)[:3], rng.integers(-1, 2, 3) * 1.0
        add_to_trace(trace, 1.0, (positions, values))
        scale_trace(trace, factor)
        dense[positions] += values
        dense *= factor
        assert trace.entries == pytest.approx(dense, abs=1e-5)
        assert sorted(trace.active[: trace.n_active[0]]) == list(np.flatnonzero(trace.entries))


@given(seeds, shares, shares)
def test_true_online_updates_equal_the_online_lambda_return_algorithm(seed, discount, decay):
    rng, rate, length = np.random.default_rng(seed), 0.2, 6
    features, rewards, first = rng.random((length + 1, 3)), rng.normal(size=length), rng.random(3)
    forward = [first]
    for end in range(1, length + 1):
        values = [forward[t] @ features[t + 1] for t in range(end)]
        returns = [values[-1]]
        for t in reversed(range(end)):
            returns.insert(
                0, rewards[t] + discount * ((1 - decay) * values[t] + decay * returns[0])
            )
        weights = first.copy()
        for t in range(end):
            weights += rate * (returns[t] - weights @ features[t]) * features[t]
        forward.append(weights)

    weights, trace, expected = first.copy(), Trace.zero(3), 0.0
    for t in range(length):
        here, ahead = vector(*features[t]), vector(*features[t + 1])
        step = Step(here, ahead, float(rewards[t]), discount, decay, 1.0)
        expected = compiled(true_online_update)(weights, trace, step, rate, expected)
    assert weights == pytest.approx(forward[-1], abs=1e-5)


@pytest.mark.parametrize(
    ("updates", "expected"),
    [
        (tdc_updates, [1.6, 2.2, 5, 5]),
        (gtd2_updates, [1.4, 2.2, 5, 5]),
        (gtd_updates, [1.4, 2.2, 5, 2.5]),
    ],
)
def test_one_gradient_update_by_hand(updates, expected):
    """δ = 1 + 0.5 · 6 - 1 = 3, z = (2, 0), h·φ = 4 and h·z = 8."""
    weights, secondary = np.array([1.0, 3.0]), np.array([4.0, 5.0])
    rates = Rates(0.1, 0.5, 1.0, np.zeros(2))
    compiled(updates)(weights, secondary, Trace.zero(2), one_step(ratio=2.0), rates)
    assert [*weights, *secondary] == pytest.approx(expected)


@pytest.mark.parametrize(("ratio", "expected"), [(0.0, 1), (2.0, 1.6), (1000.0, 4)])
def test_a_large_importance_ratio_reaches_the_target_and_no_further(ratio, expected):
    weights = np.array([1.0, 3.0])
    compiled(td_updates)(weights, Trace.zero(2), one_step(ratio), 0.1)
    assert weights == pytest.approx([expected, 3])


@pytest.mark.parametrize(
    ("weights", "best"), [([9, 1, 0, 1], {1, 3}), ([9, np.nan, np.nan, np.nan], {1, 2, 3})]
)
def test_choices_are_allowed_and_ties_are_broken_at_random(weights, best):
    options, allowed = (np.arange(4)[:, None].copy(), np.ones((4, 1))), np.arange(4) > 0
    choices = [
        compiled(candidates)(
            np.array(weights, float), options, allowed, uniform, np.zeros(len(allowed))
        )[:2]
        for uniform in np.arange(0, 1, 0.1)
    ]
    assert [set(each) for each in zip(*choices, strict=True)] == [best, {1, 2, 3}]
