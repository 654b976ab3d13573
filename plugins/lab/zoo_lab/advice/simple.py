"""The candidates that need no learner: today's decisions, one action, and a small tree."""

import numpy as np

from zoo_approx import Forest, behaviour_trees
from zoo_core import Dataset, Policy
from zoo_core.arrays import Array, Rng
from zoo_core.experience import action_slots, parts_of
from zoo_core.policies import DeterministicPolicy, GreedyPolicy, ProbabilityPolicy
from zoo_lab.offpolicy.log import Log, preferences
from zoo_lab.rules import distil, fit_tree
from zoo_lab.rules.tree import Rules

LEAST_PROPENSITY = 0.01


def single_decisions(data: Dataset) -> bool:
    """Whether each episode is one choice among discrete actions, as in a trial."""
    return data.spaces.actions.sort == "discrete" and bool(data.transitions.terminated.all())


def imitation(data: Dataset, rng: Rng) -> Policy:
    """Today's decisions, as far as the columns show them."""
    spaces, actions = data.spaces, data.transitions.actions
    if spaces.actions.continuous:
        return DeterministicPolicy(spaces, behaviour_trees(data, actions, rng))
    shares = behaviour_trees(data, _marked(data, actions), rng)
    for forest in (part for part in parts_of(shares) if isinstance(part, Forest)):
        if forest.columns:  # Rounding may leave a share of nothing just below zero.
            forest.values, forest.bias = (forest.values + forest.bias).clip(min=0), 0.0
    return (ProbabilityPolicy if spaces.actions.sort == "discrete" else GreedyPolicy)(
        spaces, shares
    )


def constant(action: Array, log: Log) -> Policy:
    """Where a mask forbids the action, the commonest one that is allowed."""
    data = log.dataset
    if data.spaces.actions.continuous:
        return DeterministicPolicy(data.spaces, Rules(action.astype(np.float64)))
    discrete = data.spaces.actions.sort == "discrete"
    scores = preferences(action, log) if discrete else _marked(data, action[None])[0]
    return GreedyPolicy(data.spaces, Rules(scores.astype(np.float64)))


def tree(data: Dataset, teacher: Policy | None, propensities: Array | None) -> Policy:
    """For single decisions, fitted to doubly robust scores (Athey and Wager 2021).

    Those are given `propensities`. Otherwise the tree imitates its teacher.
    """
    if propensities is None:
        assert teacher is not None
        return distil(teacher, data)
    steps, at = data.transitions, np.arange(len(data))
    critic = teacher.critic if teacher else None
    values = critic.action_values(steps.observations) if critic else None
    if values is None or not np.isfinite(values).all():
        values = np.full((len(data), data.spaces.actions.n_actions), steps.rewards.mean())
    scores = values.astype(np.float64).clip(steps.rewards.min(), steps.rewards.max())
    errors = steps.rewards - scores[at, steps.actions]
    scores[at, steps.actions] += errors / propensities.clip(min=LEAST_PROPENSITY)
    return fit_tree(data, scores)


def _marked(data: Dataset, actions: Array) -> Array:
    """One for each choice that an action makes."""
    decoder = data.spaces.actions
    marks = np.zeros((len(actions), decoder.n_actions), bool)
    np.put_along_axis(marks, action_slots(decoder, actions), True, axis=1)
    return marks
