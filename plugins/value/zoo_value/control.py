"""What q-learning, sarsa and gq share: act ε-greedily, and update after every step."""

from abc import abstractmethod
from typing import NamedTuple, TypeVar

import numpy as np

from zoo_approx import PerAction, survey
from zoo_core import Critic, Learner, OnlineSource, Policy, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_core.schedules import ScheduledShare
from zoo_value.compiling import compiled
from zoo_value.exploration import epsilon_setting, exploration_share_setting, falling_epsilon
from zoo_value.linear import Estimate, LinearSettings, learning_rate_setting, weights_on
from zoo_value.starting import GUIDED_EPSILON, GUIDED_REMARK, guiding, saved_q
from zoo_value.traces import Step, Vector, dot, squared_norm


class ControlSettings(LinearSettings):
    """Larger steps than prediction takes, and how to explore."""

    learning_rate: ScheduledShare = learning_rate_setting(0.3)
    epsilon: float = epsilon_setting(0.1)
    exploration_share: float = exploration_share_setting(0.5)
    rollout_steps: int = setting(1000, "Steps in an iteration", ge=1)


ControlSettingsT = TypeVar("ControlSettingsT", bound=ControlSettings)


class Choice(NamedTuple):
    """An action, and the features of the state with it and with a greedy action."""

    action: int
    taken: Vector
    greedy: Vector
    is_greedy: bool


def off_policy(step: Step, following: Choice) -> Step:
    """The step of the greedy policy: its action comes next, and any other cuts the trace."""
    if following.is_greedy:
        return step
    return Step(step.here, following.greedy, step.reward, step.discount, 0.0, 1.0)


def choose(
    weights: Array, options: Vector, allowed: Array, uniform: float
) -> tuple[int, int, Array, float]:
    """A greedy action, a random one, all values and the largest φ·φ. `uniform` breaks ties.

    One compiled call does this, since `EpsilonGreedy` on single rows would slow every step.
    """
    values, norm = np.full(len(allowed), -np.inf), 0.0
    candidates = np.flatnonzero(allowed)
    for action in candidates:
        vector = (options[0][action], options[1][action])
        values[action], norm = dot(weights, vector), max(norm, squared_norm(vector))
    # Written so that values which are no longer numbers tie, and the divergence guard reports them.
    best = candidates[~(values[candidates] < values.max())]
    return best[int(uniform * len(best))], candidates[int(uniform * len(candidates))], values, norm


class LinearControl(Learner[ControlSettingsT, OnlineSource]):
    """Learns Q(s, a) = w·φ(s, a) in one environment."""

    remembers = ("pairs", "estimate")
    divergence_advice = "Try a smaller learning_rate, features=tiles, or the gradient method gq."

    def __init__(self, settings: ControlSettingsT, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.pairs = settings.features.build_pairs(source.spaces, rng, incremental=True)
        self.unscaled = True
        self.estimate = Estimate(self.pairs.size)
        self.exploration_share = settings.exploration_share
        self.guide: Policy | None = None
        self.all_actions = np.ones(source.spaces.actions.n_actions, bool)
        self.choice: Choice | None = None
        source.open()

    @abstractmethod
    def learn(self, step: Step, following: Choice) -> None:
        """Update the weights. `step` looks ahead to the action that follows."""

    def step(self) -> Metrics:
        """A rollout, with an update after each step."""
        source, settings = self.source, self.settings
        if source.iterations == 0 and self.unscaled:
            self.pairs = self.pairs.fitted(survey(self.pairs, source, self.rng))
        self.epsilon = falling_epsilon(settings.epsilon, self.exploration_share, source.progress)
        self.estimate.take_rates(self)
        self.guide = guiding(self.guide, source)
        if self.guide:
            self.epsilon = max(self.epsilon, GUIDED_EPSILON)
        batch = source.collect(self._act, settings.rollout_steps, on_round=self._observe)
        values = self.pairs.linear(self.estimate.weights)(batch.observations)
        taken = values[np.arange(len(batch)), batch.actions]
        return {"epsilon": self.epsilon, "q_mean": taken.mean()}

    def _act(self, observations: Array, masks: Array | None) -> Array:
        if self.choice is None:
            self.choice = self._choose(observations, masks)
        return np.asarray(self.choice.action)

    def _observe(self, batch: Transitions, at: int) -> None:
        assert self.choice is not None
        masks = None if batch.next_masks is None else batch.next_masks[at : at + 1]
        following = self._choose(batch.next_observations[at : at + 1], masks)
        terminated = batch.terminated[at]
        last = terminated or batch.truncated[at] or at == len(batch) - 1
        discount = 0.0 if terminated else self.source.discount
        decay = 0.0 if last else self.settings.trace_decay
        step = Step(
            self.choice.taken, following.taken, batch.rewards.item(at), discount, decay, 1.0
        )
        self.learn(step, following)
        self.choice = None if last else following

    def _choose(self, row: Array, masks: Array | None) -> Choice:
        estimate = self.estimate
        (positions,), (features,) = self.pairs.sparse(row)
        allowed = self.all_actions if masks is None else masks[0]
        greedy, action, values, norm = compiled(choose)(
            estimate.weights, (positions, features), allowed, self.rng.random()
        )
        estimate.max_squared_norm = max(estimate.max_squared_norm, norm)
        if guide := self.guide:
            greedy = int(guide.act(row, masks, self.rng)[0])
        if self.rng.random() >= self.epsilon:
            action = greedy
        vectors = (positions[action], features[action]), (positions[greedy], features[greedy])
        return Choice(
            action, *vectors, action == greedy or (not guide and values[action] == values[greedy])
        )

    def _q(self) -> Function:
        return self.pairs.linear(self.estimate.weights.copy())

    @property
    def policy(self) -> Policy:
        """Greedy for Q."""
        return guiding(self.guide, self.source) or GreedyPolicy(self.source.spaces, self._q())

    @property
    def critic(self) -> Critic:
        """Q."""
        return QCritic(self._q())

    def start_from(self, policy: Policy) -> None:
        """Take over its action values if they have these features, and else follow it at first."""
        self.exploration_share = 0.0
        found = weights_on(self.pairs.features, saved_q(policy))
        if found is None or not isinstance(self.pairs, PerAction):
            self.guide, self.remark = policy, GUIDED_REMARK
        else:
            self.pairs, self.unscaled = PerAction(found[0], self.pairs.n_actions), False
            self.estimate.weights = found[1].T.ravel()
