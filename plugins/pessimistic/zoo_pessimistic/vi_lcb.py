"""Value iteration with lower confidence bounds (Rashidinejad et al. 2021; Li et al. 2024)."""

from typing import Literal

import numpy as np

from zoo_core import Critic, DatasetSource, Learner, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_pessimistic.counts import CountModel, SweepSettings


class VILCBSettings(SweepSettings):
    """The shape and the size of the penalty."""

    bound: Literal["bernstein", "count"] = setting(
        "bernstein",
        "Whether the penalty follows each pair's own variance, or its count alone",
        search=["bernstein", "count"],
    )
    penalty: float = setting(
        1.0,
        "Standard errors taken off each backup; 0 plans without pessimism",
        ge=0,
        search=Range(0.1, 4.0, log=True),
    )


def pooled_deviation(variances: Array, counts: Array) -> float:
    """σ: the spread of a target about its pair's mean, over the whole log."""
    return float(np.sqrt((variances * counts).sum() / max((counts - 1).clip(min=0).sum(), 1)))


def count_bound(variances: Array, counts: Array) -> Array:
    """b = σ / √n."""
    return np.asarray(pooled_deviation(variances, counts) / np.sqrt(counts.clip(min=1)))


def bernstein_bound(variances: Array, counts: Array) -> Array:
    """b = √(variance / n) + 3σ / n. The second term covers pairs too rare to show a variance."""
    n = counts.clip(min=1)
    return np.asarray(np.sqrt(variances / n) + 3 * pooled_deviation(variances, counts) / n)


BOUNDS = {"count": count_bound, "bernstein": bernstein_bound}


class VILCB(Learner[VILCBSettings, DatasetSource]):
    """Q <- mean(r + γ V(s')) - penalty * b, and V <- max Q over the pairs that the log has."""

    settings_class = VILCBSettings
    remembers = ("q", "values")

    def __init__(self, settings: VILCBSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.model = model = CountModel(source, settings.extrapolate or not settings.penalty)
        usable = np.where(model.forced.any(axis=1, keepdims=True), model.forced, model.logged)
        self.unusable, self.sizes = np.flatnonzero(~usable[model.listed]), model.sizes[model.listed]
        self.q = np.full(self.model.shape, self.model.range.floor)
        self.values = self.q[:, 0].copy()

    def step(self) -> Metrics:
        """Several sweeps."""
        model, bound = self.model, BOUNDS[self.settings.bound]
        q = penalties = np.empty(0)

        def sweep(values: Array) -> Array:
            nonlocal q, penalties
            means, variances = model.moments(values)
            penalties = self.settings.penalty * bound(variances, self.sizes)
            q = means - penalties
            options = q.copy()
            options[self.unusable] = -np.inf
            return model.by_state(np.maximum, options)

        self.values, residual = model.iterate(sweep, self.values, self.settings.accelerate)
        self.q, self.converged = model.spread(q, q.min()), model.settled(residual)
        mean_penalty = np.average(penalties, weights=model.counts[model.listed])
        return {"residual": residual, "mean_penalty": float(mean_penalty)}

    @property
    def policy(self) -> Policy:
        """The best logged action, and where none is logged or allowed, the log's most common."""
        model, lowest = self.model, self.q.min()
        unlogged = lowest - (2 - model.action_shares) * (abs(lowest) + model.scale.unit)
        scores = model.table(np.where(model.logged, self.q, unlogged), unlogged)
        return GreedyPolicy(self.source.spaces, model.edges.around(scores))

    @property
    def critic(self) -> Critic:
        """The lower bounds, at the floor where the log says nothing."""
        model, floor = self.model, self.model.range.floor
        q = model.table(np.where(model.logged, model.range.clip(self.q), floor), floor)
        return QCritic(q, self.policy if model.edges else None)
