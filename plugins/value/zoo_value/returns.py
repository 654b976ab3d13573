"""Policy evaluation for api: a policy's returns from a model, from rollouts, or from acting."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Literal, NamedTuple

import numpy as np

from zoo_approx import Probe, add_round, kept_steps, value_range
from zoo_core import (
    Critic,
    GenerativeSource,
    ModelSource,
    OnlineSource,
    Policy,
    Settings,
    Stateful,
    Transitions,
    exact,
    setting,
)
from zoo_core.arrays import Array, Rng
from zoo_core.errors import BudgetSpent
from zoo_core.experience import Actor, EpsilonGreedy
from zoo_core.functions import Function
from zoo_core.learner import SourceT
from zoo_value.exploration import epsilon_setting, explorer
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
    memory: int = setting(
        100_000, "Online, earlier transitions kept; 0 learns from fresh ones alone", ge=0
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
    completed: Callable[[Function], Array] | None = None
    """The same returns with another Q in place of that critic, if they lean on it much."""


class Evaluator(Stateful, ABC, Generic[SourceT]):
    """One way to get returns."""

    drawn: Transitions | None = None
    """The steps behind the returns, where they are kept."""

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
    """The returns from each step that the ε-greedy policies took."""

    remembers = ("memory", "drawn")

    def __init__(self, settings: ReturnSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.memory = settings.memory
        count_samples(min(self.samples + self.memory, source.remaining), source.spaces, 1, 0)

    def __call__(self, policy: Policy, critic: Critic | None) -> Returns:
        """Act for `samples` steps. With no memory, the returns are those of acting so."""
        source, old = self.source, self.drawn
        behaviour = explorer(policy, self.settings.epsilon, old, self.rng)
        actor = EpsilonGreedy.of(behaviour.policy, behaviour.epsilon, self.rng)
        steps = source.trajectories(actor, self.samples)
        if self.memory:
            self.drawn = add_round(kept_steps(old, self.memory), steps, behaviour)
            return self._off_policy(self.drawn, policy, critic)
        sums, weights, ends = sums_to_cuts(steps, steps.ended, source.discount)
        if critic is not None:
            sums += weights * critic.v(steps.next_observations, steps.next_masks)[ends]
        return Returns(steps.observations, steps.masks, steps.actions, sums, None, weights.mean())

    def _off_policy(self, steps: Transitions, policy: Policy, critic: Critic | None) -> Returns:
        """A return follows the record while the policy would act so too, and then takes Q."""
        source, after = self.source, steps.next_observations
        chosen = policy.act(after, steps.next_masks, self.rng)
        cuts = steps.ended | (chosen != np.roll(steps.actions, -1))
        sums, weights, ends = sums_to_cuts(steps, cuts, source.discount)
        limits = value_range(steps, source.discount, source.horizon)
        at, places = np.flatnonzero(cuts), np.cumsum(cuts)[ends] - 1
        probe = Probe(after[at])

        def completed(q: Function) -> Array:
            tails = probe(q)[np.arange(len(at)), chosen[at]].clip(*limits)
            return np.asarray(sums + weights * tails[places])

        returns = sums
        if critic is not None:
            masks = None if steps.next_masks is None else steps.next_masks[at]
            returns = sums + weights * critic.v(probe.rows, masks).clip(*limits)[places]
        taken = steps.observations, steps.masks, steps.actions
        return Returns(*taken, returns, None, weights.mean(), completed)


def sums_to_cuts(steps: Transitions, cuts: Array, discount: float) -> tuple[Array, Array, Array]:
    """From each step to the next cut: Σ γᵗ r, the weight of the value beyond, and where that is.

    The steps are in trajectories, whose ends are among the cuts. Each pass doubles the reach.
    """
    sums, weights = steps.rewards.astype(np.float64), float(discount) * ~steps.terminated
    ends, going = np.arange(len(steps)), np.flatnonzero(~cuts)
    while len(going):
        after = ends[going] + 1
        sums[going] += weights[going] * sums[after]
        weights[going] *= weights[after]
        ends[going] = ends[after]
        going = going[~cuts[ends[going]]]
    return sums, weights, ends
