"""The greedy step of LSPI, and what it may assume of Q."""

import numpy as np

from zoo_approx import Joint, PairFeatures, Separate, Tabular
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
    """Weights, and a bias for each action, that put what no sample tried below a tried action.

    Its weights are zero for want of data, which would beat every real value in a log of costs.
    """
    features, bias = pairs.features, np.zeros(pairs.n_actions)
    if isinstance(pairs, Joint):
        return weights, bias
    # A cell is a state of a table, a combination of categories, or else the whole space.
    inner = features.features if isinstance(features, Separate) else features
    shape = (pairs.n_actions, -1, 1 if isinstance(features, Tabular) else inner.size)
    blocks, known = weights.reshape(shape), np.asarray(tried.reshape(shape).any(axis=2))
    lower = blocks[known.argmax(axis=0), np.arange(blocks.shape[1])]
    gap = abs(weights).max() or 1.0
    if isinstance(features, Tabular | Separate):
        # Indicators are never negative, and the other bases begin with a positive feature.
        lower[:, : None if inner.is_sparse else 1] -= gap
    else:
        bias[~known[:, 0]] = -gap
    return np.where((known | ~known.any(axis=0))[..., None], blocks, lower).ravel(), bias
