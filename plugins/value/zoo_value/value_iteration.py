"""Value iteration (Bellman 1957) on a sparse model."""

import numpy as np

from zoo_core import Critic, Learner, ModelSource, Policy, Settings, exact, setting
from zoo_core.arrays import Rng, masked, one_hot
from zoo_core.critic import QCritic
from zoo_core.functions import Table
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_value.values import best_values

SLOW_DISCOUNT = 0.999
"""Above it, sweeps hardly shrink an error, and a small residual proves little."""
SWEEPS_BETWEEN_SOLVES = 100


class ValueIterationSettings(Settings):
    """When to stop."""

    tolerance: float = setting(
        1e-8, "Stop once values are within this share of a small reward from the optimum", gt=0
    )


class ValueIteration(Learner[ValueIterationSettings, ModelSource]):
    """Q <- R + discount * P max Q, one sweep an iteration."""

    settings_class = ValueIterationSettings
    remembers = ("q", "values")

    def __init__(self, settings: ValueIterationSettings, source: ModelSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        model = source.model
        self.q = np.zeros((model.n_states, model.n_actions))
        self.values = np.zeros(model.n_states)
        self.discount = min(source.discount, exact.ALMOST_ONE)
        self.threshold = model.small_reward * settings.tolerance * (1 - self.discount)
        self.episodic = model.episodic
        if source.deadline:
            return
        # With one action after another in memory, the maximum over actions costs next to nothing.
        by_action = np.arange(self.q.size).reshape(self.q.shape).T.ravel()
        self.transitions = model.transitions[by_action]
        self.rewards = model.rewards.T.ravel()

    def step(self) -> Metrics:
        """One sweep; or with a deadline, one for each step from the last, which is exact."""
        model = self.source.model
        if self.source.deadline:
            self.q, self.converged = exact.backward_induction(model, self.source.discount), True
            return {}
        backed_up = self.transitions @ (self.discount * self.values)
        backed_up += self.rewards
        self.q = backed_up.reshape(model.n_actions, model.n_states).T
        values = best_values(self.q, model.masks)
        change, self.values = values - self.values, values
        low, high = float(change.min()), float(change.max())
        if self.episodic:  # The end is one more state, whose value never changes.
            low, high = min(low, 0.0), max(high, 0.0)
        rounding = 1e-15 * abs(float(model.initial @ values))
        settled = high - low <= max(self.threshold, rounding)
        if self.discount > SLOW_DISCOUNT:
            if settled or (self.source.iterations + 1) % SWEEPS_BETWEEN_SOLVES == 0:
                self._solve_for_greedy_policy()
        elif settled:
            # V* - V lies between low and high, times discount / (1 - discount) (MacQueen 1966).
            self.q += (low + high) / 2 * self.discount / (1 - self.discount)
            self.converged = True
        return {"residual": max(high, -low)}

    def _solve_for_greedy_policy(self) -> None:
        """Go on from its exact values, unless they show that it is optimal."""
        model = self.source.model
        actions = masked(self.q, model.masks).argmax(axis=1)
        self.values = exact.state_values(model, one_hot(actions, model.n_actions), self.discount)
        self.q = model.backup(self.values, self.discount)
        self.converged = np.array_equal(exact.improve(model, actions, self.q), actions)

    @property
    def policy(self) -> Policy:
        """Greedy for Q."""
        return GreedyPolicy(self.source.spaces, Table(self.source.spaces.observations, self.q))

    @property
    def critic(self) -> Critic:
        """Q."""
        return QCritic(Table(self.source.spaces.observations, self.q))

    def start_from(self, policy: Policy) -> None:
        """Begin with the policy's exact values."""
        model = self.source.model
        table = policy.probabilities(self.source.spaces.observations.rows(), model.masks)
        self.values = exact.state_values(model, table, self.discount)
        self.q = model.backup(self.values, self.discount)
