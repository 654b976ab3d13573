"""Parallelised Q-learning (Gallici et al. 2025): no replay and no target network.

Many environments keep a minibatch varied, and LayerNorm keeps the bootstrapping stable.
"""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from zoo_core import Critic, InputError, Learner, OnlineSource, Policy, Range, Transitions, setting
from zoo_core.arrays import Array, Rng, masked
from zoo_core.experience import EpsilonGreedy
from zoo_core.learner import Metrics
from zoo_core.schedules import Scheduled
from zoo_core.spaces import Spaces
from zoo_neural.adam import Adam
from zoo_neural.advantages import RewardScale, discounted_sums
from zoo_neural.losses import ActionValueError
from zoo_neural.recurrent import MemorySettings
from zoo_neural.settings import Activation, Hidden, activation_setting, hidden_setting
from zoo_neural.tracing import traced
from zoo_value.exploration import (
    epsilon_setting,
    exploration_share_setting,
    min_rewards_setting,
    waiting_epsilon,
)
from zoo_value.q_networks import QNetwork, RecurrentQNetwork

SQUARED = ActionValueError(threshold=np.inf)


class PQNSettings(MemorySettings):
    """The network, the rollouts and the epochs on each."""

    with_memory: ClassVar = {"learning_rate": 2e-3, "sequence_steps": 32}

    hidden: Hidden = hidden_setting(128, 128)
    activation: Activation = activation_setting("layer-norm-relu")
    dueling: bool = setting(True, "Give Q as a state value plus advantages")
    n_envs: int = setting(32, "Environments side by side", ge=1)
    rollout_steps: int = setting(
        32, "Steps of each environment in an iteration", ge=1, search=(16, 32, 128)
    )
    trace_decay: float = setting(
        0.65, "λ: 0 trusts the next Q, 1 the rewards", ge=0, le=1, search=Range(0.3, 0.95)
    )
    epochs: int = setting(4, "Passes over each rollout; 2 on pictures", ge=1, search=(2, 4, 8))
    batch_size: int | None = setting(
        None, "The most samples in a step; by default an eighth of a rollout, and 128 or more", ge=1
    )
    learning_rate: Scheduled = setting(1e-3, "Adam's step size", search=Range(1e-4, 3e-3, log=True))
    anneal: bool = setting(True, "Lower a step size that has no schedule linearly, to zero")
    max_grad_norm: float | None = setting(10.0, "The gradient's norm is clipped to this", gt=0)
    epsilon: float = epsilon_setting(0.05)
    exploration_share: float = exploration_share_setting(0.2)
    min_rewards: int = min_rewards_setting()

    @classmethod
    def defaults_for(cls, spaces: Spaces) -> dict[str, Any]:
        """On pictures, the passes are most of the work."""
        return {"epochs": 2} if spaces.observations.pictures else {}


def lambda_returns(
    batch: Transitions, next_q: Array, discount: float, trace_decay: float, n_envs: int
) -> Array:
    """G_t = r_t + γ ((1 - λ) max Q(s', ·) + λ G_{t+1}), which is Peng's Q(λ).

    λ is zero where an episode or the rollout ends, and γ is zero after a termination.
    """
    decays = trace_decay * ~batch.ended
    decays[-n_envs:] = 0
    best = np.where(batch.terminated, 0.0, masked(next_q, batch.next_masks).max(axis=1))
    terms = batch.rewards + discount * (1 - decays) * best
    return discounted_sums(terms, discount * decays, n_envs)


class PQN(Learner[PQNSettings, OnlineSource]):
    """An iteration is an ε-greedy rollout, and some epochs of regression on its λ-returns."""

    settings_class = PQNSettings
    remembers = ("q", "adam", "scale", "rewards_found")

    def __init__(self, settings: PQNSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        source.open(settings.n_envs)
        kind = RecurrentQNetwork if settings.memory else QNetwork
        self.q = kind(settings, source, rng, settings.dueling)
        # Many small steps on one large rollout would forget the states that it lacks.
        eighth = source.n_envs * settings.rollout_steps // 8
        self.batch_size = settings.batch_size or max(eighth, 128)
        self.adam = Adam(self.q.weights, settings.max_grad_norm)
        self.scale = RewardScale(source.discount, slack=2.0)
        self.scale.rescaled.append(self.q.head)
        self.exploration_share, self.rewards_found = settings.exploration_share, 0

    def step(self) -> Metrics:
        """Act, and learn from those steps alone."""
        settings, source, act = self.settings, self.source, self.q.acting()
        rate = self.scheduled("learning_rate", "linear")
        schedule = settings.epsilon, self.exploration_share, source.progress
        epsilon = waiting_epsilon(*schedule, self.rewards_found, settings.min_rewards)

        def greedy(observations: Array, masks: Array | None) -> Array:
            return np.asarray(masked(act(observations), masks).argmax(axis=1))

        actor = EpsilonGreedy(greedy, source.spaces.actions, epsilon, self.rng)
        batch = source.collect(actor, settings.rollout_steps)
        self._observe(batch)
        unit = self.scale.unit
        next_q = unit * self.q.next_values(batch).astype(np.float64)
        returns = lambda_returns(
            batch, next_q, source.discount, settings.trace_decay, source.n_envs
        )
        data = self.q.examples(batch, (returns / unit).astype(np.float32), self.batch_size)
        self.update.epochs(settings.epochs, *data, rate)
        return {"epsilon": epsilon, "q_mean": next_q.max(axis=1).mean()}

    @traced
    def update(self, states: Any, actions: Tensor, returns: Tensor, learning_rate: Tensor) -> None:
        """One step down (Q(s, a) - G)² / 2."""
        loss = SQUARED(self.q(states), actions.flatten(), returns.flatten())
        self.adam.minimise(loss, learning_rate)

    def _observe(self, batch: Transitions) -> None:
        """Keep the scales of observations and returns up to date."""
        self.q.inputs.observe(batch.observations)
        self.q.inputs.refresh()
        self.scale.observe(batch, self.source.n_envs)
        self.rewards_found += int(np.count_nonzero(batch.rewards))

    @property
    def policy(self) -> Policy:
        """Greedy for Q."""
        return self.q.policy(self.scale.unit)

    @property
    def critic(self) -> Critic:
        """Q."""
        return self.q.critic(self.scale.unit)

    def start_from(self, policy: Policy) -> None:
        """Take over its action values, and explore at `epsilon` from the start."""
        if not self.q.adopt(policy):
            raise InputError(
                "pqn can start only from action values in the same spaces, with the same hidden, "
                "activation, network, memory and memory_size."
            )
        self.exploration_share, self.scale.calibrated = 0.0, True
