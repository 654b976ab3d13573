"""What the learners share that draw ε-greedy rounds online, and refit Q to all of them."""

from dataclasses import replace

import numpy as np

from zoo_approx.features import Features
from zoo_approx.placed import PlacedGaussians
from zoo_core import Policy, Transitions
from zoo_core.arrays import Array
from zoo_core.experience import EpsilonMixture

LEAST_PROPENSITY = 1 / 30
"""Bounds the weights, so that a few rare actions do not decide a fit."""


def exploring_policy(policy: Policy, epsilon: float, earlier: Transitions | None) -> EpsilonMixture:
    """ε-greedy; but uniform while the `earlier` steps have no reward, so that all actions tie."""
    return EpsilonMixture(policy, epsilon if earlier is None or earlier.rewards.any() else 1.0)


def add_round(earlier: Transitions | None, new: Transitions, behaviour: Policy) -> Transitions:
    """The `earlier` steps and then the `new` ones, with their propensities under `behaviour`."""
    probabilities = behaviour.probabilities(new.observations, new.masks)
    new = replace(new, propensities=probabilities[np.arange(len(new)), new.actions])
    if earlier is None:
        return new
    if earlier.propensities is None:
        uniform = np.full(len(earlier), 1 / probabilities.shape[1])
        earlier = replace(earlier, propensities=uniform)
    return Transitions.concatenate([earlier, new])


def kept_steps(steps: Transitions | None, memory: int) -> Transitions | None:
    """At most `memory` of the `steps`: the latest, after a quarter from the very start.

    A good policy no longer fails, so only the first steps show what it must keep away from.
    """
    if steps is None or len(steps) <= memory or memory == 0:
        return steps if memory else None
    first = memory // 4
    kept = steps[np.r_[:first, len(steps) - memory + first : len(steps)]]
    kept.truncated[first - 1] = ~kept.terminated[first - 1]
    return kept


def balancing_weights(steps: Transitions, features: Features | None) -> Array | None:
    """1 / propensity for `steps`, so that each action's value is fitted to the same states.

    Unweighted, an action is fitted mostly where it was greedy. The errors of `features` then
    differ between actions by more than their values do. That holds for placed Gaussians, which
    are wide. With local features the weights would only add noise, so others get None.
    """
    if steps.propensities is None or not isinstance(features, PlacedGaussians):
        return None
    weights: Array = 1 / np.maximum(steps.propensities, LEAST_PROPENSITY)
    return weights / weights.mean() if np.ptp(weights) else None
