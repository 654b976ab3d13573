"""Importance weights, and the two estimators that use them."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from zoo_core.arrays import Array, Rng
from zoo_lab.offpolicy.bootstrap import Bootstrap, Estimate
from zoo_lab.offpolicy.cells import MOST_COLUMNS, Design, Layout
from zoo_lab.offpolicy.fitted_q import FittedQ
from zoo_lab.offpolicy.log import Log, States

LARGEST_LOG_WEIGHT = 40.0
SMALLEST_DISCOUNT = 0.05
"""The effective sample size ignores steps whose discount is below this."""
CLASSIFIER_CELLS = 100_000


def estimated_propensities(log: Log, layout: Layout, rng: Rng) -> Array:
    """The logged policy's probability of each logged action: by counting, or by boosted trees."""
    actions = np.unique(layout.action_numbers[: layout.n_steps], return_inverse=True)[1]
    if layout.points is None or layout.n_actions == 1:
        pairs = np.unique(layout.here * layout.n_actions + actions, return_inverse=True)[1]
        shares: Array = np.bincount(pairs)[pairs] / np.bincount(layout.here)[layout.here]
        return shares
    from sklearn.ensemble import HistGradientBoostingClassifier

    points, categories = layout.points[layout.here], None
    encoder = log.dataset.spaces.observations
    if layout.projected and encoder.width <= MOST_COLUMNS:
        # A projection of one-hot vectors may lose the very category that decisions went by.
        points, categories = log.steps.observations, encoder.categorical & (encoder.high < 255)
    one_of_each = np.unique(actions, return_index=True)[1]
    sample = rng.permutation(len(points))[: max(CLASSIFIER_CELLS // layout.n_actions, 2000)]
    sample = np.union1d(sample, one_of_each)
    classifier = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=25,
        max_leaf_nodes=int(np.clip(len(sample) // 500, 3, 16)),
        min_samples_leaf=max(len(sample) // 200, 20),
        l2_regularization=1.0,
        categorical_features=categories,
        early_stopping=False,
        random_state=0,
    )
    with threadpool_limits(1, "openmp"):
        probabilities = classifier.fit(points[sample], actions[sample]).predict_proba(points)
    taken: Array = probabilities[np.arange(len(actions)), actions]
    return taken.clip(min=1 / len(sample))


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


def doubly_robust(
    weights: Weights, states: States, design: Design, bootstrap: Bootstrap
) -> Estimate | None:
    """The doubly robust estimator (Jiang and Li 2016), or None if its model blows up.

        value = mean_i [V(s_0) + Σ_t γ^t w_t (r_t + γ V(s_{t+1}) - Q(s_t, a_t))]

    Each half of the episodes is evaluated with a Q that was fitted to the other half.
    """
    log = weights.log
    terms = np.zeros(len(log.steps))
    halves = (bootstrap.groups % 2 == 0)[log.episodes]
    for half in (halves, ~halves):
        model = FittedQ(log, states, design, ~half)
        if not model.stable:
            return None
        steps = np.flatnonzero(half & (weights.before > 0))
        q, v = model.staged(steps)
        errors = log.steps.rewards[steps] + log.discount * model.after(steps) - q
        terms[steps] = v * (log.times[steps] == 0) + (log.discounts * weights.after)[steps] * errors
    return bootstrap.mean(log.per_episode(terms))
