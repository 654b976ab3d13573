"""Value iteration (Bellman 1957) on a sparse model."""

import functools

import numpy as np

from zoo_core import Learner, ModelSource, Policy, Settings, exact, setting
from zoo_core.arrays import Array, Rng, masked
from zoo_core.critic import Critic, QCritic
from zoo_core.functions import Table
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy


class ValueIterationSettings(Settings):
    """When to stop."""

    tolerance: float = setting(
        1e-8, "Stop once values are within this share of the largest reward from the optimum", gt=0
    )


def best_values(q: Array, masks: Array | None) -> Array:
    """V(s) = max_a Q(s, a). Column by column, since NumPy is slow along a short axis."""
    values: Array = functools.reduce(np.maximum, masked(q, masks).T)
    return values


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
        # A residual e puts V within e / (1 - discount) of the optimum; rounding sets a floor.
        self.threshold = abs(model.rewards).max() * settings.tolerance * (1 - self.discount)

    def step(self) -> Metrics:
        """One sweep."""
        model = self.source.model
        self.q = model.backup(self.values, self.discount)
        values = best_values(self.q, model.masks)
        residual = float(abs(values - self.values).max())
        self.values = values
        self.converged = bool(residual <= max(self.threshold, 1e-15 * abs(values).max()))
        return {"residual": residual}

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
