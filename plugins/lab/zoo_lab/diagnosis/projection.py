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

    Norms are under the policy's stationary law, ε = ‖V^π - Π V^π‖, and δ = ‖V - Π T^π V‖. At the
    fixed point of TD δ is zero, which leaves ε / √(1 - γ²). The same holds of Q, over pairs.
    """
    model, discount = policy.model, policy.discount
    if not isinstance(critic, VCritic | QCritic) or not isinstance(critic.function, Linear):
        return []
    linear = critic.function
    work = len(rows) * linear.weights.size * len(linear.weights)
    if discount == 1 or len(rows) > exact.DIRECT_LIMIT or work > MOST_WORK:
        return []
    # Visits with no discount: the stationary law, of a chain that restarts when an episode ends.
    visits = exact.occupancy(model, policy.policy, 1.0)
    law, believed = (visits / visits.sum())[:, None], linear(rows).astype(float)
    if isinstance(critic, QCritic):
        law, true = law * policy.policy, model.backup(policy.values, discount)
        targets = model.backup(expectation(policy.policy, believed, axis=1), discount)
    else:
        true, ahead = policy.values[:, None], model.backup(believed[:, 0], discount)
        targets = expectation(policy.policy, ahead, axis=1)[:, None]
    features = np.asarray(linear.features(rows), float)
    if np.any(linear.bias):
        features = np.column_stack([features, np.ones(len(rows))])
    best, next_fit = _projections(features, law, true, targets)
    error, least, residual = (
        expectation(law, gap**2) ** 0.5
        for gap in (believed - true, best - true, believed - next_fit)
    )
    room = 1 - discount**2
    limit = (discount * residual + (residual**2 + room * least**2) ** 0.5) / room
    return [bound("LSTD", "the critic's values", error, limit)]


def _projections(features: Array, law: Array, *goals: Array) -> Array:
    """The weighted least-squares fit of each goal, a column at a time."""
    stacked = np.stack(goals)
    fits = np.zeros_like(stacked)
    for column, weights in enumerate(law.T):
        seen = weights > 0
        roots = weights[seen, None] ** 0.5
        scaled = roots * features[seen]
        # Features of very different sizes would lose the small ones to the solver's cut-off.
        lengths = np.linalg.norm(scaled, axis=0)
        scaled /= np.where(lengths > 0, lengths, 1)
        solution = np.linalg.lstsq(scaled, roots * stacked[:, seen, column].T, rcond=None)[0]
        fits[:, seen, column] = (scaled @ solution / roots).T
    return fits
