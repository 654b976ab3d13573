"""Cross-fitted boosted trees: each half of the episodes is predicted from the other half."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from zoo_approx import BoostedTrees, CrossEntropy, Forest, Loss, SquaredError
from zoo_core.arrays import Array

LEAST_ROWS = 50
"""In each half, for trees to be grown."""
MOST_LABELS, LABEL_ROWS = 250, 20
MOST_ROWS = 250_000
"""For growing trees. The estimate itself uses every row."""
BINS = 128
MOST_CLASSIFIER_CELLS = 300_000
SURE = 3.0
"""The z-score at which a model has shown that it predicts."""


@dataclass(frozen=True)
class Inputs:
    """A table for trees, with the half of the episodes that each row is in."""

    values: Array
    categorical: Array
    halves: Array

    def __getitem__(self, rows: Array | slice) -> "Inputs":
        return Inputs(self.values[rows], self.categorical, self.halves[rows])

    def only(self, columns: Sequence[int]) -> "Inputs":
        """With these columns."""
        return Inputs(self.values[:, columns], self.categorical[list(columns)], self.halves)

    def beside(self, values: Array, categorical: bool) -> "Inputs":
        """With more columns."""
        values = values.reshape(len(self.values), -1)
        flags = np.append(self.categorical, [categorical] * values.shape[1]).astype(bool)
        return Inputs(np.hstack([self.values, values], dtype=np.float32), flags, self.halves)


def common_labels(labels: Array) -> Array:
    """For each label, its rank by frequency. Those too rare to learn from share the last."""
    counts = np.bincount(labels)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(ranks.clip(max=min(int(np.sum(counts >= LABEL_ROWS)), MOST_LABELS)))


def regression(
    inputs: Inputs, targets: Array, weights: Array | None = None
) -> Callable[[Inputs], Array] | None:
    """Trees for the mean of the targets, or None unless they predict it in the other half."""
    weights = None if weights is None else weights / weights.mean()
    centre = np.average(targets, weights=weights)
    scale = np.sqrt(np.average((targets - centre) ** 2, weights=weights))
    if _too_few(inputs) or not scale > 1e-9 * abs(targets).max():
        return None
    standard = (targets - centre) / scale
    if (every := 1 + len(targets) // MOST_ROWS) > 1:
        return regression(
            inputs[::every], targets[::every], None if weights is None else weights[::every]
        )
    binned = _binned(inputs)
    models = [_fit(binned, SquaredError(standard), weights, half)[0] for half in (0, 1)]

    def predict(rows: Inputs) -> Array:
        predictions = np.empty(len(rows.values))
        for half, model in enumerate(models):
            if (at := rows.halves == half).any():
                predictions[at] = model(rows.values[at])[:, 0]
        return predictions

    own = predict(inputs)
    gains = (standard**2 - (standard - own) ** 2) * (1 if weights is None else weights)
    if not surely_positive(gains):
        return None
    return lambda rows: centre + scale * (own if rows is inputs else predict(rows))


def classification(inputs: Inputs, labels: Array, logged: Array) -> Array | None:
    """The probability of each label in every row, from those at `logged`. None if too few."""
    halves, size = inputs.halves[logged], labels.max() + 1
    # The trees' cost grows with the labels, and each half has to show every label.
    sampled = np.arange(len(labels)) % (1 + len(labels) * size // (2 * MOST_CLASSIFIER_CELLS)) == 0
    counts = [np.bincount(labels[sampled & (halves == half)], minlength=size) for half in (0, 1)]
    known = np.minimum(*counts) > 0
    used = sampled & known[labels]
    if known.sum() < 2 or _too_few(sample := _binned(inputs[logged[used]])):
        return None
    shares = np.bincount(labels) / len(labels)
    probabilities = np.tile(shares.astype(np.float32), (len(inputs.values), 1))
    loss = CrossEntropy((np.cumsum(known) - 1)[labels[used]])
    for half in (0, 1):
        rows = inputs.values[at := np.flatnonzero(inputs.halves == half)]
        scores = np.array([forest(rows)[:, 0] for forest in _fit(sample, loss, None, half)])
        found = loss.probabilities(scores).T
        probabilities[np.ix_(at, known)] = found * shares[known].sum()
    return probabilities


def surely_positive(values: Array) -> bool:
    """Whether their mean is above zero, beyond chance."""
    return bool(values.sum() > SURE * values.std() * np.sqrt(len(values)))


def _binned(inputs: Inputs) -> Inputs:
    """Each number as the nearest of a few quantiles."""
    values = np.array(inputs.values, order="F")
    for column in (values[:, at] for at in np.flatnonzero(~inputs.categorical) if len(values)):
        sample = np.sort(column[:: 1 + len(column) // 10_000])
        levels = np.unique(sample)
        if len(levels) > BINS:
            levels = np.unique(sample[np.linspace(0, len(sample) - 1, BINS).astype(int)])
        column[:] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, column)]
    return Inputs(values, inputs.categorical, inputs.halves)


def _too_few(inputs: Inputs) -> bool:
    return bool(np.bincount(inputs.halves, minlength=2).min() < LEAST_ROWS)


def _fit(inputs: Inputs, loss: Loss, weights: Array | None, half: int) -> list[Forest]:
    """For one half, which only says when to stop."""
    own = inputs.halves == half
    count = int(np.sum(~own))
    trees = BoostedTrees(
        inputs.categorical,
        rounds=100,
        leaves=int(np.clip(count // 500, 4, 16)),
        leaf_samples=int(np.clip(count // 100, 10, 100)),
        shrinkage=0.2,
        ridge=1.0,
        patience=3,
        tolerance=1e-4,
        best_only=False,
    )
    return trees.forests(
        inputs.values, loss, np.ones(len(own)) if weights is None else weights, own
    )
