"""The settings and the schedule of ε-greedy exploration, and who explores for a fitted Q."""

from typing import Any

import numpy as np

from zoo_approx import exploring_policy
from zoo_core import Policy, Range, Transitions, setting
from zoo_core.arrays import Rng
from zoo_core.experience import EpsilonMixture
from zoo_core.functions import MLP
from zoo_core.policies import GreedyPolicy


def epsilon_setting(default: float) -> Any:
    """The field `epsilon`."""
    return setting(default, "The probability of a random action", ge=0, le=1, search=Range(0, 0.3))


def exploration_share_setting(default: float) -> Any:
    """The field `exploration_share`."""
    description = "The share of the budget over which ε falls from 1 to epsilon"
    return setting(default, description, ge=0, le=1, search=Range(0, 0.6))


def min_rewards_setting() -> Any:
    """The field `min_rewards`."""
    return setting(20, "ε falls no faster than this many rewards other than zero are found", ge=0)


def explorer(
    policy: Policy, epsilon: float, earlier: Transitions | None, rng: Rng
) -> EpsilonMixture:
    """ε-greedy; but around a random linear policy while all the `earlier` steps look alike.

    A regression then ties all actions. Uniform ones cancel out, and a consistent policy goes far.
    """
    encoder = policy.spaces.observations
    alike = earlier is not None and not (np.ptp(earlier.rewards) or earlier.terminated.any())
    if earlier is None or not alike or encoder.n_states is not None or encoder.categorical.any():
        return exploring_policy(policy, epsilon, earlier)
    rows, n_actions = earlier.observations, policy.spaces.actions.n_actions
    spread = rows.std(axis=0, dtype=np.float64)
    scale = 1 / np.where(spread > 0, spread, np.inf)
    layer = [rng.normal(size=(encoder.width, n_actions))], [np.zeros(n_actions)]
    scores = MLP(encoder, *layer, "relu", rows.mean(axis=0, dtype=np.float64), scale)
    return EpsilonMixture(GreedyPolicy(policy.spaces, scores), epsilon)


def falling_epsilon(epsilon: float, share: float, progress: float) -> float:
    """Linear from 1, and `epsilon` once `share` of the run is over."""
    return epsilon if progress >= share else 1 + (epsilon - 1) * progress / share


def waiting_epsilon(
    epsilon: float, share: float, progress: float, found: int, wanted: int
) -> float:
    """`falling_epsilon`, but no faster than the `wanted` rewards other than zero are `found`.

    A greedy policy that knows no reward goes round in circles, and never finds one.
    """
    least = 1 - found / wanted if share and found < wanted else 0.0
    return max(falling_epsilon(epsilon, share, progress), least)
