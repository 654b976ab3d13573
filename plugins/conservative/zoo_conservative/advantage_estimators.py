"""CPI's advantages and values: exact on a model, or estimated from samples."""

import math

import numpy as np

from zoo_approx import (
    STEP_SAMPLES,
    FeatureSettings,
    RegressorSettings,
    features_setting,
    regressor_setting,
)
from zoo_conservative.exact import evaluate_exactly, improvement
from zoo_conservative.mixture import tabular
from zoo_conservative.state_weights import discount_states_setting, exact_weights, sampled_weights
from zoo_core import (
    Critic,
    ModelSource,
    OnlineSource,
    Policy,
    Settings,
    Stateful,
    Transitions,
    setting,
)
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic, VCritic
from zoo_core.errors import BudgetSpent
from zoo_core.exact import PolicyEvaluation
from zoo_core.experience import EpsilonGreedy
from zoo_core.functions import Function, Table
from zoo_neural.advantages import gae
from zoo_neural.episodes import episode_returns

TINY_WEIGHT = 1e-9
"""A weight that decides a fit only where nothing else does."""
MAX_TABLE = 10_000
"""From samples, the mixture is kept as one table up to this many states."""
HORIZONS = 5
"""A line search cuts its episodes after this many times 1 / (1 - γ) steps."""


class EstimatorSettings(Settings):
    """What fits the advantages, and the samples that it gets."""

    features: FeatureSettings = features_setting()
    regressor: RegressorSettings = regressor_setting()
    discount_states: bool | None = discount_states_setting()
    n_envs: int = setting(64, "Samples: environments side by side", ge=1)
    rollout_steps: int = setting(128, "Samples: steps of each environment in an iteration", ge=1)
    epsilon: float = setting(0.2, "Samples: the share of random actions", gt=0, lt=1)
    gae_lambda: float = setting(
        0.8, "Samples: 0 trusts the fitted values, 1 the rewards", ge=0, le=1
    )
    sweeps: int = setting(3, "Samples: refits of the state values in an iteration", ge=1)


class ExactEstimator(Stateful):
    """Exact advantages, regressed under the policy's own visits."""

    remembers = ("critic",)
    alphas = (*(0.5**halvings for halvings in range(11)), 0.0)
    """What a line search tries."""

    def __init__(self, settings: EstimatorSettings, source: ModelSource, rng: Rng) -> None:
        self.source, self.model, self.rng = source, source.model, rng
        self.regressor = settings.regressor.build_pairs(source.spaces, settings.features, rng, 1)
        self.states, self.masks = source.spaces.observations.rows(), source.model.masks
        self.discount_states = settings.discount_states
        self.critic: Critic | None = None
        # An episode that has ended earns zero for ever, which is a reward like any other.
        rewards = np.append(self.model.rewards, [0] * self.model.episodic)
        self.reward_span = float(np.ptp(rewards))

    def fit_advantages(self, policy: Policy) -> Function:
        """Also makes this the policy that the other methods compare with."""
        now = self.now = self._evaluate(policy)
        spaces = self.source.spaces
        self.critic = QCritic(Table(spaces.observations, now.q), tabular(spaces, now.policy))
        return self._fit(1.0)

    def refit(self) -> Function:
        """The same advantages, with the weight of each state times a random number of mean one."""
        return self._fit(self.rng.exponential(size=len(self.states)))

    def _fit(self, factors: Array | float) -> Function:
        now = self.now
        states, actions = np.nonzero(np.ones_like(now.q) if self.masks is None else self.masks)
        visits = exact_weights(now, self.discount_states)
        weights = (factors * visits / visits.sum())[states] + TINY_WEIGHT
        fit = self.regressor.prepare(self.states[states], actions, weights)
        return fit(now.advantages[states, actions], self.rng)

    def policy_advantage(self, policy: Policy, other: Policy) -> float:
        """𝔸, in which both the values and the visits are scaled by 1 - γ."""
        return (1 - self.source.discount) ** 2 * self.now.gain(self._table(other))

    def value(self, policy: Policy) -> float:
        """J, the expected discounted return."""
        return self._evaluate(policy).value

    def improvement(self, policy: Policy) -> dict[str, float]:
        """The predicted and the realised gain."""
        return improvement(self.now, self._evaluate(policy))

    def is_final(self, greedy: Policy, alpha: float) -> bool:
        """Whether the step is zero, or the greedy policy has the same values in every state."""
        gains = (self._table(greedy) * self.now.advantages).sum(axis=1)
        values = (self.now.policy * self.now.q).sum(axis=1)
        return not alpha or all(abs(gains) <= 1e-10 * (abs(values) + self.model.small_reward))

    def _table(self, policy: Policy) -> Array:
        return policy.probabilities(self.states, self.masks)

    def _evaluate(self, policy: Policy) -> PolicyEvaluation:
        return evaluate_exactly(self.source, self._table(policy))


class SampledEstimator(Stateful):
    """Runs the policy with some random actions, and regresses λ-returns that stop before those."""

    remembers = ("values", "lowest", "highest")
    alphas = (1.0, 0.3, 0.1, 0.0)

    def __init__(
        self, settings: EstimatorSettings, source: OnlineSource, rng: Rng, searches: bool = False
    ) -> None:
        self.settings, self.source, self.rng = settings, source, rng
        self.searches = searches
        """A line search abandons the running episodes, so each rollout must cover its own."""
        regressor, spaces = settings.regressor, source.spaces
        self.of_pairs = regressor.build_pairs(spaces, settings.features, rng, STEP_SAMPLES)
        of_states = settings.features.model_copy(update={"joint": False})
        self.of_states = regressor.build(spaces.observations, of_states, rng, STEP_SAMPLES)
        source.open(settings.n_envs)
        if settings.discount_states:
            source.count_times()
        small = source.masks is None and (spaces.observations.n_states or math.inf) <= MAX_TABLE
        self.states, self.masks = spaces.observations.rows() if small else None, None
        """Every state, where a policy can be kept as a table with nothing lost."""
        self.values: Function | None = None
        self.lowest, self.highest = source.reward_range or (0.0, 0.0)

    @property
    def critic(self) -> Critic | None:
        """The fitted state values."""
        return None if self.values is None else VCritic(self.values)

    @property
    def reward_span(self) -> float:
        """Of the rewards declared or seen, and zero."""
        return max(self.highest, 0.0) - min(self.lowest, 0.0)

    def fit_advantages(self, policy: Policy) -> Function:
        """From a new rollout, starting at the last policy's values."""
        batch, random = self._collect(policy)
        fit_values = self.of_states.prepare(batch.observations, ~random + TINY_WEIGHT)
        for _ in range(self.settings.sweeps):
            values, advantages = self._estimates(batch, random)
            self.values = fit_values(values + advantages, self.rng)
        fit = self.of_pairs.prepare(batch.observations, batch.actions, self._weights(batch))
        return fit(self._estimates(batch, random)[1], self.rng)

    def policy_advantage(self, policy: Policy, other: Policy) -> float:
        """𝔸, by importance sampling in another rollout: the one that chose `other` overrates it."""
        batch, random = self._collect(policy)
        if random.all() or not random.any():
            return 0.0
        advantages = self._estimates(batch, random)[1]
        probabilities = other.probabilities(batch.observations, batch.masks)
        allowed = probabilities.shape[1] if batch.masks is None else batch.masks.sum(1)
        ratios = allowed * probabilities[np.arange(len(batch)), batch.actions]
        weights = self._weights(batch)
        gain = np.average((ratios * advantages)[random], weights=weights[random])
        gain -= np.average(advantages[~random], weights=weights[~random])
        return (1 - self.source.discount) * float(gain)

    def value(self, policy: Policy) -> float:
        """The mean discounted return of an episode in each environment."""
        source = self.source
        limit = math.ceil(HORIZONS / (1 - source.discount)) if source.discount < 1 else None
        batch = source.collect_episodes(lambda o, m: policy.act(o, m, self.rng), limit=limit)
        if source.remaining < source.n_envs:
            raise BudgetSpent  # These episodes may have been cut short, and would not compare.
        return float(episode_returns(batch, source.discount).mean())

    def improvement(self, policy: Policy) -> dict[str, float]:
        """Nothing, since measuring a gain would cost samples."""
        return {}

    def is_final(self, greedy: Policy, alpha: float) -> bool:
        """Never, since the next samples may show a gain."""
        return False

    def _weights(self, batch: Transitions) -> Array:
        return np.maximum(sampled_weights(batch, self.source.discount), TINY_WEIGHT)

    def _collect(self, policy: Policy) -> tuple[Transitions, Array]:
        """A rollout, and which of its actions were random."""
        source, flags = self.source, []
        exploring = EpsilonGreedy.of(policy, self.settings.epsilon, self.rng)

        def act(observations: Array, masks: Array | None) -> Array:
            actions, random = exploring.draw(observations, masks)
            flags.append(random[source.shown])
            return actions

        if self.searches:
            source.restart()
        batch = source.collect(act, self.settings.rollout_steps)
        unfinished = source.n_envs - int(batch.ended.reshape(-1, source.n_envs).any(axis=0).sum())
        # Episodes may be endless, so this at most doubles what has been spent.
        rounds = min(source.steps, source.remaining // 2) // source.n_envs
        if self.searches and rounds and unfinished > source.n_envs // 2:
            rest = source.collect(act, rounds, episodes=unfinished)
            batch = Transitions.concatenate([batch, rest])
        self.lowest = min(self.lowest, float(batch.rewards.min()))
        self.highest = max(self.highest, float(batch.rewards.max()))
        return batch, np.concatenate(flags)

    def _estimates(self, batch: Transitions, random: Array) -> tuple[Array, Array]:
        """The values of the states, and the advantages of the actions."""
        values, next_values = (
            np.zeros(len(batch)) if self.values is None else self.values(rows)[:, 0]
            for rows in (batch.observations, batch.next_observations)
        )
        stride = self.source.n_envs
        traces = self.settings.gae_lambda * ~np.roll(random, -stride)
        return values, gae(batch, values, next_values, self.source.discount, traces, stride)
