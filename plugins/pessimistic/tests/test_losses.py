"""Each loss on literal values."""

import math

import pytest
import torch

from zoo_neural.replay import Sample
from zoo_pessimistic.cql import discrete_loss
from zoo_pessimistic.critics import balance
from zoo_pessimistic.iql import advantage_weights, expectile_loss


def test_the_discrete_penalty_is_the_log_loss_of_the_logged_action():
    q, masks = torch.tensor([[1.0, 3, 100]]).log(), torch.tensor([[True, True, False]])
    batch = Sample(None, torch.tensor([0]), None, None, None, masks, None)
    assert discrete_loss(q, batch, torch.tensor([2.0]), 0.5) == pytest.approx(2 + 0.5 * math.log(4))


def test_the_expectile_of_a_fair_coin_is_the_expectile_itself():
    values = torch.linspace(0, 1, 101)
    losses = [expectile_loss(torch.tensor([0.0, 1.0]) - value, 0.8) for value in values]
    assert values[torch.stack(losses).argmin()] == pytest.approx(0.8)


def test_advantage_weights_are_capped_and_never_overflow():
    weights = advantage_weights(torch.tensor([-1e9, 0, 1, 1e9]), 2, 100)
    assert weights.tolist() == pytest.approx([0, 1, math.e**2, 100])


@pytest.mark.parametrize(("advantage", "exponent"), [(0.1, 0.1), (2, 2), (1e4, 2)])
def test_without_a_sharpness_only_large_advantages_are_scaled(advantage, exponent):
    weights = advantage_weights(torch.tensor([float(advantage), 0, 0, 0]), None, 100)
    assert weights.tolist() == pytest.approx([math.exp(exponent), 1, 1, 1])


@pytest.mark.parametrize(
    ("size", "expected"), [(1e-6, [-0.8, 0.6]), (1e6, [-0.8, 0.6]), (0, [0, 0])]
)
def test_a_balanced_value_pulls_as_hard_as_cloning(size, expected):
    actions = torch.zeros(2, requires_grad=True)
    values = size * torch.tensor([-4.0, 3.0]) * actions
    (balance(values, actions, torch.tensor([0.6, 0.8])) * values).sum().backward()
    assert actions.grad.tolist() == pytest.approx(expected, rel=1e-4)
