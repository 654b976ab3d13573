"""The problems, and their split. None is one on which a default had been chosen before."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium

from benchmarks.suite.making import MAKERS

STEPS = {"ppo": 10_240, "dqn": 10_000, "sac": 1500}
FIRST_EPISODE = 10**6
"""The seed of the first scored episode. No run has such a seed."""


@dataclass(frozen=True)
class Problem:
    """An environment, and the two returns that its scores lie between."""

    package: str
    name: str
    episodes: int
    """How many episodes score a policy."""
    random: float
    """The mean return of uniform actions, over 20 times as many episodes."""
    reference: float
    source: str
    continuous: bool = False

    @property
    def steps(self) -> dict[str, int]:
        """The budget of each algorithm that takes these actions."""
        return {name: STEPS[name] for name in ("ppo", "sac" if self.continuous else "dqn")}

    def make(self) -> gymnasium.Env:
        """The environment, the same for both sides."""
        return MAKERS[self.package](self.name)

    def play(self, act: Callable[[Any, dict], Any], episodes: int | None = None) -> float:
        """The mean return of `act(observation, info)`, from the same starts for everyone."""
        env, total, episodes = self.make(), 0.0, episodes or self.episodes
        for episode in range(episodes):
            (observation, info), over = env.reset(seed=FIRST_EPISODE + episode), False
            while not over:
                observation, reward, terminated, truncated, info = env.step(act(observation, info))
                total, over = total + float(reward), terminated or truncated
        return total / episodes

    def play_randomly(self) -> float:
        """Measure `random` again."""
        actions = self.make().action_space
        actions.seed(0)
        return self.play(lambda *_: actions.sample(), 20 * self.episodes)

    def score(self, mean_return: float) -> float:
        """0 for random play, and 1 for the reference."""
        return (mean_return - self.random) / (self.reference - self.random)


OPTIMUM, BOUND = "the optimum", "an upper bound"
THRESHOLD, GYMNAX = "Gymnasium's reward threshold", "PPO in gymnax's README"
PROBLEMS = (
    Problem("bsuite", "catch/0", 100, -0.615, 1, OPTIMUM),
    Problem("bsuite", "deep_sea/0", 10, -0.00501, 0.99, OPTIMUM),
    Problem("bsuite", "umbrella_length/4", 1000, -0.0064, 1, OPTIMUM),
    Problem("Gymnasium", "Blackjack-v1", 3000, -0.3922, -0.0431, OPTIMUM),
    Problem("Gymnasium", "CliffWalking-v1", 10, -2075, -13, OPTIMUM),
    Problem("Gymnasium", "Taxi-v4", 30, -770.1, 7.93, OPTIMUM),
    Problem("MinAtar", "breakout", 50, 0.394, 28, GYMNAX),
    Problem("MinAtar", "space_invaders", 30, 4.052, 131, GYMNAX),
    Problem("MiniGrid", "MiniGrid-DoorKey-5x5-v0", 20, 0.03678, 1, BOUND),
    Problem("MiniGrid", "MiniGrid-LavaGapS5-v0", 30, 0.04407, 1, BOUND),
    Problem("OR-Gymnasium", "BinPacking-v0", 30, -101.4, 0, BOUND),
    Problem("OR-Gymnasium", "Knapsack-v3", 100, 177.3, 648.2, OPTIMUM),
    Problem("POPGym", "HigherLowerEasy-v0", 50, 0.001846, 1, BOUND),
    Problem("POPGym", "NoisyPositionOnlyCartPoleEasy-v0", 50, 0.1108, 1, BOUND),
    Problem("Gymnasium", "Hopper-v5", 10, 18.92, 3800, THRESHOLD, continuous=True),
    Problem("Gymnasium", "InvertedDoublePendulum-v5", 10, 50.47, 9100, THRESHOLD, continuous=True),
    Problem("Gymnasium", "LunarLanderContinuous-v3", 10, -206.9, 200, THRESHOLD, continuous=True),
    Problem("Gymnasium", "Pusher-v5", 20, -149.6, 0, BOUND, continuous=True),
    Problem("Gymnasium", "Reacher-v5", 40, -42.66, -3.75, THRESHOLD, continuous=True),
    Problem(
        "OR-Gymnasium",
        "InvManagement-v0",
        30,
        -658.5,
        546.8,
        "the oracle of Hubbs et al. (2020)",
        continuous=True,
    ),
)
"""Discrete actions first, and then in alphabetical order."""
DEVELOP, REPORT = PROBLEMS[0::2], PROBLEMS[1::2]
"""Split once, before any learner ran. A default is never chosen on `REPORT`."""
BY_NAME = {problem.name: problem for problem in PROBLEMS}


def make(name: str) -> gymnasium.Env:
    """For the command: `zoo train ppo benchmarks.suite.problems:make --mdp-arg name=catch/0`."""
    return BY_NAME[name].make()
