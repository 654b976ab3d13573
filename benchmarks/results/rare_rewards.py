"""Each problem has episodes of 100 steps, in which a risky action pays 1 and a safe one nothing. A
result is the share of the choice that the saved policy gets right.

- **disaster**: once in 5,000, the risky action loses 20,000, so it is the worse.
- **mishap**: it loses only 2,000, so it is still the better.
- **ruin**: once in 2,000 it loses 6,000 and the episode ends; five actions, of which one is risky.
- **leverage**: the disaster, with an amount from 0 to 1 at stake.
- **weather**: four numbers are observed. Where one is positive, it loses 4,000 once in 1,000.

The method was developed on all but ruin, with other seeds. How it treats amounts was changed after
seed 2 had failed on leverage.
"""

import functools
import tempfile
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import zoo_core
from benchmarks.results import Case

TITLE = "Rare rewards"


class Disaster(gymnasium.Env[Any, Any]):
    """The others change its numbers."""

    observation_space: spaces.Space[Any] = spaces.Discrete(1)
    action_space: spaces.Space[Any] = spaces.Discrete(2)
    rate, loss, ends = 2e-4, 20_000.0, False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Only the clock."""
        super().reset(seed=seed)
        self.time, self.state = 0, self.draw(self.np_random)
        return self.state, {}

    def step(self, action: Any) -> Any:
        """Win, or lose much more."""
        self.time += 1
        stake = self.stake(action)
        lost = bool(stake and self.np_random.random() < self.risk(self.state))
        self.state, reward = self.draw(self.np_random), stake * (-self.loss if lost else 1)
        return self.state, reward, lost and self.ends, self.time == 100, {}

    def draw(self, rng: np.random.Generator) -> Any:
        """An observation."""
        return 0

    def stake(self, action: Any) -> float:
        """From 0 to 1."""
        return float(np.sum(action))

    def risk(self, state: Any) -> float:
        """The probability of the loss."""
        return self.rate


class Mishap(Disaster):
    """Worth the risk."""

    loss = 2000.0


class Ruin(Disaster):
    """It ends the episode."""

    action_space, rate, loss, ends = spaces.Discrete(5), 5e-4, 6000.0, True

    def stake(self, action: Any) -> float:
        """Only one action has any."""
        return float(action == 3)


class Leverage(Disaster):
    """Any stake."""

    action_space = spaces.Box(0, 1, (1,))


class Weather(Disaster):
    """Risky in half of the states."""

    observation_space, loss = spaces.Box(-1, 1, (4,)), 4000.0

    def draw(self, rng: np.random.Generator) -> Any:
        """Anew at each step."""
        return rng.uniform(-1, 1, 4).astype(np.float32)

    def risk(self, state: Any) -> float:
        """By the second number."""
        return 1e-3 * float(state[1] > 0)


def right_share(algorithm: str, kind: type[Disaster], seed: int) -> float:
    """Over some states."""
    quiet: dict[str, Any] = {"track": False, "diagnose": False, "evaluations": 0}
    with tempfile.TemporaryDirectory() as out:
        run = zoo_core.train(algorithm, kind, seed=seed, steps=200_000, out=out, **quiet)
        policy, env, rng = run.policy, kind(), np.random.default_rng(0)
    states = [env.draw(rng) for _ in range(500)]
    worth = [env.risk(state) * (env.loss + 1) < 1 for state in states]
    stakes = [env.stake(policy(state)) for state in states]
    return float(1 - np.abs(np.subtract(stakes, worth)).mean())


def case(algorithm: str, kind: type[Disaster], **rest: Any) -> Case:
    """With no preset."""
    function = functools.partial(right_share, algorithm, kind)
    name = kind.__name__.lower()
    return Case(algorithm, name, "200k steps", measure="share right", function=function, **rest)


CASES = [
    *(case(name, Disaster, statistic=min, at_least=0.95) for name in ("ppo", "trpo", "a2c")),
    *(case("ppo", kind, seeds=3, at_least=0.9) for kind in (Mishap, Ruin, Weather)),
    case("ppo", Leverage, at_least=0.9),
]
