"""LSTD's bound: a linear critic's error, beside the least that its features allow."""

from typing import Any

import numpy as np

from zoo_approx import Linear
from zoo_core import Critic, exact
from zoo_core.arrays import Array
from zoo_core.critic import QCritic, VCritic
from zoo_core.exact import PolicyEvaluation
from zoo_lab.diagnosis.exact import bound, expectation

MOST_WORK = 10**8
"""The multiply-adds of the projections, beyond which the bound is left out."""


def lstd_bounds(policy: PolicyEvaluation, critic: Critic, rows: Array) -> list[dict[str, Any]]:
    """‖V - V^π‖ ≤ (γδ + √(δ² + (1 - γ²) ε²)) / (1 - γ²), if the critic is linear.

    Norms are under the stationary distribution, ε = ‖V^π - Π V^π‖, and δ = ‖V - Π T^π V‖. At the
    fixed point of TD δ is zero, which leaves ε / √(1 - γ²). The same holds of Q, over pairs.
    """
    model, discount = policy.model, policy.discount
    if not isinstance(critic, VCritic | QCritic) or not isinstance(critic.function, Linear):
        return []
    linear = critic.function
    work = len(rows) * linear.weights.size * len(linear.weights)
    if discount == 1 or len(rows) > exact.DIRECT_LIMIT or work > MOST_WORK:
        return []
    # With no discount, these are stationary for a chain that restarts when an episode ends.
    visits = exact.occupancy(model, policy.policy, 1.0)
    distribution, believed = (visits / visits.sum())[:, None], linear(rows).astype(float)
    if isinstance(critic, QCritic):
        distribution, true = distribution * policy.policy, model.backup(policy.values, discount)
        targets = model.backup(expectation(policy.policy, believed, axis=1), discount)
    else:
        true, ahead = policy.values[:, None], model.backup(believed[:, 0], discount)
        targets = expectation(policy.policy, ahead, axis=1)[:, None]
    features = np.asarray(linear.features(rows), float)
    if np.any(linear.bias):
        features = np.column_stack([features, np.ones(len(rows))])
    best, next_fit = _projections(features, distribution, true, targets)
    error, least, residual = (
        expectation(distribution, gap**2) ** 0.5
        for gap in (believed - true, best - true, believed - next_fit)
    )
    room = 1 - discount**2
    limit = (discount * residual + (residual**2 + room * least**2) ** 0.5) / room
    return [bound("LSTD", "the critic's values", error, limit)]


def _projections(features: Array, distribution: Array, *targets: Array) -> Array:
    """The weighted least-squares fit of each target, a column at a time."""
    stacked = np.stack(targets)
    fits = np.zeros_like(stacked)
    for column, weights in enumerate(distribution.T):
        visited = weights > 0
        roots = weights[visited, None] ** 0.5
        scaled = roots * features[visited]
        # Features of very different sizes would lose the small ones to the solver's cut-off.
        lengths = np.linalg.norm(scaled, axis=0)
        scaled /= np.where(lengths > 0, lengths, 1)
        solution = np.linalg.lstsq(scaled, roots * stacked[:, visited, column].T, rcond=None)[0]
        fits[:, visited, column] = (scaled @ solution / roots).T
    return fits
