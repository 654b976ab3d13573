"""What q-learning, sarsa and gq share: act ε-greedily, and update after every step."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from zoo_approx import PerAction, compiled, survey
from zoo_core import Critic, Learner, OnlineSource, Policy, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_core.experience import Actor
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_core.schedules import ScheduledShare
from zoo_value.acting import (
    DECAY,
    DISCOUNT,
    DRAWN,
    FOLLOWS,
    GUIDED,
    NORM,
    REWARD,
    Choice,
    Learning,
    Rule,
    Senses,
    loop_of,
)
from zoo_value.exploration import epsilon_setting, exploration_share_setting, falling_epsilon
from zoo_value.grids import grids_of
from zoo_value.linear import Estimate, LinearSettings, learning_rate_setting, weights_on
from zoo_value.starting import GUIDED_EPSILON, GUIDED_REMARK, guiding, saved_q
from zoo_value.traces import Step


class ControlSettings(LinearSettings):
    """Larger steps than prediction takes, and how to explore."""

    learning_rate: ScheduledShare = learning_rate_setting(0.3)
    epsilon: float = epsilon_setting(0.1)
    exploration_share: float = exploration_share_setting(0.5)
    rollout_steps: int = setting(1000, "Steps in an iteration", ge=1)


ControlSettingsT = TypeVar("ControlSettingsT", bound=ControlSettings)


@functools.cache
def compiled_loop(learn: Rule) -> Callable[..., Iterator[int]]:
    """The loop around one update rule."""
    return compiled(loop_of(learn), borrowing=True)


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
        source.open()

    @staticmethod
    @abstractmethod
    def learn(learning: Learning, step: Step, following: Choice) -> None:
        """Update the weights. `step` looks ahead to the action that follows."""

    def loop(self) -> Callable[..., Iterator[int]]:
        """What `loop_of` gives for this learner's rule."""
        return compiled_loop(self.learn)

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
        batch = self._rollout(int(min(settings.rollout_steps, source.remaining)))
        values = self.pairs.linear(self.estimate.weights)(batch.observations)
        taken = values[np.arange(len(batch)), batch.actions]
        return {"epsilon": self.epsilon, "q_mean": taken.mean()}

    def _rollout(self, steps: int) -> Transitions:
        estimate, stream = self.estimate, self.rng.bit_generator
        numbers = np.array([estimate.max_squared_norm, 0.0, 0.0])
        arrays = estimate.weights, estimate.secondary, estimate.trace, estimate.curvature
        learning, senses = Learning(*arrays, estimate.rates, numbers), self._senses()
        # A step takes two numbers, and two more if it ends an episode. The rest are given back.
        before, uniforms = stream.state, self.rng.random(4 * steps)
        actions = self.loop()(learning, senses, float(self.epsilon), uniforms)
        act, observe = self._callbacks(senses, actions, steps - 1)
        batch = self.source.collect(act, steps, on_round=observe)
        stream.state, estimate.max_squared_norm = before, float(numbers[NORM])
        self.rng.random(int(numbers[DRAWN]))
        return batch

    def _senses(self) -> Senses:
        shape, width = (self.pairs.n_actions, self.pairs.active), self.source.observations.shape[1]
        news, options = np.full(GUIDED + 1, -1.0), (np.zeros(shape, np.int64), np.ones(shape))
        room = (np.zeros((2, *shape), np.int64), np.ones((2, *shape))), np.zeros(shape[0])
        allowed = np.ones(shape[0], bool)
        return Senses(np.zeros(width), allowed, news, grids_of(self.pairs), options, *room)

    def _callbacks(
        self, senses: Senses, actions: Iterator[int], final: int
    ) -> tuple[Actor, Callable[[Transitions, int], None]]:
        """The actor, and what follows each step. Every lookup here counts, so they use locals."""
        pairs, guide, row = self.pairs, self.guide, senses.row
        discount, decay = self.source.discount, self.settings.trace_decay
        news, gridded = cast("memoryview[float]", senses.news.data), len(senses.grids.columns) > 0
        rng = np.random.default_rng(self.rng.integers(2**63)) if guide else None
        plain = gridded and not guide and self.source.masks is None
        news[DISCOUNT], news[DECAY] = discount, decay
        action: Any = None
        here = self.source.observations[0]
        rewards: Any = None
        terminated = truncated = rewards

        def show(rows: Array, masks: Array | None, at: int) -> None:
            """What the compiled loop cannot find from the row."""
            if masks is not None:
                senses.allowed[...] = masks[at]
            if not gridded:
                senses.options[0][:], senses.options[1][:] = pairs.sparse(rows[at : at + 1])
            if guide:
                mask = None if masks is None else masks[at : at + 1]
                news[GUIDED] = guide.act(rows[at : at + 1], mask, rng).item()

        def act(rows: Array, masks: Array | None) -> Any:
            nonlocal action
            if action is None:
                show(rows, masks, 0)
                row[...], news[FOLLOWS] = rows[0], 0.0
                action, news[FOLLOWS] = next(actions), 1.0
            return action

        def observe(batch: Transitions, at: int) -> None:
            nonlocal action, rewards, terminated, truncated
            if not at:  # Views give plain numbers, at a third of the cost.
                rewards = batch.rewards.data
                terminated, truncated = batch.terminated.data, batch.truncated.data
            if not plain:
                show(batch.next_observations, batch.next_masks, at)
            news[REWARD] = rewards[at]
            if terminated[at] or truncated[at] or at == final:
                row[...] = batch.next_observations[at]
                news[DISCOUNT], news[DECAY], action = 0.0 if terminated[at] else discount, 0.0, None
                next(actions)
                news[DISCOUNT], news[DECAY] = discount, decay
            else:
                row[...] = here
                action = next(actions)

        return act, observe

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
