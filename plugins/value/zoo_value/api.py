"""Approximate policy iteration on Monte Carlo returns (Bertsekas and Tsitsiklis 1996)."""

import hashlib
import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from zoo_approx import FeatureSettings, RegressorSettings, features_setting, regressor_setting
from zoo_core import (
    Critic,
    GenerativeSource,
    Learner,
    ModelSource,
    OnlineSource,
    Policy,
    Settings,
    Transitions,
    exact,
    setting,
)
from zoo_core.arrays import Array, Rng, masked
from zoo_core.critic import QCritic
from zoo_core.errors import BudgetSpent
from zoo_core.experience import EpsilonGreedy
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_value.exploration import epsilon_setting
from zoo_value.rollouts import count_samples, returns_after, visited_states
from zoo_value.values import lookahead

Simulated: TypeAlias = ModelSource | GenerativeSource | OnlineSource
ONLINE_ITERATIONS = 20
LONGEST_ROLLOUT = 1000
ONLINE_REPEATS = 3
"""Online returns are so noisy that a policy is often kept once by chance."""


class APISettings(Settings):
    """What is fitted, and to which returns."""

    regressor: RegressorSettings = regressor_setting()
    features: FeatureSettings = features_setting()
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


class Examples(NamedTuple):
    """What Q is regressed on."""

    observations: Array
    masks: Array | None
    actions: Array
    returns: Array
    weights: Array | None = None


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


def share_not_greedy(chances: Array, q: Array) -> float:
    """How often a policy takes an action that is worse than the best, beyond rounding."""
    best = q.max(axis=1, keepdims=True)
    worse = q < best - 1e-12 * (abs(best) + np.median(abs(best)))
    return float((chances * worse).sum(axis=1).mean())


class API(Learner[APISettings, Simulated]):
    """Regress Q on the returns of the policy, and become greedy for it."""

    settings_class = APISettings
    remembers = ("q", "witnesses", "history", "repeats", "doubt")

    def __init__(self, settings: APISettings, source: Simulated, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.regressor = settings.regressor.build_pairs(source.spaces, settings.features, rng)
        self.initial: Policy = UniformPolicy(source.spaces)
        self.q: Function | None = None
        self.witnesses: tuple[Array, Array | None] | None = None
        """The states, with their masks, on which policies are told apart."""
        self.history: list[str] = []
        self.repeats = 0
        self.doubt = float(isinstance(source, OnlineSource))
        """The share of the returns that still rests on the first guess of what follows a cut."""
        wanted = settings.samples
        if isinstance(source, OnlineSource):
            source.open(settings.n_envs)
            if wanted is None and source.budget.steps:
                wanted = math.ceil(
                    source.budget.steps / (source.budget.iterations or ONLINE_ITERATIONS)
                )
        self.samples = count_samples(wanted, source.spaces, 3000, 10)

    def step(self) -> Metrics:
        """One evaluation and one improvement."""
        source, evaluated = self.source, self.policy
        if self.remark is not None:  # A cycle ends the run, but is no convergence.
            raise BudgetSpent
        if isinstance(source, ModelSource):
            examples = self._exact(source)
        elif isinstance(source, GenerativeSource):
            examples = self._rolled_out(source)
        else:
            examples = self._explored(source)
        rows, masks, actions, returns, weights = examples
        self.q = self.regressor.prepare(rows, actions, weights)(returns, self.rng)

        q = self.q(rows)
        changed = share_not_greedy(evaluated.probabilities(rows, masks), masked(q, masks))
        # Samples that found nothing to tell actions apart by may find it next time.
        if isinstance(source, ModelSource) or (np.ptp(returns) > 0 and self.doubt < 0.05):
            self.witnesses = self.witnesses or (rows, masks)
            self._stop_on_repeat(changed)
        errors = q[np.arange(len(q)), actions] - returns
        return {
            "changed_share": changed,
            "fit_error": np.sqrt(np.average(errors**2, weights=weights)),
        }

    def _stop_on_repeat(self, changed: float) -> None:
        assert self.witnesses is not None
        digest = hashlib.sha256(self.policy.act(*self.witnesses).tobytes()).hexdigest()
        self.repeats = self.repeats + 1 if changed == 0 else 0
        if self.repeats:
            online = isinstance(self.source, OnlineSource)
            self.converged = self.repeats >= ONLINE_REPEATS or not online
        elif digest in self.history and digest != self.history[-1]:
            period = self.history[::-1].index(digest) + 1
            self.remark = (
                f"The policies cycle with period {period}, and the last need not be the best. "
                "Use richer features or more samples, or the smaller steps of cpi."
            )
        self.history.append(digest)

    def _exact(self, source: ModelSource) -> Examples:
        model, discount = source.model, min(source.discount, exact.ALMOST_ONE)
        rows = source.spaces.observations.rows()
        table = self.policy.probabilities(rows, model.masks)
        q = model.backup(exact.state_values(model, table, discount), discount)
        visited = self.settings.distribution == "visited"
        weights = exact.occupancy(model, table, discount) if visited else 1.0 * ~model.terminal
        at, actions = np.nonzero(np.ones_like(q) if model.masks is None else model.masks)
        masks = None if model.masks is None else model.masks[at]
        return Examples(rows[at], masks, actions, q[at, actions], weights[at])

    def _rolled_out(self, source: GenerativeSource) -> Examples:
        """Every allowed action in each state, in waves that keep to this iteration's budget."""
        if source.remaining == 0:
            raise BudgetSpent
        n_actions, actor = (
            source.spaces.actions.n_actions,
            EpsilonGreedy.of(self.policy, 0.0, self.rng),
        )
        length = self.settings.horizon or min(lookahead(source, 0.01), LONGEST_ROLLOUT)
        critic = self.critic or self.initial.critic
        iterations_left = (source.budget.iterations or 1) - source.iterations
        reserve = source.remaining - math.ceil(source.remaining / iterations_left)
        states_left, waves = math.ceil(self.samples / n_actions), []
        while states_left > 0 and source.remaining > reserve:
            affordable = (source.remaining - reserve) // (length * (n_actions + 1))
            count = min(states_left, max(affordable, 1))
            if self.settings.distribution == "visited":
                states = visited_states(source, actor, count, length, self.rng)
            else:
                states = source.sample_states(count)
            masks = source.masks(states)
            at, actions = np.nonzero(np.ones((count, n_actions)) if masks is None else masks)
            if source.remaining < len(at):
                break
            returns = returns_after(source, actor, states[at], actions, length, critic)
            waves.append((states[at], actions, returns))
            states_left -= count
        if not waves:
            raise BudgetSpent
        rows, actions, returns = map(np.concatenate, zip(*waves, strict=True))
        return Examples(rows, source.masks(rows), actions, returns)

    def _explored(self, source: OnlineSource) -> Examples:
        actor = EpsilonGreedy.of(self.policy, self.settings.epsilon, self.rng)
        batch = source.collect(actor, math.ceil(self.samples / source.n_envs))
        critic, tails = self.critic or self.initial.critic, np.zeros(len(batch))
        if critic is not None:
            tails = critic.v(batch.next_observations, batch.next_masks)
        returns = returns_to_go(batch, tails, source.discount, source.n_envs)
        raised = returns_to_go(batch, tails + 1, source.discount, source.n_envs)
        self.doubt *= float(np.mean(raised - returns))
        return Examples(batch.observations, batch.masks, batch.actions, returns)

    @property
    def policy(self) -> Policy:
        """Greedy for Q."""
        return self.initial if self.q is None else GreedyPolicy(self.source.spaces, self.q)

    @property
    def critic(self) -> Critic | None:
        """Q of the policy that was last evaluated."""
        return None if self.q is None else QCritic(self.q)

    def start_from(self, policy: Policy) -> None:
        """Evaluate it first, in place of the uniform policy."""
        self.initial = policy
