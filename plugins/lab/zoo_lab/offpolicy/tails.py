"""Whether a few rewards are so large that the log cannot show the rest of their tail."""

import numpy as np

from zoo_core.arrays import Array

TOP, VERY_TOP = 20, 5
MOST_INDEX = 0.55
"""From a tail index of 0.5, the variance is infinite."""
BOUNDED = 0.15
"""With less at the very top, the large values are a known stake and no tail."""
LEAST_SHARE = 0.25
"""Of the rewards' variance, for a tail to matter."""


def heavy_tail(rewards: Array) -> str | None:
    """`losses` or `gains`, by Hill's estimator on either side of the median."""
    offsets = rewards - np.median(rewards)
    count = min(TOP, len(rewards) // 20)
    for side, sign in (("losses", -1), ("gains", 1)):
        top = np.sort(np.partition(sign * offsets, -count - 1)[-count - 1 :])[::-1]
        top = top[top > 0]
        if len(top) <= VERY_TOP or np.sum(top**2) < LEAST_SHARE * np.sum(offsets**2):
            continue
        index, outermost = (np.mean(np.log(top[:k] / top[k])) for k in (len(top) - 1, VERY_TOP))
        if index > MOST_INDEX and outermost > BOUNDED:
            return side
    return None
