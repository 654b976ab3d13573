"""`deadline=H`: any MDP as one whose episodes terminate at step H, and show their step."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.envs.translation import translate
from zoo_core.envs.wrappers import Env
from zoo_core.errors import InputError
from zoo_core.mdp import MDP, GenerativeMDP, TabularMDP
from zoo_core.policy import Policy
from zoo_core.spaces.steps import STEP, add_step, drop_step, with_step


def with_deadline(mdp: MDP, deadline: int) -> MDP:
    """It keeps its model, or its steps from any state."""
    if isinstance(mdp, TabularMDP):
        return TabularDeadline(mdp, deadline)
    if isinstance(mdp, GenerativeMDP):
        return GenerativeDeadline(mdp, deadline)
    return Deadline(mdp, deadline)


class DeadlineEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The end at the deadline is a termination: nothing after it counts."""

    def __init__(self, env: Env, deadline: int) -> None:
        super().__init__(env)
        self._state_space, self._deadline, self._steps = env.observation_space, deadline, 0
        self.observation_space = with_step(env.observation_space, deadline)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """At step 0."""
        outcome, self._steps = self.env.reset(seed=seed, options=options), 0
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2):
            raise InputError("reset must return (observation, info)")
        return self._observed(outcome[0]), outcome[1]

    def step(self, action: Any) -> Any:
        """Count a step."""
        state, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        terminated = terminated or self._steps >= self._deadline
        return self._observed(state), reward, terminated, truncated and not terminated, info

    def _observed(self, state: Any) -> dict[str, Any]:
        return add_step(state, np.array(self._steps), self._state_space)


class Deadline(MDP):
    """The return is the plain sum of the rewards up to the deadline."""

    discount = 1.0

    def __init__(self, base: MDP, deadline: int) -> None:
        self.base, self.deadline, self.max_episode_steps = base, deadline, deadline
        self.observation_space = with_step(base.observation_space, deadline)
        self.action_space, self.reward_range = base.action_space, base.reward_range

    def make_env(self, render_mode: str | None = None) -> Env:
        """One of `base`, with a count of its steps."""
        return DeadlineEnv(self.base.make_env(render_mode), self.deadline)

    def preset(self, algorithm: str) -> Mapping[str, Any]:
        """That of `base`."""
        return self.base.preset(algorithm)

    def policies(self) -> Mapping[str, Policy]:
        """Those of `base`, which ignore the step."""
        return {name: translate(each, self.spaces) for name, each in self.base.policies().items()}


class GenerativeDeadline(Deadline, GenerativeMDP):
    """It can step from any state, at any step."""

    base: GenerativeMDP

    def sample_starts(self, count: int, rng: Rng) -> Any:
        """At step 0."""
        return self._at(self.base.sample_starts(count, rng), np.zeros(count, np.int64))

    def sample_states(self, count: int, rng: Rng) -> Any:
        """Uniformly over the steps before the deadline."""
        states = self.base.sample_states(count, rng)
        return self._at(states, rng.integers(self.deadline, size=count))

    def transition(self, states: Any, actions: Array, rng: Rng) -> tuple[Any, Array, Array]:
        """That of `base`, and a step more."""
        here, steps = drop_step(states, self.base.observation_space), states[STEP] + 1
        there, rewards, terminated = self.base.transition(here, actions, rng)
        ended = np.asarray(terminated, bool).ravel() | (steps >= self.deadline)
        return self._at(there, steps), rewards, ended

    def action_masks(self, states: Any) -> Array | None:
        """Those of `base`."""
        return self.base.action_masks(drop_step(states, self.base.observation_space))

    @property
    def smallest_batch(self) -> float:
        """That of `base`."""
        return self.base.smallest_batch

    def _at(self, states: Any, steps: Array) -> dict[str, Any]:
        return add_step(states, steps, self.base.observation_space)


class TabularDeadline(GenerativeDeadline, TabularMDP):
    """Its model has a state for each step and each state of `base`."""

    def __init__(self, base: TabularMDP, deadline: int) -> None:
        from zoo_core.finite_horizon import FiniteHorizonModel

        TabularMDP.__init__(self, base.model)
        Deadline.__init__(self, base, deadline)
        self.model = FiniteHorizonModel(base.model, deadline)
        self.sampled_starts = base.sampled_starts
