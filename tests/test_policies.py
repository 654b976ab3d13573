import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from zoo_core import InputError
from zoo_core.functions import MLP, Table
from zoo_core.policies import GaussianPolicy, ProbabilityPolicy, SoftmaxPolicy, UniformPolicy
from zoo_core.spaces import Spaces
from zoo_core.spaces.masks import KnownMasks

LINE = Spaces.of(spaces.Discrete(1), spaces.Box(-1, 1, (1,)))
CHOICES = Spaces.of(spaces.Discrete(1), spaces.MultiDiscrete([2, 3]))
THREE = Spaces.of(spaces.Discrete(1), spaces.Discrete(3))


def constant(*outputs):
    return Table(LINE.observations, np.array([outputs]))


def rows(count):
    return np.zeros((count, 1), int)


@pytest.mark.parametrize(
    "policy",
    [
        GaussianPolicy(LINE, constant(0.3), np.array([-0.5])).sampling(),
        GaussianPolicy(LINE, constant(0.3, -0.5), squash=True).sampling(),
        UniformPolicy(LINE),
    ],
)
def test_a_density_integrates_to_one_and_has_the_mean_of_the_draws(policy):
    grid = np.linspace(-5, 5, 20_000)
    density = np.exp(policy.log_likelihood(rows(len(grid)), grid[:, None]))
    draws = policy.act(rows(20_000), rng=np.random.default_rng(0))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert np.trapezoid(density * grid, grid) == pytest.approx(draws.mean(), abs=0.02)


def test_a_softmax_draws_each_choice_by_its_own_block_and_keeps_to_the_mask():
    policy = SoftmaxPolicy(CHOICES, constant(*np.log([1, 3, 5, 1, 1])))
    masks = np.tile([True, True, False, True, True], (10_000, 1))
    draws = policy.sampling().act(rows(10_000), masks, np.random.default_rng(0))
    assert draws.mean(axis=0) == pytest.approx([0.75, 1.5], abs=0.02)
    assert policy.sampling().log_likelihood(
        rows(1), np.array([[1, 2]]), masks[:1]
    ) == pytest.approx(np.log(0.75 * 0.5))
    assert policy(0).tolist() == [1, 0]


def test_weights_that_the_mask_wipes_out_become_uniform():
    policy = ProbabilityPolicy(THREE, constant(1.0, 0.0, 0.0))
    assert policy.probabilities(rows(1), np.array([[0, 1, 1]], bool)).tolist() == [[0, 0.5, 0.5]]


def test_a_policy_asks_for_the_mask_once_a_state_has_shown_two():
    policy = UniformPolicy(THREE)
    policy.known_masks = KnownMasks.empty(THREE)
    policy.known_masks.record(rows(1), np.array([[False, False, True]]))
    assert policy(0) == 2
    policy.known_masks.record(rows(1), np.array([[True, False, False]]))
    with pytest.raises(InputError, match="action_mask"):
        policy(0)
    assert policy(0, [0, 1, 0]) == 1


def test_named_observations_are_read_by_name_also_from_pandas():
    both = Spaces.of(spaces.Dict(x=spaces.Discrete(2), y=spaces.Discrete(2)), spaces.Discrete(4))
    policy = SoftmaxPolicy(both, Table(both.observations, np.eye(4)))
    frame = pd.DataFrame({"y": [0, 1], "other": [7, 7], "x": [1, 0]})
    assert policy({"y": 0, "x": 1}) == policy(frame.iloc[0]) == policy([1, 0]) == 2
    assert policy.predict(frame) == [2, 1]


def test_a_network_that_has_been_called_follows_a_new_normalisation():
    encoder = Spaces.of(spaces.Box(-9, 9, (1,)), spaces.Discrete(2)).observations
    network, three = MLP(encoder, [], [], shift=np.zeros(1), scale=np.ones(1)), np.full((1, 1), 3.0)
    assert network.inputs(three) == 3
    network.shift = np.ones(1)
    assert network.inputs(three) == 2
    network.clip = 0.5
    assert network.inputs(three) == 0.5


def test_single_amounts_may_come_without_their_axis():
    assert np.array_equal(LINE.actions.decode(np.array([-0.5, 0, 2])), [[-0.5], [0], [1]])
