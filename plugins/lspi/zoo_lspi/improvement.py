"""The greedy step of LSPI."""

import numpy as np

from zoo_approx import Joint, PairFeatures, Tabular
from zoo_core.arrays import Array

ROUNDING = 1e-10


def improve(values: Array, choices: Array, unit: float) -> tuple[Array, Array]:
    """argmax and max of Q(s', a). The old choice stays among equals, so ties cannot cycle."""
    best, kept = choices.copy(), values[np.arange(len(values)), choices]
    top = kept + ROUNDING * (abs(kept) + unit)
    for action, column in enumerate(values.T):  # NumPy is slow along a short axis.
        best[column > top] = action
        np.maximum(top, column, out=top)
    return best, np.where(best == choices, kept, top)


def shun_untried(pairs: PairFeatures, weights: Array, tried: Array) -> tuple[Array, Array]:
    """Weights, and a bias for each action, that put what no sample tried below what one did.

    Its weights are zero for want of data, which would beat every real value in a log of costs.
    """
    if isinstance(pairs, Joint):
        return weights, np.zeros(pairs.n_actions)
    blocks, tried = weights.reshape(pairs.n_actions, -1), tried.reshape(pairs.n_actions, -1)
    gap = abs(weights).max() or 1.0
    if isinstance(pairs.features, Tabular):
        lowest = np.where(tried, blocks, np.inf).min(axis=0)
        blocks = np.where(tried | np.isinf(lowest), blocks, lowest - gap)
        return blocks.ravel(), np.zeros(pairs.n_actions)
    known = np.asarray(tried.any(axis=1))
    return np.where(known[:, None], blocks, blocks[known.argmax()]).ravel(), -gap * ~known
