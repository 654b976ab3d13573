"""The Regressor interface, and regression of a value for each action."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from zoo_approx.features import Features, Linear, Mixed, Stack
from zoo_approx.pairs import EveryAction, pair_rows
from zoo_approx.placed import following
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function, Table


class Fit(Protocol):
    """Fits prepared rows to one set of targets after another. It remembers none of them."""

    def __call__(self, targets: Array, rng: Rng, unseen: float | None = None) -> Function:
        """A function with an output for each column of `targets`, or for each action.

        `unseen` is the value of a table's cell, or of an action, that had no sample. By default
        it is the mean target for a state, and the lowest for an action.
        """


Solver: TypeAlias = Callable[[Array, Rng, float | None], Function]
"""A `Fit` that is given targets of shape `(n, outputs)`."""


class Regressor(ABC):
    """A way to fit functions of a row."""

    def prepare(self, rows: Array, weights: Array | None = None) -> Fit:
        """Scale to these rows, and do all the work that needs no targets."""
        chosen = slice(None) if weights is None else np.flatnonzero(weights > 0)
        weights = np.ones(len(rows)) if weights is None else weights
        solve = self.fitted(rows).solver(rows[chosen], _mean_one(weights[chosen]), 1.0)

        def fit(targets: Array, rng: Rng, unseen: float | None = None) -> Function:
            return solve(targets.reshape(len(rows), -1)[chosen].astype(np.float64), rng, unseen)

        return fit

    def on_episodes(self, episodes: Array, min_episodes: int) -> Self:
        """For rows of these `episodes`, none without weight. Leaves then hold `min_episodes`."""
        return self

    @abstractmethod
    def fitted(self, rows: Array) -> Self:
        """With its inputs scaled to these rows."""

    @abstractmethod
    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """Weights are positive with mean one. `share` is how much of the cache it may fill."""


@dataclass(frozen=True)
class PairRegressor:
    """Fits a value for each discrete action: one at a time, or `joint` over (s, a)."""

    regressor: Regressor
    n_actions: int
    joint: bool

    @property
    def features(self) -> Features | None:
        """What the fits are linear in, if they are."""
        return getattr(self.regressor, "features", None)

    def following(self, q: Function | None, adapt: bool = True) -> Self:
        """For the fit after `q`, with features that `adapt` to it if they can."""
        if self.features is None or not isinstance(q, Linear):
            return self
        changes: dict[str, Any] = {"features": following(self.features, q, adapt)}
        return replace(self, regressor=replace(self.regressor, **changes))  # type: ignore[type-var]

    def prepare(self, rows: Array, actions: Array, weights: Array | None = None) -> Fit:
        """Scale to these rows, and do all the work that needs no targets."""
        weights = np.ones(len(rows)) if weights is None else weights
        groups = [np.flatnonzero((actions == a) & (weights > 0)) for a in range(self.n_actions)]
        if self.joint:
            whole = self.regressor.prepare(pair_rows(rows, actions), weights)
        else:
            regressor = self.regressor.fitted(rows)
            solvers = {
                action: regressor.solver(rows[at], _mean_one(weights[at]), len(at) / len(rows))
                for action, at in enumerate(groups)
                if len(at)
            }

        def fit(targets: Array, rng: Rng, unseen: float | None = None) -> Function:
            floor = float(targets.min()) if unseen is None else unseen
            if self.joint:
                return EveryAction(whole(targets, rng, floor), self.n_actions)
            columns = targets.astype(np.float64).reshape(len(rows), 1)
            return side_by_side(
                [
                    solvers[action](columns[at], rng, floor) if len(at) else floor
                    for action, at in enumerate(groups)
                ]
            )

        return fit


def side_by_side(columns: Sequence[Function | float]) -> Function:
    """One function with these outputs. Tables merge, as do linear ones on the same features."""
    functions = [each for each in columns if callable(each)]
    first = functions[0]
    if len(columns) == 1:
        return first
    if isinstance(first, Table):
        ones = np.ones_like(first.values)
        values = [each.values if isinstance(each, Table) else ones * each for each in columns]
        return Table(first.encoder, np.hstack(values))
    if isinstance(first, Linear) and all(
        isinstance(each, Linear) and each.features is first.features for each in functions
    ):
        zeros = np.zeros_like(first.weights)
        weights = [each.weights if isinstance(each, Linear) else zeros for each in columns]
        biases = [np.asarray(each.bias if isinstance(each, Linear) else each) for each in columns]
        return Linear(first.features, np.hstack(weights), np.hstack(biases))
    return Stack(list(columns))


def mean_of(functions: Sequence[Function], outputs: int) -> Function:
    """The mean of `functions` that each have that many `outputs`."""
    weights = np.tile(np.eye(outputs), (len(functions), 1)) / len(functions)
    return Mixed(Stack(list(functions)), weights, np.zeros(outputs))


def standardise(targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Targets with mean 0 and variance 1, and the mean and spread that bring them back."""
    mean = np.average(targets, axis=0, weights=weights)
    spread = np.sqrt(np.average((targets - mean) ** 2, axis=0, weights=weights))
    varies = spread > 1e-14 * abs(mean)
    return (targets - mean) / np.where(varies, spread, np.inf), mean, spread * varies


def seed_from(rng: Rng) -> int:
    """For scikit-learn, which would otherwise draw from NumPy's global generator."""
    return int(rng.integers(2**31))


def _mean_one(weights: Array) -> Array:
    return np.asarray(weights / weights.mean(dtype=np.float64), np.float64)
