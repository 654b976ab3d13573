"""The statistics of Agarwal et al. (2021), and a test that keeps few seeds from naming a winner.

A contestant's scores are a list with an array of seeds for each problem. Higher is better.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from zoo_core.arrays import Array

Scores: TypeAlias = Sequence[Array]
DRAWS = 4000
LEVEL = 0.95


def interquartile_mean(values: Array) -> Array:
    """The mean of the middle half, along the last axis."""
    cut = values.shape[-1] // 4
    middle: Array = np.sort(values, axis=-1)[..., cut : values.shape[-1] - cut].mean(axis=-1)
    return middle


def interval(scores: Scores) -> tuple[float, float]:
    """A percentile bootstrap interval of the interquartile mean, stratified by problem."""
    rng = np.random.default_rng(0)
    draws = np.hstack([rng.choice(seeds, (DRAWS, len(seeds))) for seeds in scores])
    low, high = np.quantile(interquartile_mean(draws), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


def probability_of_improvement(first: Scores, second: Scores) -> float:
    """P(a run of the first beats a run of the second on the same problem); a tie counts half."""
    pairs = zip(first, second, strict=True)
    return float(np.mean([np.mean(np.sign(a[:, None] - b) + 1) / 2 for a, b in pairs]))


def p_value(first: Scores, second: Scores) -> float:
    """How often the first would be this far ahead if the labels were dealt at random."""
    rng, ahead = np.random.default_rng(0), np.zeros(DRAWS + 1)
    for a, b in zip(first, second, strict=True):
        both = np.concatenate([a, b])
        ordered = np.sort(both)
        ranks = ordered.searchsorted(both) + ordered.searchsorted(both, "right")
        dealt = np.vstack([ranks, rng.permuted(np.tile(ranks, (DRAWS, 1)), axis=1)])
        ahead += dealt[:, : len(a)].sum(axis=1) / (len(a) * len(b))
    return float(np.mean(ahead >= ahead[0] - 1e-9))


def is_significant(first: Scores, second: Scores) -> bool:
    """By a permutation test. Bootstrap intervals alone are too narrow with few seeds."""
    return p_value(first, second) <= (1 - LEVEL) / 2
