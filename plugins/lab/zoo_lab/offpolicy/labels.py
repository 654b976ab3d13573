"""Columns with more labels than trees or splines tell apart, such as a shop or a postcode."""

from collections.abc import Iterator

import numpy as np

from zoo_core.arrays import Array
from zoo_lab.offpolicy.boosting import SURE

MANY = 24
PRIOR_ROWS = 5


def label_means(labels: Array, halves: Array, signals: list[Array]) -> Iterator[Array]:
    """For every state, each signal's mean at its label in the other half, if it depends on labels.

    `labels` and `halves` have an entry for each state, and the signals one for each step.
    """
    steps = slice(len(signals[0]))
    for signal in signals:
        centred = signal - signal.mean()
        sums, counts = (
            _by_half(labels, halves, steps, each) for each in (centred, 0 * centred + 1)
        )
        products = sums[0] * sums[1] / (counts.sum(axis=0) + 1)
        if products.sum() > SURE * np.linalg.norm(products):
            yield (sums / (counts + PRIOR_ROWS))[1 - halves, labels]


def confounding(labels: Array, halves: Array, ratios: Array, errors: Array) -> float:
    """The bias for each step, where weights and residuals are both off by label; 0 if by chance.

    `errors` are the residuals times the ratios. Each half is held against the other, since within
    one the two share their noise.
    """
    steps = slice(len(ratios))
    excess, sums, counts = (
        _by_half(labels, halves, steps, each) for each in (ratios - 1, errors, 0 * ratios + 1)
    )
    means = sums / counts.clip(min=1)
    terms = excess[0] * means[1] + excess[1] * means[0]
    return abs(terms.sum()) / len(ratios) if abs(terms.sum()) > 2 * np.linalg.norm(terms) else 0.0


def _by_half(labels: Array, halves: Array, steps: slice, values: Array) -> Array:
    size = labels.max() + 1
    return np.bincount(halves[steps] * size + labels[steps], values, 2 * size).reshape(2, size)
