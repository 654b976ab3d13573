"""What a tabular model tells exactly: losses, shifts, concentrability and the theory's bounds.

ρ is a policy's discounted occupancy, d the same normalised, and μ the share of each pair in the
training data. Sup norms are over the states that can be reached.
"""

from functools import cached_property
from typing import Any

import numpy as np

from zoo_approx import Linear
from zoo_core import Critic, Policy, TabularMDP, exact
from zoo_core.arrays import Array, masked
from zoo_core.critic import QCritic, VCritic
from zoo_core.exact import PolicyEvaluation
from zoo_core.experience import ENOUGH_SAMPLES
from zoo_core.spaces import Spaces

NEGLIGIBLE = 1e-10
"""An occupancy below this share is the solver's rounding."""
LISTED_PAIRS = 10
MOST_WORK = 10**8
"""The multiply-adds of the projections, beyond which LSTD's bound is left out."""
FORMULAS = {
    "greedy loss": "‖V* - V^π‖∞ ≤ (2γ ‖V* - V‖∞ + g) / (1 - γ)",
    "API loss": "‖V* - V^π‖∞ ≤ (2γ max ‖Vₖ - V^πₖ‖∞ + max gₖ) / (1 - γ)²",
    "concentrability": "J* - J ≤ ((√C* + √C) ‖T^π Q - Q‖_μ + E_d*[Q(s, π*) - Q(s, π)]) / (1 - γ)",
    "FQI, finite sample": "J* - J ≤ 2√C (inherent + sampling) / (1 - γ)² + 2γᴷ ‖V* - V₀‖∞/(1 - γ)",
    "LSPI, finite sample": "J* - J ≤ 2√C (inherent + sampling) / (1 - γ)² + γᴷ ‖V* - V^π₀‖∞",
    "LSTD": "‖V - V^π‖ ≤ (γδ + √(δ² + (1 - γ²) ε²)) / (1 - γ²)",
    "surrogate": "J(old) - J(new) ≤ 4γ max|A| α² / (1 - γ)² - the surrogate's gain",
}
"""Of each bound, by its name."""


def expectation(weights: Array, values: Array, axis: int | None = None) -> Any:
    """A weighted sum in which an infinite value with no weight counts for nothing."""
    return np.sum(weights * values, axis=axis, where=weights > 0)


def _variance(weights: Array, values: Array) -> float:
    return float(expectation(weights, (values - expectation(weights, values)) ** 2))


def concentrability(pairs: Array, counts: Array) -> float:
    """The largest d(s, a) / μ(s, a): infinite if the policy takes a pair that the data lacks."""
    taken = pairs > NEGLIGIBLE
    return float(np.max(pairs[taken] * counts.sum() / counts[taken]))


def missing_pairs(spaces: Spaces, shares: Array) -> dict[str, Any]:
    """How many pairs have one of these `shares`, and the likeliest in the user's own terms."""
    count = int(np.count_nonzero(shares))
    likeliest = np.argsort(-shares, axis=None, kind="stable")[: min(count, LISTED_PAIRS)]
    states, actions = np.unravel_index(likeliest, shares.shape)
    pairs = []
    for state, action in zip(states, actions, strict=True):
        columns = spaces.observations.to_columns(spaces.observations.rows(state[None]))
        values = [column.tolist()[0] for column in columns]
        [[name]] = (column.tolist() for column in spaces.actions.to_columns(action[None]))
        where = values if len(values) > 1 else values[0]
        pairs.append({"state": where, "action": name, "share": float(shares[state, action])})
    return {"count": count, "likeliest": pairs}


class ExactAnalysis:
    """Measures policies and critics on the model of one MDP."""

    def __init__(self, mdp: TabularMDP, discount: float) -> None:
        self.mdp, self.model, self.discount = mdp, mdp.model, discount
        self._rows = mdp.spaces.observations.rows()

    def evaluation(self, policy: Policy) -> PolicyEvaluation:
        """Of a policy."""
        return self.mdp.evaluation(self.mdp.table(policy), self.discount)

    @cached_property
    def best(self) -> PolicyEvaluation:
        """Of an optimal policy."""
        return self.mdp.evaluation(self.mdp.optimal_policy(self.discount), self.discount)

    @cached_property
    def landmarks(self) -> tuple[Array, Array | None]:
        """The rows and masks of the states that are not terminal; of many, a few hundred."""
        live = np.flatnonzero(~self.model.terminal)
        live = live[:: 1 + len(live) // 500]
        return self._rows[live], None if self.model.masks is None else self.model.masks[live]

    def belief(self, critic: Critic) -> float:
        """What a critic expects from the start."""
        masks, at = self.model.masks, np.flatnonzero(self.model.initial)
        values = critic.v(self._rows[at], None if masks is None else masks[at])
        return float(self.model.initial[at] @ values)

    def update(self, old: PolicyEvaluation, new: PolicyEvaluation) -> dict[str, float]:
        """The gain, beside the surrogate's Σ ρ_old(s) Σ π_new(a|s) A_old(s, a) and its floor.

        The gain is at least the surrogate's less 4εγα² / (1 - γ)², where α is the largest total
        variation and ε the largest advantage in size.
        """
        advantages, predicted = old.advantages, old.gain(new.policy)
        shift = abs(new.state_distribution - old.state_distribution).sum() / 2
        result = {"gain": new.value - old.value, "predicted_gain": predicted}
        if self.discount < 1:
            alpha = self._sup(abs(new.policy - old.policy).sum(axis=1)) / 2
            epsilon = self._sup(advantages * (1 if self.model.masks is None else self.model.masks))
            penalty = 4 * epsilon * self.discount * (alpha / (1 - self.discount)) ** 2
            result["guaranteed_gain"] = predicted - penalty
        return result | {"occupancy_shift": float(shift)}

    def measures(
        self, policy: PolicyEvaluation, critic: Critic | None, counts: Array | None
    ) -> dict[str, float]:
        """All that the model says of one policy, its critic and the data behind them."""
        loss = self.mdp.optimal_value(self.discount) - policy.value
        result = {"earned": policy.value, "loss": loss}
        if counts is not None:
            result["uncovered"] = float(policy.pair_distribution[counts < ENOUGH_SAMPLES].sum())
            result["concentrability"] = concentrability(policy.pair_distribution, counts)
        if critic is None:
            return result
        values, q = self._estimates(critic)
        targets = self.model.backup(values, self.discount)
        backed_up = expectation(policy.policy, targets, axis=1)
        squares = ((backed_up - values)[:, None] if q is None else targets - q) ** 2
        result["believed"] = float(expectation(self.model.initial, values))
        result["residual_on_policy"] = float(expectation(policy.pair_distribution, squares) ** 0.5)
        if counts is not None:
            result["residual_on_data"] = float(expectation(counts / counts.sum(), squares) ** 0.5)
        weights = policy.state_distribution
        if (variance := _variance(weights, policy.values)) > 1e-12 * policy.value**2:
            unexplained = _variance(weights, values - policy.values) / variance
            result["explained_variance"] = 1 - unexplained
        result["critic_error"] = self._sup(values - policy.values)
        result["greedy_gap"] = self._sup(masked(targets, self.model.masks).max(axis=1) - backed_up)
        return result

    def bounds(
        self,
        policy: PolicyEvaluation,
        critic: Critic,
        counts: Array | None,
        late: list[dict[str, float]],
    ) -> list[dict[str, Any]]:
        """Bounds on the loss of a policy. `late` has the `measures` of the last policies.

        The theorems assume a greedy policy. With the term g, by which the policy falls short of
        greedy, they hold for any:

        - greedy loss: ‖V* - V^π‖∞ ≤ (2γ ‖V* - V‖∞ + g) / (1 - γ)
        - API loss: ‖V* - V^π‖∞ ≤ (2γ max ‖V_k - V^πk‖∞ + max g) / (1 - γ)²
        - concentrability: J* - J ≤ (|ρ*| √C* + |ρ| √C) ‖T^π Q - Q‖_μ + Σ ρ*(s) g(s)
        """
        discount, best = self.discount, self.best
        values, q = self._estimates(critic)
        bounds = []
        if discount < 1:
            worst = self._sup(best.values - policy.values)
            greedy = 2 * discount * self._sup(best.values - values) + late[-1]["greedy_gap"]
            error, gap = (max(each[key] for each in late) for key in ("critic_error", "greedy_gap"))
            api = (2 * discount * error + gap) / (1 - discount) ** 2
            bounds.append(bound("greedy loss", "the worst state", worst, greedy / (1 - discount)))
            bounds.append(bound("API loss", "the worst state", worst, api))
        if counts is not None and q is not None:
            own = expectation(policy.policy, q, axis=1)
            squares = (self.model.backup(own, discount) - q) ** 2
            residual = expectation(counts / counts.sum(), squares) ** 0.5
            reach = sum(
                each.occupancy.sum() * concentrability(each.pair_distribution, counts) ** 0.5
                for each in (best, policy)
            )
            short = expectation(best.occupancy, expectation(best.policy, q, axis=1) - own)
            loss = self.mdp.optimal_value(discount) - policy.value
            row = bound("concentrability", "the start", loss, reach * residual + short)
            taken = np.maximum(best.pair_distribution, policy.pair_distribution)
            lacking = taken * (taken > NEGLIGIBLE) * (counts == 0)
            bounds.append(row | {"missing": missing_pairs(self.mdp.spaces, lacking)})
        return bounds

    def _estimates(self, critic: Critic) -> tuple[Array, Array | None]:
        masks, count = self.model.masks, len(self._rows)
        # In pieces, since a network's input is one-hot.
        pieces = [slice(start, start + 2048) for start in range(0, count, 2048)]
        values = [critic.v(self._rows[at], None if masks is None else masks[at]) for at in pieces]
        q: list[Any] = [critic.action_values(self._rows[at]) for at in pieces]
        return np.concatenate(values), None if q[0] is None else np.concatenate(q)

    def _sup(self, values: Array) -> float:
        return float(abs(values[self.model.reachable]).max())


def bound(name: str, where: str, loss: float, limit: float) -> dict[str, Any]:
    """A row of the table of bounds."""
    return {"name": name, "where": where, "loss": float(loss), "bound": float(limit)}


def lstd_bounds(policy: PolicyEvaluation, critic: Critic, rows: Array) -> list[dict[str, Any]]:
    """LSTD: ‖V - V^π‖ ≤ (γδ + √(δ² + (1 - γ²) ε²)) / (1 - γ²), if the critic is linear.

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
