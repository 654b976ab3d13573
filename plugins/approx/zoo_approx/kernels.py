"""Regressors on standardised vectors: nearest neighbours, SVR and a neural network."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from zoo_approx.bases import exponent_coefficients, unit_gaussians
from zoo_approx.features import Features, Linear, SparseFeatures
from zoo_approx.regressors import Regressor, Solver, seed_from, side_by_side, standardise
from zoo_core import InputError, Part
from zoo_core.arrays import Array, Rng
from zoo_core.functions import MLP, Function
from zoo_core.spaces import Encoder

MAX_SVR_SAMPLES = 100_000


@dataclass(eq=False)
class Standardiser(Part):
    """The encoder's vectors, as `(vector - shift) * scale`."""

    kind = "standardiser"

    encoder: Encoder
    shift: Array
    scale: Array

    @classmethod
    def of(cls, encoder: Encoder, rows: Array | None = None) -> Self:
        """Numbers get mean 0 and variance 1 on these rows, and one that never varies is dropped."""
        shift, scale = np.zeros(encoder.size), np.ones(encoder.size)
        if rows is not None:
            numbers = rows[:, ~encoder.categorical].astype(np.float64)
            spread, width = numbers.std(axis=0), numbers.shape[1]
            shift[:width] = numbers.mean(axis=0)
            scale[:width] = 1 / np.where(np.ptp(numbers, axis=0) > 0, spread, np.inf)
        return cls(encoder, shift, scale)

    def __call__(self, rows: Array) -> Array:
        """Float64 of shape `(n, encoder.size)`."""
        vectors: Array = (self.encoder.vectors(rows, np.float64) - self.shift) * self.scale
        return vectors


@dataclass(frozen=True)
class OnVectors(Regressor):
    """A regressor of standardised vectors."""

    inputs: Standardiser

    def fitted(self, rows: Array) -> Self:
        """With the inputs standardised."""
        return replace(self, inputs=Standardiser.of(self.inputs.encoder, rows))


@dataclass(eq=False)
class Neighbours(SparseFeatures):
    """The share that each stored point has in the mean over the nearest samples."""

    kind = "neighbour-features"

    inputs: Standardiser
    points: Array
    counts: Array
    """The samples at each point. All of them count, so that ties are not broken at random."""
    masses: Array
    """Their total weight."""
    neighbours: int

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.points)

    @property
    def active(self) -> int:
        """The most points that can be needed."""
        return min(self.neighbours, self.size)

    @cached_property
    def _tree(self) -> Any:
        return scipy.spatial.KDTree(self.points)

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """Points are taken, nearest first, until they hold enough samples."""
        nearest = self._tree.query(self.inputs(rows), self.active)[1].reshape(-1, self.active)
        counts = self.counts[nearest]
        masses = self.masses[nearest] * (counts.cumsum(axis=1) - counts < self.neighbours)
        return nearest, masses / masses.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class NearestNeighbours(OnVectors):
    """The mean target of the nearest samples."""

    neighbours: int

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """The neighbours do not depend on the targets."""
        distinct, owners, counts = np.unique(rows, return_inverse=True, return_counts=True, axis=0)
        owners = owners.ravel()
        masses = np.bincount(owners, weights)
        features = Neighbours(self.inputs, self.inputs(distinct), counts, masses, self.neighbours)

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            sums = np.column_stack([np.bincount(owners, weights * each) for each in targets.T])
            return Linear(features, sums / masses[:, None])

        return fit


@dataclass(eq=False)
class Kernels(Features):
    """exp(-|vector - point|² / (2 width²)) for each stored point."""

    kind = "kernel-features"

    inputs: Standardiser
    points: Array
    width: float

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.points)

    @cached_property
    def _coefficients(self) -> Array:
        return exponent_coefficients(self.points / self.width)

    def __call__(self, observations: Array) -> Array:
        """The kernel's values."""
        return unit_gaussians(self.inputs(observations) / self.width, self._coefficients)


@dataclass(frozen=True)
class SupportVectors(OnVectors):
    """Support vector regression with a Gaussian kernel, for standardised targets."""

    cost: float
    margin: float
    bandwidth: float

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """One machine for each output."""
        from sklearn import svm

        if len(rows) > MAX_SVR_SAMPLES:
            raise InputError(
                f"The time of svr grows with the square of the samples, so it takes at most "
                f"{MAX_SVR_SAMPLES:,}, not {len(rows):,}. Use regressor=extra-trees."
            )
        vectors = self.inputs(rows)
        width = self.bandwidth * math.sqrt(self.inputs.encoder.width)

        def one(standard: Array, mean: float, spread: float) -> Function:
            model = svm.SVR(gamma=0.5 / width**2, C=self.cost, epsilon=self.margin)
            model.fit(vectors, standard, sample_weight=weights)
            features = Kernels(self.inputs, vectors[model.support_], width)
            return Linear(features, model.dual_coef_.T * spread, model.intercept_ * spread + mean)

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            standard, means, spreads = standardise(targets, weights)
            return side_by_side(list(map(one, standard.T, means, spreads)))

        return fit


@dataclass(frozen=True)
class Network(OnVectors):
    """A ReLU network, trained anew by Adam on standardised targets."""

    hidden: tuple[int, ...]
    updates: int
    learning_rate: float
    batch_size: int

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """The result is the core's own MLP."""
        from sklearn import exceptions, neural_network

        inputs = self.inputs
        vectors = inputs(rows).astype(np.float32)
        batch_size = min(self.batch_size, len(rows))
        epochs = math.ceil(self.updates / math.ceil(len(rows) / batch_size))

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            standard, mean, spread = standardise(targets, weights)
            model = neural_network.MLPRegressor(
                hidden_layer_sizes=self.hidden,
                batch_size=batch_size,
                learning_rate_init=self.learning_rate,
                max_iter=epochs,
                n_iter_no_change=epochs,
                random_state=seed_from(rng),
            )
            standard = (standard if len(mean) > 1 else standard[:, 0]).astype(np.float32)
            with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
                model.fit(vectors, standard, sample_weight=weights)
            layers, biases = model.coefs_, model.intercepts_
            layers[-1], biases[-1] = layers[-1] * spread, biases[-1] * spread + mean
            return MLP(inputs.encoder, layers, biases, "relu", inputs.shift, inputs.scale)

        return fit
