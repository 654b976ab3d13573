import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from zoo_approx import (
    FeatureSettings,
    Linear,
    RegressorSettings,
    add_round,
    balancing_weights,
    exploring_policy,
    following,
    kept_steps,
)
from zoo_core import Source, Transitions
from zoo_core.plugin import Budget
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Spaces


def free(width):
    return Box(-np.inf, np.inf, (width,), np.float64)


SPACES = Spaces.of(free(4), Discrete(3))


def placed(rows):
    settings = FeatureSettings(kind="placed-rbf", count=100)
    return settings.build(SPACES.observations, np.random.default_rng(0)).fitted(rows)


def steps_in(rows, actions):
    never = np.zeros(len(rows), bool)
    return Transitions(rows, actions, np.arange(len(rows)) * 1.0, rows, never, never.copy())


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (free(2), "rbf"),
        (free(4), "placed-rbf"),
        (Tuple([free(6), Discrete(2)]), "placed-rbf"),
        (Tuple([free(6), Discrete(20)]), "auto"),
        (free(100), "auto"),
        (Discrete(5), "auto"),
    ],
    ids=str,
)
def test_only_auto_becomes_gaussians_and_only_online(space, kind):
    source = Source(Spaces.of(space, Discrete(2)), None, 0.9, Budget(1))
    assert FeatureSettings().for_source(source).kind == "auto"
    source.interactive = True
    assert FeatureSettings().for_source(source).kind == kind
    assert FeatureSettings(kind="tiles").for_source(source).kind == "tiles"
    trees = RegressorSettings(kind="extra-trees")
    assert trees.for_source(source, FeatureSettings()) == (trees, FeatureSettings())


def test_placed_gaussians_are_bounded_and_ignore_units():
    rows, units = np.random.default_rng(0).normal(size=(500, 4)), np.array([1e-6, 1, 1e3, 1e9])
    features = placed(rows)
    assert placed(rows * units)(rows * units) == pytest.approx(features(rows), abs=1e-9)
    assert features(rows + 1e6)[:, 1:] == pytest.approx(0)


def test_they_come_to_resolve_the_columns_that_matter():
    rows = np.random.default_rng(0).normal(size=(2000, 4))
    targets, features, errors = np.sin(3 * rows[:, :1]), placed(rows), []
    for _ in range(5):
        q = Linear(features, np.linalg.lstsq(features(rows), targets)[0])
        errors.append(np.std(q(rows) - targets))
        features = following(features, q).fitted(rows)
    assert features.relevance.argmax() == 0
    assert errors[-1] < errors[0] / 3


def test_weights_give_every_action_the_same_states():
    rng, rows = np.random.default_rng(0), np.random.default_rng(1).normal(size=(20_000, 4))
    behaviour = exploring_policy(GreedyPolicy(SPACES, lambda x: x[:, :3]), 0.3, None)
    actions = (behaviour.probabilities(rows).cumsum(axis=1) < rng.random((len(rows), 1))).sum(1)
    steps = add_round(None, steps_in(rows, actions), behaviour)
    weights, first = balancing_weights(steps, placed(rows)), actions == 0
    assert rows[first, 0].mean() > 0.5
    assert np.average(rows[first, 0], weights=weights[first]) == pytest.approx(0, abs=0.05)


def test_exploring_is_uniform_until_a_reward_is_seen():
    steps, policy = steps_in(np.zeros((2, 4)), np.zeros(2, int)), GreedyPolicy(SPACES, np.sin)
    assert [exploring_policy(policy, 0.2, steps[:n]).epsilon for n in (1, 2)] == [1, 0.2]


def test_a_full_memory_keeps_the_first_steps_and_ends_their_trajectory():
    steps = steps_in(np.zeros((20, 4)), np.zeros(20, int))
    kept = kept_steps(steps, 8)
    assert kept.rewards.tolist() == [0, 1, 14, 15, 16, 17, 18, 19]
    assert np.flatnonzero(kept.ended).tolist() == [1]
    assert not steps.ended.any()
    assert kept_steps(steps, 0) is None
