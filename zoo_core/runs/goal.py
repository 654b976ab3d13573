"""`--stop-at`: a sequential test of whether a policy's mean return has reached a goal."""

import math
from dataclasses import dataclass

import numpy as np

from zoo_core.arrays import Rng
from zoo_core.envs.rollouts import MOST_EPISODES, Returns
from zoo_core.policy import Policy
from zoo_core.runs.testbed import Testbed, joined, lower_bound

FEW, ENOUGH, AFTER_A_NEAR_MISS = 10, 20, 10
"""Episodes: to pass by a wide margin; to pass at all; and more for each policy that nearly did."""
UNSEEN = 60
"""Where no episode has missed the goal yet, these would show misses of 5% (the rule of three)."""
ROUNDING = 1e-6


@dataclass(frozen=True)
class Check:
    """The outcome of one test."""

    passed: bool
    mean: float
    episodes: int = 0
    steps: int = 0
    lowest: float = math.inf


def check(
    testbed: Testbed,
    policy: Policy,
    goal: float,
    rng: Rng,
    *,
    steps: float,
    near_misses: int,
    lowest: float,
    first: int = 1,
) -> Check:
    """Play until the mean is below the goal, which mostly takes one episode, or is surely above.

    A streak hides rare failures. So a pass takes as many episodes as fit in `steps`, enough to
    absorb two of the `lowest` return of the run, and more after `near_misses`. Fewer do if one
    such return would leave the mean far above the goal.
    """
    goal -= ROUNDING * abs(goal)
    if testbed.exact:
        mean = testbed.expected_return(policy)
        return Check(mean >= goal, mean)
    played: Returns | None = None
    count, wanted, passed = 0, max(first, min(testbed.width, MOST_EPISODES)), False
    while wanted > count and not passed:
        played = joined(played, testbed.play(policy, rng, wanted - count))
        returns, count = played.returns, wanted
        if returns.mean() < goal:
            break
        affordable = int(steps * count / played.cost)
        lead, fall = returns.mean() - goal, returns.mean() - min(lowest, returns.min())
        absorbing = 2 * fall / lead if lead else MOST_EPISODES
        absorbing = absorbing if fall > lead else UNSEEN
        least = max(ENOUGH, absorbing) + AFTER_A_NEAR_MISS * near_misses
        needed = int(min(max(least, affordable), MOST_EPISODES))
        most = min(max(affordable, MOST_EPISODES), 10 * MOST_EPISODES)
        wide = lowest < goal <= lower_bound(np.append(returns, lowest), 0.999)
        passed = (count >= FEW and wide) or (count >= needed and lower_bound(returns, 0.99) >= goal)
        following = 3 if count < 3 else max(2 * count, FEW)
        wanted = min(following, needed if count < needed else most)
    assert played is not None
    mean, worst = float(played.returns.mean()), float(played.returns.min())
    return Check(passed, mean, count, played.cost, worst)
