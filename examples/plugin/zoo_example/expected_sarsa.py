"""Expected Sarsa: Q(s, a) moves towards r + discount * E[Q(s', a')] under the exploring policy."""

import numpy as np

import zoo_core
from zoo_core import OnlineSource, Range, setting
from zoo_core.arrays import Array, Rng, masked, sample_rows
from zoo_core.critic import QCritic
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy


class ExpectedSarsaSettings(zoo_core.Settings):
    """`zoo info` prints these, `--set` changes them and `zoo tune` searches them."""

    learning_rate: float = setting(0.2, "First step size", gt=0, le=1, search=Range(0.02, 0.8))
    epsilon: float = setting(0.3, "First ε", ge=0, le=1, search=Range(0.05, 1.0))
    rollout_steps: int = setting(1000, "Steps in an iteration", ge=1)


class ExpectedSarsa(zoo_core.Learner[ExpectedSarsaSettings, OnlineSource]):
    """zoo calls `step` until the budget is spent, and does the rest."""

    settings_class = ExpectedSarsaSettings
    remembers = ("q",)  # All that `step` changes, so that a run resumes exactly.

    def __init__(self, settings: ExpectedSarsaSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.encoder = source.spaces.observations
        self.q = np.zeros((self.encoder.n_states or 0, source.spaces.actions.n_actions))
        source.open(n_envs=1)

    def probabilities(self, observations: Array, masks: Array | None) -> Array:
        """Epsilon-greedy, with ties shared, exploring less as the budget is spent."""
        values = masked(self.q[self.encoder.indices(observations)], masks)
        best, allowed = values == values.max(), np.isfinite(values)
        epsilon = self.settings.epsilon * (1 - self.source.progress)
        return (1 - epsilon) * best / best.sum() + epsilon * allowed / allowed.sum()

    def learn(self, batch: zoo_core.Transitions, position: int) -> None:
        """Update on the step just taken. A time limit bootstraps; a termination does not."""
        step = batch[position : position + 1]
        future = self.q[self.encoder.indices(step.next_observations)]
        expected = (self.probabilities(step.next_observations, step.next_masks) * future).sum()
        target = step.rewards + self.source.discount * ~step.terminated * expected
        pair = (self.encoder.indices(step.observations), step.actions)
        rate = self.settings.learning_rate * (1 - self.source.progress)
        self.q[pair] += rate * (target - self.q[pair])

    def step(self) -> dict[str, float]:
        """One iteration. What it returns becomes curves in MLflow."""
        before = self.q.copy()
        self.source.collect(
            lambda observations, masks: sample_rows(
                self.probabilities(observations, masks), self.rng
            ),
            self.settings.rollout_steps,
            on_round=self.learn,
        )
        return {"largest_change": abs(self.q - before).max()}

    @property
    def policy(self) -> GreedyPolicy:
        """What is saved and scored. It gets a copy, which later steps leave alone."""
        return GreedyPolicy(self.source.spaces, Table(self.encoder, self.q.copy()))

    @property
    def critic(self) -> QCritic:
        """What the learner believes, for the diagnosis."""
        return QCritic(Table(self.encoder, self.q.copy()))
