"""Regressors that are linear in the features: least squares, ridge and lasso."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from zoo_approx.chunks import Chunks
from zoo_approx.features import Features, Linear, Tabular
from zoo_approx.regressors import Regressor, Solver, standardise
from zoo_approx.systems import ROUNDING, factorise, penalties
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.functions import Function


@dataclass(frozen=True)
class OnFeatures(Regressor):
    """A regressor that is linear in `features`, with a `penalty` on their weights."""

    features: Features
    penalty: float

    def fitted(self, rows: Array) -> Self:
        """With the features fitted."""
        return replace(self, features=self.features.fitted(rows))


class Ridge(OnFeatures):
    """Minimises Σ weight (φ w + mean - target)² + penalty |w|², on the scale of the features.

    With no penalty it is plain least squares, and takes no mean out.
    """

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """Factorise the normal equations once."""
        features = self.features
        if isinstance(features, Tabular) and not self.penalty:
            return _cell_means(features, rows, weights)
        chunks = Chunks(features, rows, share)
        gram = sum(design.T @ (design * weights[at, None]) for at, design in chunks)
        assert not isinstance(gram, int)
        solve = factorise(gram, max(self.penalty, ROUNDING) * penalties(gram.diagonal(), features))

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            mean = np.average(targets, axis=0, weights=weights) * (self.penalty > 0)
            weighted = (targets - mean) * weights[:, None]
            moments = np.sum([design.T @ weighted[at] for at, design in chunks], axis=0)
            return Linear(features, np.ascontiguousarray(solve(moments)), mean)

        return fit


def _cell_means(features: Tabular, rows: Array, weights: Array) -> Solver:
    states = features.sparse(rows)[0][:, 0]
    totals = np.bincount(states, weights, features.size)
    shares = weights / totals[states]

    def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
        means = np.column_stack([np.bincount(states, shares * t, features.size) for t in targets.T])
        means[totals == 0] = np.average(targets, 0, weights) if unseen is None else unseen
        return features.linear(means)

    return fit


class Lasso(OnFeatures):
    """Least squares with a penalty on Σ |w|, for standardised targets."""

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """Coordinate descent reads all features at once."""
        from sklearn import exceptions, linear_model

        features = self.features
        require_memory(32 * len(rows) * features.active, "A lasso on these samples")
        design = features.matrix(rows)
        scales = np.sqrt(penalties((design * design).mean(axis=0), features))
        design = design / scales
        if features.is_sparse:  # scikit-learn takes only narrow indices.
            design = design.tocsc()
            narrow = scipy.sparse.safely_cast_index_arrays(design, np.int32)
            design.indices, design.indptr = narrow

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            standard, mean, spread = standardise(targets, weights)
            model = linear_model.Lasso(
                self.penalty, precompute=not features.is_sparse, random_state=0
            )
            with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
                model.fit(design, standard, sample_weight=weights)
            coefficients = model.coef_.reshape(-1, features.size).T / scales[:, None] * spread
            return Linear(
                features, np.ascontiguousarray(coefficients), model.intercept_ * spread + mean
            )

        return fit
