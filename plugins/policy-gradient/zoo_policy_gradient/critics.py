"""The critics of the one-step actor-critic. Each learns from a round, and weighs its actions."""

import numpy as np
from torch import Tensor

from zoo_core import Stateful
from zoo_core.arrays import Array, Rng
from zoo_neural.adam import Adam
from zoo_neural.agent import Steps
from zoo_neural.gradients import derivative_along, gradient_of
from zoo_neural.heads import Head
from zoo_neural.network import Network

MEMORY = 100
"""The rounds that a running mean rests on."""


def weighted_error(outputs: Tensor, basis: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The mean of weight · (outputs · basis - target)² / 2."""
    return (weights * ((outputs * basis).sum(1) - targets).square()).mean() / 2


class RunningMean(Stateful):
    """The mean of about the last `MEMORY` numbers."""

    remembers = ("mean", "count")

    def __init__(self) -> None:
        self.mean, self.count = 0.0, 0

    def add(self, number: float) -> float:
        """The mean, with this number in it."""
        self.count += 1
        self.mean += (float(number) - self.mean) / min(self.count, MEMORY)
        return self.mean


class ActionValues(Stateful):
    """Q(s, a) = network(s) · basis(a): a one at each choice, and 1, a and a² for amounts a.

    ∇log π lies in the span of that basis, so the policy gradient loses nothing. And the mean of Q
    under π has a closed form, so its targets need no importance ratios.
    """

    remembers = ("network", "adam")

    def __init__(self, network: Network, head: Head) -> None:
        self.network, self.adam = network, Adam(network)
        self.edge, self.amounts = head.decoder.n_actions, len(head.decoder.amount_columns)
        self.bias_direction: Array | float = (
            np.eye(self.outputs(head))[self.edge] if self.amounts else 1 / head.decoder.width
        )
        """The change of the outputs that raises every value by one."""

    @staticmethod
    def outputs(head: Head) -> int:
        """The length of the basis."""
        amounts = len(head.decoder.amount_columns)
        return head.decoder.n_actions + (amounts and 1 + 2 * amounts)

    def of(self, batch: Steps) -> Array:
        """Q(s, a)."""
        return np.asarray((self.network(batch.states) * self._basis(batch.taken)).sum(1))

    def expected(self, inputs: Array, distribution: Array) -> Array:
        """The mean of Q(s, a) over the actions of a distribution."""
        logits, mean, log_std = np.split(distribution, [self.edge, self.edge + self.amounts], 1)
        basis = self._basis(np.hstack([np.exp(logits), mean]), np.exp(2 * log_std))
        return np.asarray((self.network(inputs) * basis).sum(1))

    def learn(self, batch: Steps, targets: Array, rate: float) -> None:
        """Move Q(s, a) towards the targets."""
        data = (self._basis(batch.taken), targets, np.ones_like(targets))
        self.adam.descend(weighted_error, batch.states, *data, learning_rate=rate)

    def _basis(self, taken: Array, variance: Array | float = 0.0) -> Array:
        if not self.amounts:
            return taken
        choices, amounts = np.split(taken, [self.edge], axis=1)
        return np.hstack([choices, np.ones_like(taken[:, :1]), amounts, amounts**2 + variance])


class CompatibleAdvantage(Stateful):
    """A(s, a) = w · ψ with ψ = ∇log π(a|s), fitted to TD errors (Sutton et al. 2000).

    At the least-squares fit, E[ψ ψᵀ] w = E[ψ δ]: the left side is the policy gradient that this
    critic gives, and w is the natural gradient (Kakade 2001). `damping` adds to that diagonal.
    """

    remembers = ("weights", "curvature", "length")

    def __init__(self, actor: Network, head: Head, damping: float, rng: Rng) -> None:
        self.actor, self.head, self.damping, self.rng = actor, head, damping, rng
        self.weights: Array = np.zeros_like(actor.values)
        self.curvature, self.length = RunningMean(), RunningMean()
        self._along, self._mean_score = actor.traced(self._derivative), actor.traced(self._gradient)

    def of(self, batch: Steps) -> Array:
        """A(s, a)."""
        return np.asarray(self._along(batch, self.weights))

    def learn(self, batch: Steps, ratios: Array, errors: Array, rate: float) -> None:
        """w ← w + β (mean[ρ (δ - w · ψ) ψ] - damping · w) / (E|ψ|² + damping)."""
        # With random signs, the cross terms of a squared sum vanish on average.
        signs = 2.0 * self.rng.integers(2, size=len(errors)) - 1
        probe = self._mean_score(batch, signs * np.sqrt(ratios))
        curvature = self.curvature.add(len(errors) * (probe @ probe)) + self.damping
        residual = self._mean_score(batch, ratios * (errors - self.of(batch)))
        self.weights += rate / curvature * (residual - self.damping * self.weights)

    def natural_step(self, batch: Steps, ratios: Array) -> Array:
        """w, scaled to unit length in the damped Fisher metric: a KL of at most about 1/2."""
        fisher = (ratios * self.of(batch) ** 2).mean()
        squared = self.length.add(fisher + self.damping * (self.weights @ self.weights))
        return np.asarray(self.weights / (squared**0.5 or 1.0))

    def _log_probabilities(self, batch: Steps) -> Tensor:
        with self.actor.twice_differentiable():
            policy = self.head.distribution(self.actor(batch.states), batch.masks)
        return self.head.log_probability(policy, batch.taken)  # type: ignore[no-any-return]

    def _derivative(self, batch: Steps, direction: Tensor) -> Tensor:
        return derivative_along(direction, self._log_probabilities(batch), self.actor.trained)

    def _gradient(self, batch: Steps, weights: Tensor) -> Tensor:
        return gradient_of((weights * self._log_probabilities(batch)).mean(), self.actor.trained)
