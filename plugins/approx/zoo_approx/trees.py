"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006), stored as plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from zoo_approx.bases import Scaler
from zoo_approx.features import Linear, SparseFeatures
from zoo_approx.regressors import Regressor, Solver, seed_from, standardise
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function

FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(eq=False)
class Leaves(SparseFeatures):
    """1 / trees for the leaf that a row reaches in each tree.

    Splits are numbered from 0 across all trees, and leaf `i` is written `~i`. At split `j` a row
    goes to `children[j, x[columns[j]] > thresholds[j]]`, where `x` is scaled and in float32.
    """

    kind = "leaf-features"

    scaler: Scaler
    roots: Array
    children: Array
    columns: Array
    thresholds: Array
    shortcut: Callable[[Array], Array] | None = field(default=None, init=False)
    """Finds the same leaves in compiled code, while the fitted trees are still at hand."""

    def __post_init__(self) -> None:
        backwards = self.children <= np.arange(len(self.children), dtype=np.int32)[:, None]
        if (backwards & (self.children >= 0)).any():
            raise ValueError("a tree has a loop")

    @property
    def size(self) -> int:
        """A tree has one more leaf than it has splits."""
        return len(self.children) + len(self.roots)

    @property
    def active(self) -> int:
        """One for each tree."""
        return len(self.roots)

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """Walk down the trees."""
        inputs = _narrow(self.scaler(rows))
        if len(rows) == 1:
            leaves = self._walk_one(inputs[0].tolist())
        else:
            leaves = (self.shortcut or self._walk_all)(inputs)
        # One layout, so that sums over the trees round alike however the leaves were found.
        return np.ascontiguousarray(leaves, np.int64), np.full(leaves.shape, 1 / self.active)

    def _walk_one(self, inputs: list[float]) -> Array:
        """For a single row, plain Python is quicker than NumPy."""
        children, columns = self.children.ravel().data, self.columns.data
        thresholds, leaves = self.thresholds.data, []
        for node in self.roots.tolist():
            while node >= 0:
                node = children[2 * node + (inputs[columns[node]] > thresholds[node])]
            leaves.append(~node)
        return np.array([leaves])

    def _walk_all(self, inputs: Array) -> Array:
        """Every row takes a step in every tree at once."""
        count, width = inputs.shape
        nodes, flat = self.roots.astype(np.int64).repeat(count), inputs.ravel()
        starts = np.tile(np.arange(count) * width, self.active)
        walking = np.flatnonzero(nodes >= 0)
        while len(walking):
            at = nodes[walking]
            right = flat[starts[walking] + self.columns[at]] > self.thresholds[at]
            nodes[walking] = at = self.children.ravel()[2 * at + right]
            walking = walking[at >= 0]
        return ~nodes.reshape(self.active, count).T


def _narrow(inputs: Array) -> Array:
    return np.ascontiguousarray(inputs.clip(-FLOAT32_MAX, FLOAT32_MAX), np.float32)


@dataclass(frozen=True)
class ExtraTrees(Regressor):
    """The mean of trees that each take the best of one random split per column."""

    scaler: Scaler
    trees: int
    leaf_size: int

    def fitted(self, rows: Array) -> Self:
        """Trees split float32, which holds large numbers finely enough only once centred."""
        return replace(self, scaler=self.scaler.fitted(rows))

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """New trees for each set of targets."""
        from sklearn.tree import ExtraTreeRegressor

        inputs = _narrow(self.scaler(rows))

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            standard, mean, spread = standardise(targets, weights)
            # With min_samples_leaf, one lopsided random cut would end a branch of any size.
            trees = [
                ExtraTreeRegressor(
                    min_samples_split=self.leaf_size + 1,
                    max_features=None,
                    random_state=seed_from(rng),
                )
                .fit(inputs, standard, sample_weight=weights, check_input=False)
                .tree_
                for _ in range(self.trees)
            ]
            values = np.concatenate([tree.value[tree.children_left < 0, :, 0] for tree in trees])
            return Linear(_leaves(self.scaler, trees), values * spread + mean)

        return fit


def _leaves(scaler: Scaler, trees: Sequence[Any]) -> Leaves:
    """Copy scikit-learn's trees, with splits and leaves numbered apart."""
    names, children, columns, thresholds = [], [], [], []
    splits_before = 0
    for position, tree in enumerate(trees):
        split = tree.children_left >= 0
        leaf_numbers = splits_before + position + np.cumsum(~split) - 1
        name = np.where(split, splits_before + np.cumsum(split) - 1, ~leaf_numbers).astype(np.int32)
        names.append(name)
        children.append(name[np.column_stack([tree.children_left, tree.children_right])[split]])
        columns.append(tree.feature[split].astype(np.min_scalar_type(len(scaler.columns))))
        # Rounded down, a threshold divides float32 numbers exactly as before.
        exact = tree.threshold[split]
        near = exact.astype(np.float32)
        thresholds.append(np.where(near > exact, np.nextafter(near, np.float32(-np.inf)), near))
        splits_before += len(exact)
    roots = np.array([name[0] for name in names])
    leaves = Leaves(scaler, roots, *map(np.concatenate, (children, columns, thresholds)))
    pairs = list(zip(names, trees, strict=True))
    leaves.shortcut = lambda x: ~np.stack([name[tree.apply(x)] for name, tree in pairs], axis=1)
    return leaves
