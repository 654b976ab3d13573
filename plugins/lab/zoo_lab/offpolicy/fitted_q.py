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
from zoo_lab.offpolicy.designs import Design
from zoo_lab.offpolicy.log import Log
from zoo_lab.offpolicy.regression import Regression

STAGES = 16
"""θ is kept for this many stretches of the recorded steps, and as many of those beyond."""
TOLERANCE = 1e-10
SPARE = 4
"""Features keep time only roughly, so episodes that end by the clock get this many horizons."""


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
    values: Array
    """Their Q, with the whole horizon to go."""

    @property
    def value(self) -> float:
        """The estimate."""
        return float(self.shares.mean())


class Dynamics(NamedTuple):
    """Where steps lead, in features."""

    chosen: Any
    """φ(s, π) of each state."""
    flow: Any
    """From θ_{h-1} to θ_h, but for the rewards."""
    mean: Array
    """Of γ φ(s', π)."""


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
        self.starts = design.chosen[design.numbers[log.dataset.starts[episodes]]]
        ahead = [design.chosen] + [design.stopped] * (design.stopped is not None)
        self.fit = fit = Regression(log, design, rows, ~own[rows] if borrow else None, ahead)
        self.unknown = fit.unknown
        self.steps = log.horizon * (SPARE if log.clocked and not self.table else 1)
        dynamics = list(map(Dynamics, ahead, fit.flows, fit.totals[1:] / max(len(rows), 1)))
        self.running, self.stopped = dynamics[0], dynamics[-1]

    def valuation(self, beyond: int = 0, stop_clocks: bool = True) -> Valuation:
        """Over the recorded steps and `beyond` more, in which clocks may stand still."""
        if (key := (beyond, stop_clocks)) not in self._valuations:
            self._valuations[key] = self._valuation(*key)
        return self._valuations[key]

    def _valuation(self, beyond: int, stop_clocks: bool) -> Valuation:
        log, later = self.log, self.stopped if stop_clocks else self.running
        parts = [(_stages(self.steps), self.running)] + [(_stages(beyond), later)] * (beyond > 0)
        visits = np.asarray(self.starts.mean(axis=0), np.float64)
        final, fit, backward, staged = np.zeros(len(visits)), self.fit, [], []
        effects, weights, residuals, values = np.zeros((4, len(self.rows)))
        with np.errstate(over="ignore", invalid="ignore"):
            for stages, dynamics in reversed(parts):
                final, *both = self._backward(stages, dynamics, final)
                backward.append(both)
            for (stages, dynamics), (now, then) in zip(parts, reversed(backward), strict=True):
                met, visits = _forward(stages, dynamics, visits)
                staged.append((met.T, now.T, then.T))
            met, now, then = map(np.hstack, zip(*staged, strict=True))
            nexts = [(self.running.chosen, then)]
            if beyond and later is not self.running:
                nexts = [(self.running.chosen, staged[0][2]), (later.chosen, staged[1][2])]
            for piece in fit.pieces():
                bellman = np.hstack([fit.successors(piece, *each) for each in nexts])
                bellman += log.steps.rewards[piece.steps, None] - piece.taken @ now
                marginal = fit.transposed(piece, met)
                effects[piece.at] = np.einsum("is,is->i", marginal, bellman) * fit.inflation(piece)
                weights[piece.at], residuals[piece.at] = (
                    marginal @ np.ones(met.shape[1]),
                    bellman[:, 0],
                )
                values[piece.at] = piece.taken @ final
            each = np.bincount(log.episodes[self.rows], effects, len(self.episodes))
            own = each[self.episodes] * self.episodes.sum()
            shares = self.starts @ final + own - own.mean()
            error = float(np.linalg.norm(each[~self.episodes]))
            return Valuation(shares, error, final, met.sum(axis=1), weights, residuals, values)

    def _backward(self, stages: Array, dynamics: Dynamics, weights: Array) -> tuple[Array, ...]:
        """θ before the stages, from that after them; and amid each, and a step later."""
        immediate = self.fit.rewards
        mean_reward = self.log.steps.rewards[self.rows].mean() if len(self.rows) else 0.0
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
