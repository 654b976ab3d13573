"""Pairs of steps that are as alike as a log has them."""

import numpy as np

from zoo_core.arrays import Array
from zoo_lab.offpolicy.boosting import Inputs
from zoo_lab.offpolicy.log import pieces

MOST_PAIRS, MOST_SEARCHED = 1000, 20_000
APART = 10.0
"""Two labels are at least so many deviations apart."""


def nearest_steps(inputs: Inputs, actions: Array, episodes: Array) -> tuple[Array, Array]:
    """Some steps, and the nearest to each with the same action in another episode."""
    some = np.random.default_rng(0).permutation(len(actions))[:MOST_SEARCHED]
    points = inputs.values[some].astype(np.float64)
    scales = np.where(inputs.categorical, 1 / APART, points.std(axis=0))
    points = (points - points.mean(axis=0)) / np.where(scales > 0, scales, 1.0)
    halves, taken, owners = np.sum(points**2, axis=1) / 2, actions[some], episodes[some]
    pairs = []
    for action in np.unique(taken[:MOST_PAIRS]):
        among = np.flatnonzero(taken == action)
        asked, others = among[among < MOST_PAIRS], points[among].T
        for at in (asked[part] for part in pieces(len(asked), len(among))):
            distances = halves[among] - points[at] @ others
            distances[owners[at, None] == owners[among]] = np.inf
            found = np.stack([at, among[distances.argmin(axis=1)]])
            pairs.append(found[:, owners[found[0]] != owners[found[1]]])
    one, other = some[np.hstack(pairs)]
    return one, other
