"""Two ways to join features of the numeric columns with the categorical columns."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from zoo_approx.features import Features, SparseFeatures
from zoo_core.arrays import Array


@dataclass(eq=False)
class WithCategories(SparseFeatures):
    """`features` of the numbers, and some `columns` with `sizes` categories each."""

    features: Features
    columns: Array
    sizes: Array

    @property
    def adaptive(self) -> bool:
        """Whether the features of the numbers are."""
        return self.features.adaptive

    def fitted(self, rows: Array) -> Self:
        """With the features of the numbers fitted."""
        return replace(self, features=self.features.fitted(rows))


@dataclass(eq=False)
class Separate(WithCategories):
    """A copy of the features for each combination of categories."""

    kind = "separate-categories"

    @property
    def size(self) -> int:
        """Of all copies."""
        return self.features.size * math.prod(self.sizes.tolist())

    @property
    def active(self) -> int:
        """Of one copy."""
        return self.features.active

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """The features, moved to the row's copy."""
        indices, values = self.features.sparse(rows)
        copies = rows[:, self.columns].astype(np.int64) @ (np.cumprod(self.sizes) // self.sizes)
        return indices + copies[:, None] * self.features.size, values


@dataclass(eq=False)
class Added(WithCategories):
    """The features, and then an indicator of each category of each column."""

    kind = "added-categories"

    @property
    def size(self) -> int:
        """The features and the indicators."""
        return self.features.size + int(self.sizes.sum())

    @property
    def active(self) -> int:
        """One more for each column."""
        return self.features.active + len(self.sizes)

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """Both, side by side."""
        indices, values = self.features.sparse(rows)
        starts = self.features.size + np.cumsum(self.sizes) - self.sizes
        hot = rows[:, self.columns].astype(np.int64) + starts
        return np.hstack([indices, hot]), np.hstack([values, np.ones(hot.shape)])
