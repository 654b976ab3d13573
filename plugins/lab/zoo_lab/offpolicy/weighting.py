"""Per-decision importance weights, and the two estimators that use them."""

from dataclasses import dataclass

import numpy as np

from zoo_core.arrays import Array
from zoo_lab.offpolicy.bootstrap import Bootstrap, Estimate
from zoo_lab.offpolicy.designs import Design
from zoo_lab.offpolicy.fitted_q import FittedQ
from zoo_lab.offpolicy.log import Log

LARGEST_LOG_WEIGHT = 40.0
SMALLEST_DISCOUNT = 0.05
"""The effective sample size ignores steps whose discount is below this."""


@dataclass(frozen=True)
class Weights:
    """w_t = Π_{k ≤ t} π(a_k | s_k) / μ(a_k | s_k), times the episodes that the step stands for."""

    log: Log
    after: Array
    before: Array
    """The same without the step's own action."""

    @classmethod
    def of(cls, log: Log, ratios: Array) -> "Weights":
        """From π / μ at each step."""
        possible = log.running_total((ratios == 0).astype(np.int64)) == 0
        logs = log.running_total(np.log(np.where(ratios > 0, ratios, 1.0)))
        products = np.exp(logs.clip(max=LARGEST_LOG_WEIGHT)) * possible
        earlier = np.where(log.times == 0, 1.0, np.roll(products, 1))
        return cls(log, products * log.censoring_weights, earlier * log.censoring_weights)

    def totals(self, values: Array, groups: Array, carried: bool) -> Array:
        """The sum for each group of episodes and each time, up to the last one that counts.

        With `carried`, an episode that has reached a true end keeps its last value.
        """
        log = self.log
        length = min(log.horizon, int(log.dataset.lengths.max()))
        shape = (groups.max() + 1, length + 1)
        cells = groups[log.episodes] * shape[1] + log.times.clip(max=length)
        sums = np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)
        if carried:
            ends = log.steps.terminated & (log.times < length)
            sums += np.bincount(cells[ends] + 1, values[ends], sums.size).reshape(shape).cumsum(1)
        return sums[:, :length]

    def effective_size(self) -> float:
        """(Σw)² / Σw², at the time when it is least."""
        together = np.zeros(self.log.dataset.n_episodes, np.int64)
        total, squares = (self.totals(self.after**power, together, True)[0] for power in (1, 2))
        sizes = total**2 / np.where(squares > 0, squares, np.inf)
        return float(sizes[self.log.discount ** np.arange(len(sizes)) >= SMALLEST_DISCOUNT].min())

    def shortfall(self) -> tuple[float, float]:
        """The discounted weight that is lost on the way, and its standard error.

        Weights average one if the log tries whatever the policy does, at the stated rates.
        """
        lost = self.log.per_episode(self.log.discounts * (self.before - self.after))
        return float(lost.mean()), float(lost.std() / np.sqrt(len(lost)))


def weighted_mean(weights: Weights, bootstrap: Bootstrap) -> Estimate:
    """Weighted per-decision importance sampling (Precup, Sutton and Singh 2000).

        value = Σ_t γ^t (Σ_i w_it r_it / Σ_i w_it)

    A time at which no weight is left gets the log's own mean reward.
    """
    log, counts, groups = weights.log, bootstrap.counts, bootstrap.groups

    def mean_rewards(each: Array, otherwise: Array | float) -> Array:
        earned = counts @ weights.totals(each * log.steps.rewards, groups, carried=False)
        total = counts @ weights.totals(each, groups, carried=True)
        return np.where(total > 0, earned / np.where(total > 0, total, 1.0), otherwise)

    means = mean_rewards(weights.after, mean_rewards(log.censoring_weights, 0.0))
    return bootstrap.estimate(means @ log.discount ** np.arange(means.shape[1]))


def doubly_robust(weights: Weights, design: Design, bootstrap: Bootstrap) -> Estimate:
    """The doubly robust estimator with per-decision weights (Jiang and Li 2016).

        value = mean_i [V(s_0) + Σ_t γ^t w_t (r_t + γ V(s_{t+1}) - Q(s_t, a_t))]

    Each half of the episodes is evaluated with a Q that was fitted to all the others.
    """
    log = weights.log
    terms = np.zeros(len(log.steps))
    for half in (bootstrap.groups % 2 == 0, bootstrap.groups % 2 == 1):
        steps, others = np.flatnonzero(half[log.episodes] & (weights.before > 0)), ~log.chosen
        others[log.chosen] = ~half
        fitted = FittedQ(log.whole, design, others).staged(log.here[steps])
        # Any Q leaves it unbiased, so one that diverges is only cut to what a value can be.
        q, v, after = (np.nan_to_num(each).clip(*log.bounds(0, 2)) for each in fitted)
        errors = log.steps.rewards[steps] + log.discount * after - q
        terms[steps] = v * (log.times[steps] == 0) + (log.discounts * weights.after)[steps] * errors
    return bootstrap.mean(log.per_episode(terms))
