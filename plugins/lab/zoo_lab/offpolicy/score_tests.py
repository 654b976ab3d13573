"""Whether some columns predict what a model has left over, within groups of steps."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.special import chdtri

from zoo_core.arrays import Array

FALSE_ALARM = 1e-5
"""For each of some tens of tests."""


class Groups:
    """Steps with equal labels. Arrays have the steps as their last axis, and are `sorted` first."""

    def __init__(self, labels: Array) -> None:
        self.order = np.argsort(labels, kind="stable")
        ends = np.cumsum(np.unique(labels, return_counts=True)[1]).tolist()
        self.slices = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))

    def sorted(self, values: Array) -> Array:
        """With each group's steps together."""
        return values.take(self.order, axis=-1)

    def without(self, blocks: list[Array]) -> Callable[[Array], Array]:
        """Gives what a regression on the rows of these blocks, for each group, leaves."""
        if not blocks:
            return lambda values: values
        parts = [np.vstack([block[:, at] for block in blocks]) for at in self.slices]
        inverses = _inverse(np.array([part @ part.T for part in parts]))

        def left(values: Array) -> Array:
            fits = zip(self.slices, parts, inverses, strict=True)
            fitted = [np.dot(values[..., at] @ part.T @ inv, part) for at, part, inv in fits]
            return np.asarray(values - np.concatenate(fitted, axis=-1))

        return left


class ScoreTest:
    """Of slopes of the `residuals`, shared or for each group. They must explain a variance of
    `least` too."""

    def __init__(self, residuals: Array, groups: Groups, least: float) -> None:
        self.variance, self.least = residuals.var(), least
        self.parts = []
        for at in groups.slices:
            squares = residuals[at] ** 2
            # Half of each row's own spread, since rare events leave most rows with none.
            spreads = (squares + max(squares.mean(), 0.01 * self.variance)) / 2
            self.parts.append((at, residuals[at], spreads))

    def evidence(self, block: Array, alarm: float | None = None) -> float:
        """For the rows of a block; 0 where it may be chance. `alarm` is for shared slopes."""
        width, count = block.shape
        scores = np.empty((len(self.parts) + 1, width))
        covariances = np.empty((*scores.shape, width))
        for group, (at, errors, spreads) in enumerate(self.parts, 1):
            part = block[:, at]
            scores[group], covariances[group] = part @ errors, (part * spreads) @ part.T
        scores[0], covariances[0] = scores[1:].sum(axis=0), covariances[1:].sum(axis=0)
        tests, best = np.einsum("gi,gij,gj->g", scores, _inverse(covariances), scores), 0.0
        for chi2, free, level in (
            (tests[0], width, alarm),
            (tests[1:].sum(), width * len(self.parts), None),
        ):
            explained = (chi2 - free) * self.variance / count
            if explained > self.least and chi2 > chdtri(free, level or FALSE_ALARM):
                best = max(best, float(chi2 - free))
        return best


def _inverse(matrices: Array) -> Array:
    if matrices.shape[-1] == 1:
        return np.asarray(1 / np.where(matrices > 0, matrices, np.inf))
    return np.linalg.pinv(matrices, 1e-10, hermitian=True)
