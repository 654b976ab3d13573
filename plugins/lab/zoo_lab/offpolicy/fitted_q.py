"""Fitted Q evaluation (Le, Voloshin and Yue 2019) on given features, with its marginal weights.

With S the weighted least-squares fit to the log, and h steps to go:

    θ_h = S (r + γ φ(s', π) θ_{h-1}),    value = mean φ(s_0, π) θ_H

Run forwards, the same map gives the features that the policy meets at step t, and so weights w_t on
the logged steps that have those means. The value equals mean V(s_0) + Σ_t Σ_i w_ti δ_ti for any V
in the span, so it is doubly robust: its error is that of the weights times that of Q (Uehara, Huang
and Jiang 2020). No ratios are multiplied, which is why it survives long horizons.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from zoo_core.arrays import Array
from zoo_lab.offpolicy.designs import Design, ridge
from zoo_lab.offpolicy.log import Log

STAGES = 16
"""θ is kept for this many stretches of the recorded steps, and as many of those beyond."""
TOLERANCE = 1e-10
FEW = 2
"""With fewer steps than this, a cell's noise cannot be measured, so the cell is unknown."""
SPARE = 4
"""Features keep time only roughly, so episodes that end by the clock get this many horizons."""
BORROWED = 0.03
"""The weight of the fit to all episodes, as a share of the chosen episodes' own."""


@dataclass(frozen=True)
class Valuation:
    """A policy over some horizon."""

    shares: Array
    """One for each chosen episode. Their mean is the value, and resampling them moves it as fitting
    anew would, to first order: a step counts by its residual, times its marginal weight."""
    borrowed_error: float
    """The standard error that the other episodes add."""
    final: Array
    """θ, with the whole horizon to go."""
    visits: Array
    """The discounted sum of the features that the policy meets."""
    weights: Array
    """The marginal weight of each of the model's rows."""
    residuals: Array
    """Their Bellman errors, early in the horizon."""

    @property
    def value(self) -> float:
        """The estimate."""
        return float(self.shares.mean())


class Dynamics(NamedTuple):
    """Where steps lead, in features."""

    successors: Any
    """γ φ(s', π) of each row."""
    flow: Any
    """From θ_{h-1} to θ_h, but for the rewards."""
    mean: Array


class FittedQ:
    """Q of the policy, from some `episodes` of a log.

    With `borrow`, the others settle what those leave open: the weight of a feature that they hardly
    show. The policy may have learned on them, so they must not settle more.
    """

    def __init__(self, log: Log, design: Design, episodes: Array, borrow: bool = False) -> None:
        self.log, self.design, self.episodes = log, design, episodes
        self._valuations: dict[tuple[int, bool], Valuation] = {}
        self.table, own = sparse.issparse(design.taken), episodes[log.episodes]
        borrow &= not self.table and not episodes.all()
        self.rows = rows = np.flatnonzero((design.weights > 1e-6) & (own | borrow))
        self.taken = taken = design.taken[rows].astype(np.float64)
        self.rewards, weights = log.steps.rewards[rows], design.weights[rows]
        self.starts = design.chosen[design.numbers[log.dataset.starts[episodes]]]
        self.unknown = np.zeros(size := taken.shape[1], bool)
        """The cells of a table that the log has too little of."""
        if self.table:
            self.unknown = taken.sum(axis=0) < FEW
            totals = np.where(self.unknown, np.inf, taken.T @ weights)
            self.fit = (taken.multiply(weights[:, None]).multiply(1 / totals)).T.tocsr()
            leverage = self.fit.sum(axis=0)
        else:
            weighted = taken.T * weights
            self.fit = np.linalg.inv(weighted @ taken + ridge(size)) @ weighted
            if borrow:
                weighted *= own[rows]
                # In units of a feature's large values, so that one which is mostly small yields.
                squares = (taken - taken.mean(axis=0)) ** 2
                units = np.einsum("ij,ij->j", squares, squares) / (3 * squares.sum(axis=0) + 1e-9)
                pull = BORROWED * weights[own[rows]].sum() * units.clip(min=1) + 1e-6
                inverse = np.linalg.inv(weighted @ taken + np.diag(pull))
                self.fit = inverse @ (weighted + pull[:, None] * self.fit)
            leverage = np.einsum("ji,ij->i", self.fit, taken)
        # A fit follows its own data, so residuals are too small where data are few.
        self.inflation = 1 / (1 - leverage.clip(max=0.9))
        self.steps = log.horizon * (SPARE if log.clocked and not self.table else 1)
        self.running = self.stopped = self._dynamics(design.chosen)
        if design.stopped is not None:
            self.stopped = self._dynamics(design.stopped)

    def _dynamics(self, chosen: Any) -> Dynamics:
        log, rows = self.log, self.rows
        going = sparse.diags_array(log.discount * ~log.steps.terminated[rows])
        successors = going @ chosen[self.design.numbers[log.there[rows]]]
        mean = successors.sum(axis=0) / max(len(rows), 1)
        return Dynamics(successors, self.fit @ successors, mean)

    def valuation(self, beyond: int = 0, stop_clocks: bool = True) -> Valuation:
        """Over the recorded steps and `beyond` more, in which clocks may stand still."""
        if (key := (beyond, stop_clocks)) not in self._valuations:
            self._valuations[key] = self._valuation(*key)
        return self._valuations[key]

    def _valuation(self, beyond: int, stop_clocks: bool) -> Valuation:
        log, later = self.log, self.stopped if stop_clocks else self.running
        parts = [(_stages(self.steps), self.running)] + [(_stages(beyond), later)] * (beyond > 0)
        visits = np.asarray(self.starts.mean(axis=0), np.float64)
        final, total = np.zeros((2, len(visits)))
        effects, residuals, errors = np.zeros(len(self.rows)), [], []
        with np.errstate(over="ignore", invalid="ignore"):
            for stages, dynamics in reversed(parts):
                final, *staged = self._backward(stages, dynamics, final)
                errors.append(staged)
            for (stages, dynamics), (now, then) in zip(parts, reversed(errors), strict=True):
                met, visits = _forward(stages, dynamics, visits)
                bellman = self.rewards[:, None] + dynamics.successors @ then.T - self.taken @ now.T
                effects += np.einsum("is,is->i", self.fit.T @ met.T, bellman)
                total += met.sum(axis=0)
                residuals.append(bellman[:, 0].copy())
            each = np.bincount(
                log.episodes[self.rows], effects * self.inflation, len(self.episodes)
            )
            own = each[self.episodes] * self.episodes.sum()
            shares, error = (
                self.starts @ final + own - own.mean(),
                np.linalg.norm(each[~self.episodes]),
            )
            return Valuation(shares, float(error), final, total, self.fit.T @ total, residuals[0])

    def _backward(self, stages: Array, dynamics: Dynamics, weights: Array) -> tuple[Array, ...]:
        """θ before the stages, from that after them; and amid each, and a step later."""
        immediate = self.fit @ self.rewards
        mean_reward = self.rewards.mean() if len(self.rows) else 0.0
        now, then = np.zeros((2, len(stages), len(weights)))
        for stage, length in reversed(list(enumerate(stages))):
            for step in range(length):
                previous, weights = weights, immediate + dynamics.flow @ weights
                if self.table:  # What the log does not show is taken to be like its average step.
                    weights[self.unknown] = mean_reward + dynamics.mean @ previous
                if step <= length // 2:
                    now[stage], then[stage] = weights, previous
                if step % 8 == 7 and not _exceeds(weights - previous, abs(weights).max()):
                    break
        return weights, now, then

    def staged(self, steps: Array) -> tuple[Array, Array, Array]:
        """Q(s, a), V(s) and V(s') at these steps of the log, over the recorded horizon."""
        log, design, stages = self.log, self.design, _stages(self.steps)
        zero = np.zeros(len(self.unknown))
        with np.errstate(over="ignore", invalid="ignore"):
            weights = np.vstack([self._backward(stages, self.running, zero)[1], zero])
        by_time = np.repeat(np.arange(len(weights)), [*stages, 1])
        now, then = by_time[log.times[steps]], by_time[log.times[steps] + 1]
        here, there = (design.chosen[design.numbers[each]] for each in (steps, log.there[steps]))
        after = _row_products(there, weights, then) * ~log.steps.terminated[steps]
        q, v = (_row_products(each, weights, now) for each in (design.taken[steps], here))
        return q, v, after


def _stages(steps: int) -> Array:
    """Their lengths."""
    return np.bincount(np.arange(steps) * min(STAGES, steps) // steps)


def _forward(stages: Array, dynamics: Dynamics, visits: Array) -> tuple[Array, Array]:
    """The discounted features that the policy meets in each stage, and those after the last."""
    met, back = np.zeros((len(stages), len(visits))), dynamics.flow.T
    for stage, length in enumerate(stages):
        for step in range(length):
            met[stage] += visits
            visits = back @ visits
            if step % 8 == 7 and not _exceeds(visits, 1.0):
                return met, visits
    return met, visits


def _exceeds(values: Array, unit: float) -> bool:
    return bool(abs(values).max() > TOLERANCE * unit)


def _row_products(features: Any, weights: Array, stages: Array) -> Array:
    """Each row of features times the weights of its own stage."""
    products = np.zeros(len(stages))
    for stage in np.unique(stages):
        at = np.flatnonzero(stages == stage)
        products[at] = features[at] @ weights[stage]
    return products
