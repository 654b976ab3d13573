"""Each closed-form derivative against torch's, and each definition on literal values."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym_spaces
from hypothesis import given
from hypothesis import strategies as st

from zoo_core.functions import Table
from zoo_core.policies import GaussianPolicy
from zoo_core.spaces import Spaces
from zoo_neural.heads import head_for
from zoo_neural.soft_actor import SoftActorLoss, squash
from zoo_pessimistic.bc import Likelihood
from zoo_pessimistic.cql import ContinuousLoss, DiscreteLoss
from zoo_pessimistic.critics import with_norm_of
from zoo_pessimistic.iql import ExpectileError, advantage_weights
from zoo_pessimistic.td3_bc import ActorLoss


def examples(rng, n):
    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def head(space):
        return head_for(Spaces.of(gym_spaces.Discrete(1), space))

    actions, masks = rng.integers(4, size=n), rng.random((n, 4)) < 0.5
    masks[np.arange(n), actions] = True
    softmax, gaussian = head(gym_spaces.Discrete(4)), head(gym_spaces.Box(-1, 1, (2,)))
    yield DiscreteLoss(0.7), 5 * normal(n, 4), actions, normal(n)
    yield DiscreteLoss(0.7), 5 * normal(n, 4), actions, normal(n), masks
    yield ContinuousLoss(0.7), 5 * normal(2, 4 * n, 1), normal(n), normal(3, n)
    yield ExpectileError(0.8), normal(n, 1), normal(n)
    yield ActorLoss(), normal(n, 2), normal(n, 2), normal(n, 2)
    yield SoftActorLoss(0.4), 2 * normal(n, 4), normal(n, 2), normal(n, 2)
    yield Likelihood(softmax), normal(n, 4), softmax.encode(actions), abs(normal(n)), masks
    yield Likelihood(gaussian), normal(n, 4), normal(n, 2), abs(normal(n))


@given(st.integers(0, 1000), st.integers(1, 9))
def test_derivatives_are_those_of_the_definitions(seed, n):
    for loss, outputs, *data in examples(np.random.default_rng(seed), n):
        leaf = torch.tensor(outputs, requires_grad=True)
        defined = loss.definition(leaf, *map(torch.tensor, data))
        defined.backward()
        value, gradients = loss.derivative(outputs, *data)
        assert value == pytest.approx(defined.item(), rel=1e-4, abs=1e-4), loss
        assert gradients == pytest.approx(leaf.grad.numpy(), rel=1e-3, abs=1e-4), loss


def test_the_discrete_penalty_is_the_log_loss_of_the_logged_action():
    outputs, data = np.log([[1, 3, 100]], dtype=np.float32), (np.array([0]), np.array([2.0]))
    value, _ = DiscreteLoss(0.5).derivative(outputs, *data, np.array([[True, True, False]]))
    assert value == pytest.approx(2 + 0.5 * math.log(4))


def test_the_continuous_penalty_weighs_draws_by_their_density():
    outputs, densities = np.zeros((2, 3, 1), np.float32), np.log([[0.5], [0.25]])
    assert ContinuousLoss(2).derivative(outputs, np.zeros(1), densities)[0] == pytest.approx(
        2 * math.log(6)
    )


def test_the_expectile_of_a_fair_coin_is_the_expectile_itself():
    _, gradients = ExpectileError(0.8).derivative(np.full((2, 1), 0.8), np.array([0.0, 1.0]))
    assert gradients.sum() == pytest.approx(0)


def test_advantage_weights_are_capped_and_never_overflow():
    weights = advantage_weights(np.array([-1e9, 0, 1, 1e9], np.float32), 2, 100)
    assert weights == pytest.approx([0, 1, math.e**2, 100])


def test_a_rescaled_gradient_keeps_only_its_direction():
    gaps = np.array([[0.6], [0.8]])
    for size in (1e-6, 1e6):
        rescaled = with_norm_of(size * np.array([[-4.0], [3.0]]), gaps)
        assert rescaled[:, 0] == pytest.approx([-0.8, 0.6])
    assert not with_norm_of(np.zeros((2, 1)), gaps).any()


def test_a_squashed_draw_has_the_density_of_the_saved_policy():
    rng, spaces = (
        np.random.default_rng(0),
        Spaces.of(gym_spaces.Discrete(6), gym_spaces.Box(-1, 1, (2,))),
    )
    outputs = rng.normal(0, 0.5, (6, 4))
    policy = GaussianPolicy(spaces, Table(spaces.observations, outputs), None, True, True)
    actions, log_density = squash(outputs, rng.standard_normal((6, 2)))
    assert log_density == pytest.approx(policy.log_likelihood(np.arange(6)[:, None], actions))
