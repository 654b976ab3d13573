"""Networks, Adam and Fisher products, on both paths, against what they should be."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from zoo_core.spaces import Encoder
from zoo_neural.adam import Adam
from zoo_neural.gradients import derivative_along, fisher_product
from zoo_neural.heads import head_for
from zoo_neural.inputs import Inputs
from zoo_neural.losses import ActionValueError, SquaredError
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings
from zoo_neural.tracing import Traced
from zoo_neural.weights import Weights

ENCODER = Encoder(spaces.Box(-9, 9, (5,)))
COUNT = 37


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * abs(expected).max() + 1e-7)


def on_both_paths(make, **settings):
    """The same network twice, away from its start so that no gradient is zero."""
    pair = [
        make(NetworkSettings(compiled=compiled, **{"hidden": (8, 7)} | settings), Inputs(ENCODER))
        for compiled in (True, False)
    ]
    assert [network.compiled for network in pair] == [True, False]
    for network in pair:
        nudge(network, 0.3, seed=1)
    return pair


def nudge(network, size, seed):
    noise = np.random.default_rng(seed).normal(0, size, len(network.values))
    network.values = network.values + network.layout.hold_constants(noise)


def actors(head, **settings):
    return on_both_paths(lambda *a: head.actor(*a, np.random.default_rng(0), "cpu"), **settings)


def states_and_masks(head, rng):
    inputs = rng.normal(size=(COUNT, 5)).astype(np.float32)
    if head.decoder.continuous:
        return inputs, None
    masks = rng.random((COUNT, head.decoder.n_actions)) < 0.7
    masks[:, [block.start for block in head.decoder.blocks]] = True
    return inputs, masks


def assert_learn_alike(pair, loss, inputs, *data, **named):
    start, losses = pair[0].values, []
    for network in pair:
        adam = Adam(network, epsilon=1e-5)
        losses.append(
            [adam.descend(loss, inputs, *data, learning_rate=0.01, **named) for _ in range(5)]
        )
    assert losses[0] == pytest.approx(losses[1], rel=1e-4, abs=1e-6)
    assert abs(pair[0].values - start).max() > 0.02
    np.testing.assert_allclose(pair[0].values, pair[1].values, atol=2e-4)


@pytest.mark.parametrize("hidden", [(), (8, 7)])
def test_fisher_products_and_directional_derivatives_are_finite_differences(
    any_spaces, hidden, rng
):
    head = head_for(any_spaces)
    inputs, masks = states_and_masks(head, rng)
    for actor in actors(head, hidden=hidden):

        def both(states, masks, vector, actor=actor):
            def mean_kl(outputs):
                new = head.distribution(outputs, masks)
                return head.kl(new.detach(), new).mean()

            outputs, weights = actor(states), actor.trained
            return fisher_product(vector, outputs, weights, mean_kl), derivative_along(
                vector, outputs, weights
            )

        start, vector = (
            actor.values,
            actor.layout.hold_constants(rng.normal(size=actor.layout.size)),
        )
        product, derivative = actor.traced(both)(inputs, masks, vector)
        moved = []
        for step in (-0.002, 0.002):
            actor.values = start + step * vector
            moved.append(actor(inputs).astype(float))
        np.testing.assert_allclose(derivative, (moved[1] - moved[0]) / 0.004, atol=0.02)
        kl = head.kl(*(head.distribution(each, masks) for each in moved)).mean()
        assert vector @ product / 2 == pytest.approx(kl / 0.004**2, rel=0.02)


@pytest.mark.parametrize("threshold", [0.5, math.inf])
@pytest.mark.parametrize("dueling", [False, True])
def test_q_learning(threshold, dueling, rng):
    pair = on_both_paths(
        lambda *a: Network(*a, 3, np.random.default_rng(0), dueling=dueling), activation="relu"
    )
    data = (rng.normal(size=(COUNT, 5)), rng.integers(3, size=COUNT), rng.normal(size=COUNT))
    assert_learn_alike(pair, ActionValueError(threshold), *data)


@given(
    hidden=st.lists(st.integers(1, 20), max_size=3),
    count=st.integers(1, 20),
    members=st.integers(1, 3),
    outputs=st.integers(1, 3),
)
def test_regression_of_any_shape(hidden, count, members, outputs):
    rng = np.random.default_rng(count)
    pair = on_both_paths(
        lambda *a: Network(*a, outputs, np.random.default_rng(0), actions=2, members=members),
        hidden=hidden,
    )
    inputs, actions = rng.normal(size=(count, 5)), rng.normal(size=(count, 2))
    close(*(network(inputs, actions) for network in pair))
    targets = 3 + rng.normal(size=(count, outputs))
    assert_learn_alike(pair, SquaredError(), inputs, targets, actions=actions)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("max_norm", [None, 2.0])
def test_adam_is_the_published_algorithm(compiled, max_norm, rng):
    weights = Weights(expected := rng.normal(size=20))
    adam, mean, square = Adam(weights, max_norm, epsilon=1e-3), 0, 0
    step_against = Traced(lambda g: adam.minimise(weights.flat @ g, 0.01), rng, compiled=compiled)
    for count in range(1, 71):
        gradient = rng.normal(size=20) * rng.choice([0.01, 3])
        step_against(gradient)
        gradient *= min((max_norm or np.inf) / np.linalg.norm(gradient), 1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-3)
        expected = expected - 0.01 * step
    close(weights.values, expected)


def test_a_checkpoint_of_one_path_continues_on_the_other(rng):
    pair = on_both_paths(lambda *a: Network(*a, 1, np.random.default_rng(0)))
    adams = [Adam(network) for network in pair]
    data = (SquaredError(), rng.normal(size=(COUNT, 5)), rng.normal(size=COUNT))
    adams[0].descend(*data, learning_rate=0.01)
    pair[1].restore(pair[0].state())
    adams[1].restore(adams[0].state())
    for adam in adams:
        adam.descend(*data, learning_rate=0.01)
    close(pair[0].values, pair[1].values)


def test_a_target_follows_only_when_told(rng):
    for network in on_both_paths(lambda *a: Network(*a, 1, np.random.default_rng(0))):
        inputs = rng.normal(size=(3, 5))
        before, start = network(inputs), network.values.copy()
        target = network.clone()
        network.values = start + 1
        close(target(inputs), before)
        target.track(network, 0.25)
        close(target.values, start + 0.25)
        target.track(network)
        assert np.array_equal(target(inputs), network(inputs))
