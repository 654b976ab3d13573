"""Samples for the batch methods: how many, and rollouts through a generative model."""

import math

import numpy as np

from zoo_approx import suits_a_table
from zoo_core import Critic, GenerativeSource, Transitions
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.errors import BudgetSpent
from zoo_core.experience import Actor
from zoo_core.mdp import EPISODE_CAP
from zoo_core.spaces import Spaces
from zoo_value.values import longest_episode

EVEN_SHARE = 0.2


def count_samples(wanted: int | None, spaces: Spaces, usual: int, for_each_pair: int) -> int:
    """What the user wants; or the usual count, and more where a table has many cells to fill."""
    encoder = spaces.observations
    pairs = (encoder.n_states or 0) * spaces.actions.n_actions * suits_a_table(encoder)
    count = wanted or max(usual, min(for_each_pair * pairs, 100 * usual))
    require_memory(count * (32 * encoder.width + 64), f"{count:,} samples")
    return count


def draw_episodes(source: GenerativeSource, actor: Actor, count: int) -> Transitions:
    """The steps of episodes from the MDP's own starts, in the order of time."""
    if source.remaining == 0:
        raise BudgetSpent
    starts = source.sample_starts(min(count, source.remaining))
    steps = source.rollouts(actor, starts, source.episode_limit or EPISODE_CAP)
    return Transitions.concatenate([batch for _, batch in steps])


def visited_states(
    source: GenerativeSource, actor: Actor, count: int, length: int, rng: Rng
) -> Array:
    """Draws from the discounted occupancy, as a tenth as many episodes show it.

    A share is spread evenly over whole episodes, since the policy must act in late states too.
    """
    length = max(length, longest_episode(source))
    starts = source.sample_starts(min(math.ceil(count / 10), source.remaining))
    visits = [batch.observations for _, batch in source.rollouts(actor, starts, length)]
    weights = np.repeat(source.discount ** np.arange(len(visits)), [len(at) for at in visits])
    shares = (1 - EVEN_SHARE) * weights / weights.sum() + EVEN_SHARE / len(weights)
    return rng.choice(np.concatenate(visits), count, p=shares)


def returns_after(
    source: GenerativeSource,
    actor: Actor,
    states: Array,
    actions: Array,
    length: int,
    critic: Critic | None = None,
) -> Array:
    """The discounted return of each action, and of the actor after it; `critic` values the rest."""
    returns = np.zeros(len(states))
    for time, (running, batch) in enumerate(source.rollouts(actor, states, length, actions)):
        returns[running] += source.discount**time * batch.rewards
        if critic is not None and time == length - 1:
            rest = critic.v(batch.next_observations, batch.next_masks) * ~batch.terminated
            returns[running] += source.discount**length * rest
    return returns
