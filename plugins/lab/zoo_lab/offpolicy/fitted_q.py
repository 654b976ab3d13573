"""Fitted Q evaluation (Le, Voloshin and Yue 2019) with linear features, over a finite horizon.

With S the least-squares fit to the log, and h steps to go:

    θ_h = S (r + γ φ(s', π) θ_{h-1}),    value = mean φ(s_0, π) θ_H
"""

from typing import Any

import numpy as np
from scipy import sparse

from zoo_core.arrays import Array
from zoo_lab.offpolicy.cells import Design
from zoo_lab.offpolicy.log import Log, States

STAGES = 32
"""Weights are kept for this many stretches of the horizon."""
RIDGE = 1.0
TOLERANCE = 1e-10


class FittedQ:
    """Q of the policy, from the steps for which `used` is true."""

    def __init__(self, log: Log, states: States, design: Design, used: Array) -> None:
        self.log, self.states, self.design = log, states, design
        self.fit, self.unknown = _least_squares(design, used)
        going = (used & ~log.steps.terminated).astype(np.float64)
        successors = (going, states.there, np.arange(len(going) + 1))
        onward = sparse.csr_array(successors, shape=(len(going), len(states.rows)))
        self.flow = (self.fit @ onward) @ design.chosen * log.discount
        """From the weights with h - 1 steps to go to those with h."""
        self.stages = np.arange(log.horizon) * min(STAGES, log.horizon) // log.horizon
        """The stretch that each time step is in."""
        rewards = log.steps.rewards
        mean_flow = design.chosen.T @ (onward.T @ used) * log.discount / used.sum()
        with np.errstate(over="ignore", invalid="ignore"):
            self._iterate(self.fit @ rewards, float(rewards[used].mean()), mean_flow)
            reach = np.quantile(abs(design.taken @ self.final), 0.99)
        most = abs(rewards).max() * np.sum(log.discount ** np.arange(log.horizon))
        self.stable = bool(reach <= 1.5 * most)
        """A linear model can diverge. A piecewise constant one cannot."""

    def _iterate(self, rewards: Array, mean_reward: float, mean_flow: Array) -> None:
        horizon, weights, settled = self.log.horizon, np.zeros(len(rewards)), False
        middles = np.bincount(self.stages, np.arange(horizon)) // np.bincount(self.stages)
        self.now, self.later = np.zeros((2, len(middles), len(weights)))
        """The weights in the middle of each stretch, and one step later."""
        for time in reversed(range(horizon)):
            previous = weights
            if not settled:
                # What the log does not show is taken to be like its average step.
                weights = rewards + self.flow @ previous
                weights[self.unknown] = mean_reward + mean_flow @ previous
                settled = not abs(weights - previous).max() > TOLERANCE * abs(weights).max()
            if time == middles[stage := self.stages[time]]:
                self.now[stage], self.later[stage] = weights, previous
        self.final = weights

    def staged(self, steps: Array) -> tuple[Array, Array]:
        """Q(s, a) and V(s) at these steps, which are within the horizon."""
        stages = self.stages[self.log.times[steps]]
        features = (self.design.taken[steps], self.design.chosen[self.states.here[steps]])
        q, v = (_row_products(each, self.now, stages) for each in features)
        return q, v

    def after(self, steps: Array) -> Array:
        """V(s') at these steps, which is zero after a true end and at the horizon."""
        times = self.log.times[steps] + 1
        stages = self.stages[times.clip(max=self.log.horizon - 1)]
        values = _row_products(self.design.chosen[self.states.there[steps]], self.now, stages)
        return np.where(self.log.steps.terminated[steps] | (times == self.log.horizon), 0, values)

    def residuals(self, stage: int) -> Array:
        """r + γ V(s') - Q(s, a) at every step, in one stretch of the horizon."""
        log, design = self.log, self.design
        onward = (design.chosen @ self.later[stage])[self.states.there] * ~log.steps.terminated
        errors: Array = log.steps.rewards + log.discount * onward - design.taken @ self.now[stage]
        return errors

    def influences(self) -> tuple[Array, float]:
        """Each episode's share in the value, and the probability of leaving what the log shows.

        The mean of the shares is the value, and resampling them moves it as fitting anew would,
        to first order: a step counts by its residual, times how often the policy comes there.
        """
        log, design = self.log, self.design
        starts = design.chosen[self.states.here[log.dataset.starts]]
        visits, back = np.asarray(starts.mean(axis=0)), self.flow.T
        staged = np.zeros_like(self.now)
        for stage in self.stages:
            staged[stage] += visits
            visits = back @ visits
            if not abs(visits).max() > TOLERANCE:
                break
        busy = np.flatnonzero(staged.any(axis=1)).tolist()
        effects = sum((self.fit.T @ staged[stage]) * self.residuals(stage) for stage in busy)
        # A fit follows its own data, so residuals are too small where data are few.
        leverage = self.fit.T.multiply(design.taken).sum(axis=1)
        shares = log.per_episode(effects / (1 - leverage.clip(max=0.9))) * log.dataset.n_episodes
        return starts @ self.final + shares - shares.mean(), float(staged[:, self.unknown].sum())


def _least_squares(design: Design, used: Array) -> tuple[Any, Array]:
    """The matrix from targets to weights, and the intercepts about which it knows nothing."""
    width = design.width
    features = design.taken.multiply(used[:, None]).tocsr()
    gram = (features.T @ features).tocoo()
    blocks = np.zeros((gram.shape[0] // width, width, width))
    blocks[gram.row // width, gram.row % width, gram.col % width] = gram.data
    known = blocks[:, 0, 0] > 0
    known[0] = False
    inverses = np.zeros_like(blocks)
    inverses[known] = np.linalg.inv(blocks[known] + RIDGE * np.diag(np.arange(width) > 0))
    diagonal = (inverses, np.arange(len(blocks)), np.arange(len(blocks) + 1))
    return (features @ sparse.bsr_array(diagonal).tocsr()).T.tocsr(), np.flatnonzero(~known) * width


def _row_products(features: Any, weights: Array, stages: Array) -> Array:
    """Each row of features times the weights of its own stage."""
    rows = np.repeat(np.arange(len(stages)), np.diff(features.indptr))
    products = features.data * weights[stages[rows], features.indices]
    return np.bincount(rows, products, minlength=len(stages))
