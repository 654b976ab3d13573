"""Gradient-boosted trees (Friedman 2001)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from zoo_approx.binning import Input, codes_of, inputs_of
from zoo_approx.compiling import compiled
from zoo_approx.forests import Forest
from zoo_approx.growing import Limits, Samples, grow_tree
from zoo_approx.losses import Loss, SquaredError
from zoo_approx.regressors import Regressor, Solver, seed_from, side_by_side, standardise
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function

VALIDATION, LEAST_VALIDATED = 0.15, 50
"""The share of samples that decides when to stop, from so many on."""


@dataclass(frozen=True)
class BoostedTrees(Regressor):
    """Each tree fits what those before it left, until samples that are held out gain no more."""

    categorical: Array
    """Which columns hold labels."""
    rounds: int
    """The most trees."""
    leaves: int
    """The most leaves of a tree, up to 64."""
    leaf_samples: int
    """The fewest samples in a leaf."""
    shrinkage: float
    """The weight of each tree."""
    significance: float = 0.0
    """A split must gain this χ², and one more for each label. It suits a lone tree."""
    episodes: Array | None = None
    """The episode of each sample, if known."""
    min_episodes: int = 1
    """The fewest episodes in a leaf."""
    ridge: float = 0.0
    """The weight of a zero that every leaf counts among its samples."""
    patience: int = 4
    """It stops after so many trees in a row that gain no more than the `tolerance`."""
    tolerance: float = 1e-7
    """In the mean loss of the samples that are held out."""
    best_only: bool = True
    """Whether the trees after the best one are dropped."""

    def fitted(self, rows: Array) -> Self:
        """Bins need no scale."""
        return self

    def on_episodes(self, episodes: Array, min_episodes: int) -> Self:
        """Whole episodes are held out, and a branch with too few joins its sibling."""
        return replace(self, episodes=episodes, min_episodes=min_episodes)

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """The bins are found once. There is a forest for each output."""
        inputs = inputs_of(rows, self.categorical)
        codes = codes_of(rows, inputs)

        def one(standard: Array, mean: float, spread: float, rng: Rng) -> Function:
            held = self._held_out(len(rows), rng)
            if not spread:
                return Forest([], [], [], np.zeros((0, self.leaves)), mean, self.min_episodes)
            seed_from(rng)  # Unused, but every later draw from this seed depends on it.
            [forest] = self._boost(inputs, codes, SquaredError(standard), weights, held)
            forest.bias = 0.0
            # The samples that were held out count for the level.
            level = np.average(forest(rows)[:, 0], weights=weights)
            return replace(forest, values=forest.values * spread, bias=mean - level * spread)

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            standard, means, spreads = standardise(targets, weights)
            outputs = zip(standard.T, means.tolist(), spreads.tolist(), strict=True)
            return side_by_side([one(*output, rng) for output in outputs])

        return fit

    def forests(self, rows: Array, loss: Loss, weights: Array, held: Array) -> list[Forest]:
        """One for each score of a `loss` with these `weights`. The `held` rows say when to stop."""
        inputs = inputs_of(rows[~held], self.categorical, rounded=False)
        return self._boost(inputs, codes_of(rows, inputs), loss, weights, held)

    def _held_out(self, count: int, rng: Rng) -> Array:
        units = np.arange(count)
        if self._episode_numbers is not None and self._episode_numbers.max() + 1 >= LEAST_VALIDATED:
            units = self._episode_numbers
        share = VALIDATION * (count >= LEAST_VALIDATED and self.rounds > 1)
        return np.asarray(rng.permutation(units.max() + 1)[units] < share * units.max())

    @cached_property
    def _episode_numbers(self) -> Array | None:
        return None if self.episodes is None else np.unique(self.episodes, return_inverse=True)[1]

    def _boost(
        self, inputs: Sequence[Input], codes: Array, loss: Loss, weights: Array, held: Array
    ) -> list[Forest]:
        """Each round adds a tree to each score, by a Newton step on the loss."""
        samples, grow = self._samples(inputs, codes, held), compiled(grow_tree, exact=True)
        numbers = float(self.shrinkage), float(self.ridge), float(self.significance)
        limits = Limits(self.leaves, self.leaf_samples, *numbers, self.min_episodes)
        starts, kind = loss.start(weights * ~held), np.min_scalar_type(2**self.leaves - 1)
        scores = starts[:, None].repeat(len(codes), axis=1)
        shares = weights[held] / weights[held].sum()
        trees: list[list[tuple[Array, Array]]] = [[] for _ in starts]
        losses: list[float] = []
        for count in range(self.rounds + 1):
            if len(shares):
                losses.append(float((shares * loss(scores, samples.held)).sum()))
            if count == self.rounds or self._stalled(losses):
                break
            first, second = ((weights * x).astype(np.float32) for x in loss.derivatives(scores))
            for own, *arrays in zip(trees, first, second, scores, strict=True):
                reach, values = grow(samples, limits, *arrays)
                own.append((reach.astype(kind), values))
        kept = np.argmin(losses) if losses and self.best_only else None
        return [
            self._forest(inputs, samples.offsets, own[:kept], start)
            for own, start in zip(trees, starts.tolist(), strict=True)
        ]

    def _stalled(self, losses: list[float]) -> bool:
        if len(losses) <= self.patience:
            return False
        return not min(losses[-self.patience :]) < losses[-self.patience - 1] - self.tolerance

    def _samples(self, inputs: Sequence[Input], codes: Array, held: Array) -> Samples:
        offsets = np.cumsum([0, *(int(each.codes.max()) + 1 for each in inputs)])
        episodes = self._episode_numbers
        return Samples(
            codes,
            offsets,
            np.array([each.categorical for each in inputs]),
            np.flatnonzero(~held).astype(np.uint32),
            np.flatnonzero(held).astype(np.uint32),
            np.arange(len(codes)) if episodes is None else episodes,
            np.empty((self.leaves, offsets[-1], 3)),
        )

    def _forest(
        self, inputs: Sequence[Input], offsets: Array, trees: list[tuple[Array, Array]], bias: float
    ) -> Forest:
        """With only the edges that some tree splits at."""
        values = np.array([each for _, each in trees]).reshape(-1, self.leaves)
        forest = Forest([], [], [], values, bias, self.min_episodes)
        if not trees:
            return forest
        reach = np.stack([each for each, _ in trees], axis=1)
        for each, offset in zip(inputs, offsets, strict=False):
            by_bin = reach[offset:].take(each.codes, axis=0)
            if (used := (by_bin[1:] != by_bin[:-1]).any(axis=1)).any():
                forest.columns.append(each.column)
                forest.edges.append(each.edges[used])
                forest.reach.append(by_bin[np.append(True, used)])
        return forest
