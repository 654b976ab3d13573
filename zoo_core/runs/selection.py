"""Chooses among policies, on episodes that are never reported. All begin from the same seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.envs.rollouts import MOST_EPISODES
from zoo_core.policy import Policy
from zoo_core.runs.testbed import Testbed, lower_bound

SIGNS = 5
"""The fewest paired episodes that decide anything: five wins in a row are luck 3% of the time."""
TIED = 30
"""After so many episodes with equal returns, two policies count as equal."""
NEGLIGIBLE = 1e-4
"""A share of an exact value."""


def can_sample(policy: Policy) -> bool:
    """Whether it takes the mode of a distribution that it could draw from."""
    return not getattr(policy, "stochastic", False) and policy.sampling() is not policy


class Race:
    """Policies that play the same rounds of episodes."""

    def __init__(self, testbed: Testbed, policies: Sequence[Policy], rng: Rng) -> None:
        self.testbed, self.policies, self.rng = testbed, policies, rng
        self.left = list(range(len(policies)))
        self.returns: Array = np.zeros((len(policies), 0))
        """A row for each policy that is `left`."""
        self.spent, self._length = 0, float(testbed.cut)

    @property
    def rounds(self) -> int:
        """The episodes of each so far."""
        return int(self.returns.shape[1])

    def play(self, steps: float) -> None:
        """At least one more round; at most as many again, or what keeps the total in `steps`."""
        fitting = (steps - self.spent) / (self._length * len(self.left))
        count = int(max(min(fitting, max(self.rounds, SIGNS), MOST_EPISODES - self.rounds), 1))
        count = max(count, min(self.testbed.width, MOST_EPISODES - self.rounds))
        seed = int(self.rng.integers(2**63))
        policies = (self.policies[at] for at in self.left)
        played = [self.testbed.play(p, np.random.default_rng(seed), count) for p in policies]
        cost = sum(each.cost for each in played)
        self.spent, self._length = self.spent + cost, cost / (count * len(played))
        self.returns = np.hstack([self.returns, [each.returns for each in played]])

    @property
    def settled(self) -> bool:
        """Whether more rounds would tell nothing."""
        tied = self.rounds >= TIED and not np.ptp(self.returns, axis=0).any()
        return tied or len(self.left) == 1 or self.rounds >= MOST_EPISODES


def best_of(
    testbed: Testbed, policies: Sequence[Policy], earlier: Array, rng: Rng, steps: float
) -> int:
    """The place of the best policy; of equals, the last. `earlier` has a row of scores for each."""
    race = Race(testbed, policies, rng)
    race.returns = earlier
    while not (testbed.exact or race.settled or race.spent >= steps):
        race.play(steps)
        gaps = race.returns[race.returns.mean(axis=1).argmax()] - race.returns
        if race.rounds - earlier.shape[1] >= SIGNS:
            staying = [at for at, gap in enumerate(gaps) if lower_bound(gap, 0.99) <= 0]
            race.left, race.returns = [race.left[at] for at in staying], race.returns[staying]
    return max(zip(race.returns.mean(axis=1), race.left, strict=True))[1]


def sampling_gain(
    testbed: Testbed,
    mode: Policy,
    rng: Rng,
    steps: float,
    in_training: float | None = None,
    largest_reward: float = 0.0,
) -> dict[str, Any] | None:
    """What both earn, if drawing actions is better than taking the mode by more than noise.

    `in_training` is the recent return while learning, which is that of drawing. These few episodes
    may lack a rare loss that learning met, so the lead must outweigh the `largest_reward`.
    """
    if testbed.exact:
        drawn, taken = testbed.value(mode.sampling()), testbed.value(mode)
        better = drawn - NEGLIGIBLE * abs(drawn) > taken
        return {"sampling": drawn, "mode": taken, "episodes": None} if better else None
    race = Race(testbed, [mode, mode.sampling()], rng)
    race.play(steps)
    while not race.settled:
        gains = race.returns[1] - race.returns[0]
        sure = max(lower_bound(gains, 0.995), lower_bound(-gains, 0.9)) > 0
        # Beyond the allowance only on a sign that the mode fails, which is worth more steps.
        unbeaten = race.rounds < SIGNS and (gains > 0).all()
        likely = race.spent < 3 * steps and lower_bound(gains, 0.8) > 0
        behind = in_training is not None and race.returns[0].max() < in_training
        sign = unbeaten or likely or (behind and race.spent < 8 * steps)
        if (sure and race.rounds >= SIGNS) or not (race.spent < steps or sign):
            break
        race.play(steps)
    if race.rounds < SIGNS or lower_bound(race.returns[1] - race.returns[0], 0.975) <= 0:
        return None
    taken, drawn = race.returns.mean(axis=1).tolist()
    leads = (drawn - taken) * race.rounds > largest_reward
    return {"sampling": drawn, "mode": taken, "episodes": race.rounds} if leads else None
