"""Gradient-boosted trees (Friedman 2001), grown by scikit-learn on bins of our own."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from zoo_approx.forests import Forest
from zoo_approx.regressors import Regressor, Solver, seed_from, side_by_side, standardise
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function

MOST_CODES = 255
"""scikit-learn's limit for a column."""
MOST_LABELS = 8 * (MOST_CODES - 1)
VALIDATION, LEAST_VALIDATED, PATIENCE = 0.15, 50, 4
"""The share of samples that decides when to stop, from so many on, and after so many bad trees."""


@dataclass(frozen=True)
class Input:
    """What the trees see of a column: a code for each bin between `edges`."""

    column: int
    edges: Array
    codes: Array
    categorical: bool

    def __call__(self, rows: Array) -> Array:
        """The code of each row."""
        return self.codes[self.edges.searchsorted(rows[:, self.column])]


def inputs_of(rows: Array, categorical: Array) -> list[Input]:
    """Categories come first, where scikit-learn would move them."""
    found = [each for at in np.flatnonzero(categorical) for each in _labels(int(at), rows[:, at])]
    return found + [_numbers(int(at), rows[:, at]) for at in np.flatnonzero(~categorical)]


def _numbers(column: int, values: Array) -> Input:
    """Bins of equal mass. An edge is a round number between two values, and so is no one's."""
    points = np.unique(values).astype(np.float64)
    if len(points) > MOST_CODES:
        ranks = (np.arange(MOST_CODES) + 0.5) * len(values) / MOST_CODES
        points = np.unique(np.sort(values)[ranks.astype(np.int64)]).astype(np.float64)
    halves = np.diff(points) / 2
    steps = 10.0 ** np.floor(np.log10(halves).clip(min=-300))
    middles = np.round((points[:-1] + halves) / steps) * steps
    edges = np.where((points[:-1] <= middles) & (middles < points[1:]), middles, points[:-1])
    return Input(column, edges, np.arange(len(points), dtype=np.uint8), False)


def _labels(column: int, values: Array) -> Iterator[Input]:
    """The commonest labels, in as many inputs as they need. Code 0 stands for all others."""
    labels, counts = np.unique(values, return_counts=True)
    labels = labels[np.argsort(-counts, kind="stable")[:MOST_LABELS]]
    for start in range(0, len(labels), MOST_CODES - 1):
        some = labels[start : start + MOST_CODES - 1]
        edges = np.union1d(some - 0.5, some + 0.5)
        codes = np.zeros(len(edges) + 1, np.uint8)
        codes[edges.searchsorted(some)] = np.arange(1, len(some) + 1)
        yield Input(column, edges, codes, True)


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

    def fitted(self, rows: Array) -> Self:
        """Bins need no scale."""
        return self

    def on_episodes(self, episodes: Array, min_episodes: int) -> Self:
        """Whole episodes are held out, and a branch with too few joins its sibling."""
        return replace(self, episodes=episodes, min_episodes=min_episodes)

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """The bins are found once. There is a forest for each output."""
        inputs = inputs_of(rows, self.categorical)
        codes = np.column_stack([each(rows) for each in inputs])

        def one(standard: Array, mean: float, spread: float, rng: Rng) -> Function:
            held = self._held_out(len(rows), rng)
            trees = self._grow(inputs, codes, standard, weights, held, rng) if spread else []
            forest = self._copy(trees, inputs, codes, held)
            # The samples that were held out count for the level.
            level = np.average(forest(rows)[:, 0], weights=weights)
            return replace(forest, values=forest.values * spread, bias=mean - level * spread)

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            standard, means, spreads = standardise(targets, weights)
            outputs = zip(standard.T, means.tolist(), spreads.tolist(), strict=True)
            return side_by_side([one(*output, rng) for output in outputs])

        return fit

    def _held_out(self, count: int, rng: Rng) -> Array:
        units = np.arange(count)
        if self.episodes is not None and len(np.unique(self.episodes)) >= LEAST_VALIDATED:
            units = np.unique(self.episodes, return_inverse=True)[1]
        share = VALIDATION * (count >= LEAST_VALIDATED and self.rounds > 1)
        return np.asarray(rng.permutation(units.max() + 1)[units] < share * units.max())

    def _grow(
        self,
        inputs: Sequence[Input],
        codes: Array,
        targets: Array,
        weights: Array,
        held: Array,
        rng: Rng,
    ) -> list[Any]:
        """scikit-learn's trees, up to the best for the samples that are `held` out."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        model = HistGradientBoostingRegressor(
            learning_rate=self.shrinkage,
            max_iter=self.rounds,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=self.leaf_samples,
            categorical_features=[each.categorical for each in inputs],
            early_stopping=bool(held.any()),
            n_iter_no_change=PATIENCE,
            random_state=seed_from(rng),
        )
        weighted = np.ptp(weights) > 0  # Equal weights have a quicker path.
        options = {"sample_weight": weights[~held] if weighted else None}
        if held.any():
            options |= {"X_val": codes[held], "y_val": targets[held]}
            options["sample_weight_val"] = weights[held] if weighted else None
        # With several threads, sums would round differently on each machine.
        with _thread_pools().limit(limits=1, user_api="openmp"):
            model.fit(codes[~held], targets[~held], **options)
        best = model.validation_score_.argmax() if held.any() else None
        return [tree for [tree] in model._predictors[:best]]  # noqa: SLF001

    def _copy(
        self, trees: Sequence[Any], inputs: Sequence[Input], codes: Array, held: Array
    ) -> Forest:
        """The trees as a function of rows, without the splits that too little stands behind."""
        columns, values = np.ascontiguousarray(codes[~held].T), np.zeros((len(trees), self.leaves))
        known, every = [np.flatnonzero(np.bincount(each)) for each in columns], 2**self.leaves - 1
        reach = np.full((len(inputs), MOST_CODES, len(trees)), every, np.min_scalar_type(every))
        episodes = np.zeros(1, int) if self.episodes is None else self.episodes[~held]
        surely = (self.min_episodes - 1) * np.bincount(episodes).max()

        def enough(node: Any, rows: Array) -> bool:
            return bool(node["count"] > surely or len(set(episodes[rows])) >= self.min_episodes)

        def visit(tree: int, node: Any, rows: Array, first: int) -> int:
            """Number the leaves under a node from `first`, and give the next free number."""
            at, sides = node["feature_idx"], []
            needed = self.significance and self.significance + node["is_categorical"] * len(
                known[at]
            )
            if not node["is_leaf"] and node["gain"] >= needed:
                left, nodes = _goes_left(trees[tree], node, known[at]), trees[tree].nodes
                goes = left.take(columns[at]) if surely else np.True_
                sides = [(nodes[node["left"]], rows & goes), (nodes[node["right"]], rows & ~goes)]
                sides = [side for side in sides if enough(*side)]
            if not sides:
                values[tree, first] = node["value"] * (1 if node["is_leaf"] else self.shrinkage)
                return first + 1
            end = middle = visit(tree, *sides[0], first)
            if len(sides) == 2:
                end = visit(tree, *sides[1], middle)
                reach[at, left, tree] &= every - 2**end + 2**middle
                reach[at, ~left, tree] &= every - 2**middle + 2**first
            return end

        for tree, each in enumerate(trees):
            reach[:, :, tree] &= (
                2 ** visit(tree, each.nodes[0], np.ones(len(episodes), bool), 0) - 1
            )
        forest = Forest([], [], [], values, 0.0, self.min_episodes)
        for each, table in zip(inputs, reach, strict=True):
            by_bin = table[each.codes]
            if (used := (by_bin[1:] != by_bin[:-1]).any(axis=1)).any():
                forest.columns.append(each.column)
                forest.edges.append(each.edges[used])
                forest.reach.append(by_bin[np.append(True, used)])
        return forest


def _goes_left(tree: Any, node: Any, known: Array) -> Array:
    """For each code. scikit-learn numbers the `known` labels, and takes others as missing."""
    if not node["is_categorical"]:
        return np.asarray(np.arange(MOST_CODES) <= node["num_threshold"])
    words = tree.raw_left_cat_bitsets[node["bitset_idx"]].astype("<u4")
    left = np.full(MOST_CODES, bool(node["missing_go_to_left"]))
    left[known] = np.unpackbits(words.view(np.uint8), count=len(known), bitorder="little")
    return left


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Looking for them takes longer than a small fit."""
    return ThreadpoolController()
