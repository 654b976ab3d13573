"""Policy evaluation for api: a policy's returns from a model, from rollouts, or from acting."""

import math
from abc import ABC, abstractmethod
from typing import Generic, Literal, NamedTuple

import numpy as np

from zoo_core import (
    Critic,
    GenerativeSource,
    ModelSource,
    OnlineSource,
    Policy,
    Settings,
    Transitions,
    exact,
    setting,
)
from zoo_core.arrays import Array, Rng
from zoo_core.errors import BudgetSpent
from zoo_core.experience import Actor, EpsilonGreedy
from zoo_core.learner import SourceT
from zoo_value.exploration import epsilon_setting
from zoo_value.values import count_samples, lookahead

ONLINE_ITERATIONS = 20
LONGEST_ROLLOUT = 1000
EVEN_SHARE = 0.2


class ReturnSettings(Settings):
    """Which returns are drawn."""

    distribution: Literal["uniform", "visited"] = setting(
        "uniform", "With a model: regress on states from everywhere, or as the policy visits them"
    )
    samples: int | None = setting(
        None, "Returns in an iteration; by default 3,000, or as the budget allows", ge=1
    )
    horizon: int | None = setting(
        None, "Steps of a rollout; by default until 1% of the discount is left, at most 1,000", ge=1
    )
    epsilon: float = epsilon_setting(0.2)
    n_envs: int = setting(4, "Environments side by side", ge=1)


class Returns(NamedTuple):
    """Estimates of Q(s, a), as targets for a regression."""

    observations: Array
    masks: Array | None
    actions: Array
    returns: Array
    weights: Array | None = None
    bootstrapped: float = 0.0
    """The mean weight that the returns give to the previous critic, where that is large."""


class Evaluator(ABC, Generic[SourceT]):
    """One way to get returns."""

    def __init__(self, settings: ReturnSettings, source: SourceT, rng: Rng) -> None:
        self.settings, self.source, self.rng = settings, source, rng
        wanted, budget = settings.samples, source.budget
        if wanted is None and source.interactive and budget.steps:
            wanted = math.ceil(budget.steps / (budget.iterations or ONLINE_ITERATIONS))
        self.samples = count_samples(wanted, source.spaces, 3000, 10)
        source.open(settings.n_envs)

    @abstractmethod
    def __call__(self, policy: Policy, critic: Critic | None) -> Returns:
        """The policy's returns. The critic completes those that are cut short."""


class ExactEvaluator(Evaluator[ModelSource]):
    """Q itself, for every state and allowed action."""

    def __call__(self, policy: Policy, critic: Critic | None) -> Returns:
        """By a linear solve."""
        model, discount = self.source.model, min(self.source.discount, exact.ALMOST_ONE)
        rows = self.source.spaces.observations.rows()
        table = policy.probabilities(rows, model.masks)
        q = model.backup(exact.state_values(model, table, discount), discount)
        visited = self.settings.distribution == "visited"
        weights = exact.occupancy(model, table, discount) if visited else 1.0 * ~model.terminal
        at, actions = np.nonzero(np.ones_like(q) if model.masks is None else model.masks)
        masks = None if model.masks is None else model.masks[at]
        return Returns(rows[at], masks, actions, q[at, actions], weights[at])


class RolloutEvaluator(Evaluator[GenerativeSource]):
    """A rollout for every allowed action in each sampled state."""

    def __call__(self, policy: Policy, critic: Critic | None) -> Returns:
        """In batches that keep to this iteration's share of the budget."""
        source, actor = self.source, EpsilonGreedy.of(policy, 0.0, self.rng)
        n_actions = source.spaces.actions.n_actions
        length = self.settings.horizon or min(lookahead(source, 0.01), LONGEST_ROLLOUT)
        iterations_left = (source.budget.iterations or 1) - source.iterations
        reserve = source.remaining - math.ceil(source.remaining / iterations_left)
        states_left, batches = math.ceil(self.samples / n_actions), []
        while states_left > 0 and source.remaining > reserve:
            affordable = (source.remaining - reserve) // (length * (n_actions + 1))
            count = min(states_left, max(affordable, 1))
            states = self._states(actor, count, length)
            masks = source.masks(states)
            at, actions = np.nonzero(np.ones((count, n_actions)) if masks is None else masks)
            if source.remaining < len(at):
                break
            returns = np.zeros(len(at))
            for t, (running, step) in enumerate(
                source.rollouts(actor, states[at], length, actions)
            ):
                returns[running] += source.discount**t * step.rewards
                if critic is not None and t == length - 1:
                    rest = critic.v(step.next_observations, step.next_masks) * ~step.terminated
                    returns[running] += source.discount**length * rest
            batches.append((states[at], actions, returns))
            states_left -= count
        if not batches:
            raise BudgetSpent
        rows, actions, returns = map(np.concatenate, zip(*batches, strict=True))
        return Returns(rows, source.masks(rows), actions, returns)

    def _states(self, actor: Actor, count: int, length: int) -> Array:
        """Uniform, or from the discounted occupancy of a tenth as many episodes.

        A share of those is spread evenly over time, since the policy must act in late states too.
        """
        source = self.source
        if self.settings.distribution == "uniform":
            return source.sample_states(count)
        starts = source.sample_starts(min(math.ceil(count / 10), source.remaining))
        steps = source.rollouts(actor, starts, max(length, source.longest_episode))
        visits = [batch.observations for _, batch in steps]
        weights = np.repeat(source.discount ** np.arange(len(visits)), [len(at) for at in visits])
        shares = (1 - EVEN_SHARE) * weights / weights.sum() + EVEN_SHARE / len(weights)
        return self.rng.choice(np.concatenate(visits), count, p=shares)


class OnlineEvaluator(Evaluator[OnlineSource]):
    """The returns of the ε-greedy policy, from each step that it takes."""

    def __call__(self, policy: Policy, critic: Critic | None) -> Returns:
        """Act for `samples` steps."""
        source = self.source
        batch = source.draw(EpsilonGreedy.of(policy, self.settings.epsilon, self.rng), self.samples)
        tails = np.zeros(len(batch))
        if critic is not None:
            tails = critic.v(batch.next_observations, batch.next_masks)
        returns = returns_to_go(batch, tails, source.discount, source.n_envs)
        weight = np.mean(returns_to_go(batch, tails + 1, source.discount, source.n_envs) - returns)
        return Returns(batch.observations, batch.masks, batch.actions, returns, None, float(weight))


def returns_to_go(batch: Transitions, tails: Array, discount: float, n_envs: int) -> Array:
    """G = r + γ G', where `tails` stands in for G' wherever the record stops."""
    returns, stops = np.empty(len(batch)), batch.ended
    stops[-n_envs:] = True
    tails = tails * ~batch.terminated
    for at in reversed(range(len(batch))):
        returns[at] = batch.rewards[at] + discount * (
            tails[at] if stops[at] else returns[at + n_envs]
        )
    return returns
