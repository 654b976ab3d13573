"""No row has a preset. POPGym (Morad et al. 2023) scales returns so that 1 is perfect. The defaults
with memory were chosen on its first three tasks here, with other seeds. `doors` shows a sign, and
eleven steps later asks for its door, or for the next if a mask locks that one; without memory, a
half is the most. Batched CartPole is Gymnasium's own `VectorEnv`, which resets in the next step.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.results import Case

TITLE = "Batched simulators and memory"
DOORS, DELAY = 5, 12


class Doors(gymnasium.Env[Any, Any]):
    """Memory, masks and a Dict observation together."""

    observation_space = spaces.Dict(sign=spaces.Discrete(DOORS + 1), noise=spaces.Box(0, 1, (3,)))
    action_space = spaces.Discrete(DOORS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Draw the sign."""
        super().reset(seed=seed)
        self.time, self.sign = 0, int(self.np_random.integers(DOORS))
        return self._observe()

    def step(self, action: Any) -> Any:
        """Only the last choice counts."""
        self.time += 1
        right, ended = (
            action == (self.sign + (self.locked == self.sign)) % DOORS,
            self.time == DELAY,
        )
        observation, info = self._observe()
        return observation, float(right and ended), ended, False, info

    def _observe(self) -> Any:
        self.locked, noise = self.np_random.integers(DOORS), self.np_random.random(3, np.float32)
        observation = {"sign": DOORS if self.time else self.sign, "noise": noise}
        return observation, {"action_mask": np.arange(DOORS) != self.locked}


def popgym(task: str, at_least: float | None = 0.9, memory: str | None = "gru") -> Case:
    """With the default budget."""
    conditions = "300k steps, " + ("`memory=gru`" if memory else "no memory")
    options = {"mdp": f"popgym:popgym-{task}Easy-v0", "memory": memory}
    return Case("ppo", f"POPGym {task}Easy", conditions, options, seeds=3, at_least=at_least)


def cartpole(algorithm: str, steps: int, batch: int | None, **options: Any) -> Case:
    """One at a time, with the algorithm's own number of environments; or in a batch."""
    how = f"{batch} in a batch" if batch else "one at a time"
    options |= {"steps": steps, "presets": False, "mdp_args": {"num_envs": batch} if batch else {}}
    return Case(algorithm, "CartPole-v1", f"{steps // 1000}k steps, {how}", options, at_least=475)


CASES = [
    popgym("RepeatPrevious"),
    popgym("RepeatPrevious", None, memory=None),
    popgym("RepeatFirst"),
    popgym("PositionOnlyCartPole"),
    popgym("VelocityOnlyCartpole"),
    popgym("NoisyPositionOnlyCartPole", None),
    popgym("PositionOnlyPendulum", None),
    popgym("CountRecall", None),
    Case(
        "ppo",
        "doors",
        "300k steps, `memory=gru`",
        {"mdp": Doors, "memory": "gru"},
        seeds=3,
        at_least=0.95,
    ),
    cartpole("ppo", 100_000, None),
    cartpole("ppo", 100_000, 8),
    cartpole("ppo", 100_000, 128),
    cartpole("dqn", 100_000, None),
    cartpole("dqn", 100_000, 64),
]
