"""TRPO's theoretical form (Schulman et al. 2015, algorithm 1), solved exactly on a model."""

import numpy as np

from zoo_conservative.exact import evaluate_exactly, improvement
from zoo_conservative.mixture import tabular
from zoo_conservative.state_weights import exact_weights
from zoo_core import InputError, ModelSource, Policy, Stateful
from zoo_core.arrays import Array, masked
from zoo_core.exact import PolicyEvaluation
from zoo_core.policies import UniformPolicy

HALVINGS = 60


def safe_penalty(now: PolicyEvaluation, deadline: int | None) -> float:
    """C = 4 ε Σ t γ^t, where ε = max |A|. With no deadline that is 4εγ / (1 - γ)²."""
    model, discount = now.model, now.discount
    allowed = now.advantages * (True if model.masks is None else model.masks)
    steps = np.arange(deadline or 0)
    total = steps @ discount**steps if deadline else discount / (1 - discount) ** 2
    return float(4 * abs(allowed[model.reachable]).max() * total)


def maximise(now: PolicyEvaluation, weights: Array, penalty: float) -> Array:
    """argmax over tables π' of Σ ρ(s) π'(a|s) A(s, a) - C α², α the largest total variation.

    For a given α, each state moves up to α of probability from its worst actions to its best.
    That gain is concave in α, so bisection finds where its derivative meets 2 C α.
    """
    allowed = masked(now.advantages, now.model.masks)
    gaps = allowed.max(axis=1, keepdims=True) - now.advantages
    order = np.argsort(-gaps, axis=1)
    movable = now.policy * (gaps > 0)
    ends = np.empty_like(movable)
    np.put_along_axis(ends, order, np.take_along_axis(movable, order, 1).cumsum(axis=1), 1)
    begins, gains, low, high = ends - movable, weights[:, None] * gaps, 0.0, 1.0
    for _ in range(HALVINGS):
        alpha = (low + high) / 2
        derivative = gains[(begins <= alpha) & (alpha < ends)].sum()
        low, high = (alpha, high) if derivative >= 2 * penalty * alpha else (low, alpha)
    moved = np.where(ends <= high, movable, (high - begins).clip(min=0))
    new: Array = now.policy - moved
    new[np.arange(len(new)), allowed.argmax(axis=1)] += moved.sum(axis=1)
    return new.clip(min=0)


class PenalisedAgent(Stateful):
    """A table of probabilities, which starts uniform."""

    remembers = ("table",)
    critic = None
    table: Array

    def __init__(
        self, source: ModelSource, penalty: float | None, discount_states: bool | None
    ) -> None:
        if penalty is None and source.discount == 1 and not source.deadline:
            raise InputError("At gamma 1 the safe tv_penalty is infinite. Give a number for it.")
        self.source, self.penalty, self.discount_states = source, penalty, discount_states
        self.start_from(UniformPolicy(source.spaces))

    def improve(self) -> tuple[dict[str, float], bool]:
        """One step; and whether it left nothing to gain."""
        source = self.source
        now = evaluate_exactly(source, self.table)
        penalty = safe_penalty(now, source.deadline) if self.penalty is None else self.penalty
        self.table = maximise(now, exact_weights(now, self.discount_states), penalty)
        alpha = float(abs(self.table - now.policy).sum(axis=1).max() / 2)
        metrics = improvement(now, evaluate_exactly(source, self.table))
        rounding = 1e-12 * (abs(now.value) + source.model.small_reward)
        final = metrics["predicted_improvement"] <= rounding
        return metrics | {"total_variation": alpha, "tv_penalty": penalty}, final

    @property
    def policy(self) -> Policy:
        """It stays stochastic."""
        return tabular(self.source.spaces, self.table)

    def start_from(self, policy: Policy) -> None:
        """Take its probabilities."""
        rows = self.source.spaces.observations.rows()
        self.table = policy.probabilities(rows, self.source.model.masks)
