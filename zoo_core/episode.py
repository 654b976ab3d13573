"""One environment, held to its contract, and the episode that it is in."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.errors import EnvironmentFault, InputError, cause_of
from zoo_core.mdp import MDP


class Episode:
    """Steps one environment and writes what it sees into row `slot` of shared arrays.

    Every episode starts from a seed of its own, so that seed and the actions since then are
    enough to put a fresh environment in the same position.
    """

    def __init__(
        self, mdp: MDP, observations: Array, slot: int, env: gymnasium.Env[Any, Any] | None = None
    ) -> None:
        try:
            self.env = env or mdp.make_env()
        except Exception as error:
            raise _fault("when it was made", error) from error
        self.observations = observations
        self.slot = slot
        self.mask: Array | None = None
        self.seed = 0
        self.actions: list[Any] = []
        self.total = 0.0
        self._decoder = mdp.spaces.actions
        self._write = mdp.spaces.observations.write
        self._limit = mdp.episode_limit
        self._strict = mdp.keeps_bounds

    def reset(self, seed: int) -> None:
        """Start an episode."""
        self.seed, self.actions, self.total = seed, [], 0.0
        try:
            outcome = self.env.reset(seed=seed)
            if not (isinstance(outcome, tuple | list) and isinstance(outcome[-1], Mapping)):
                raise InputError("reset must return (observation, info)")
            observation, info = outcome
            self._write(observation, self.observations, self.slot, self._strict)
            masked = "action_mask" in info and not self._decoder.continuous
            self.mask = self._decoder.encode_mask(info["action_mask"]) if masked else None
        except Exception as error:
            raise _fault("on reset", error) from error

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """The reward, and whether the episode terminated or was truncated."""
        self.actions.append(action)
        try:
            outcome = self.env.step(action)
            if len(outcome) != 5:
                raise InputError(
                    "step must return (observation, reward, terminated, truncated, info)"
                )
            observation, reward, terminated, truncated, info = outcome
            self._write(observation, self.observations, self.slot, self._strict)
            if type(reward) is not float:
                reward = _as_number(reward)
            if not math.isfinite(reward):
                raise InputError(f"reward is {reward}")
            truncated = not terminated and (truncated or len(self.actions) >= self._limit)
            if self.mask is not None or "action_mask" in info:
                self._read_mask(info.get("action_mask"), terminated, truncated)
        except Exception as error:
            raise _fault(f"at step {len(self.actions)} of an episode", error) from error
        self.total += reward
        return reward, bool(terminated), bool(truncated)

    def _read_mask(self, mask: Any, terminated: bool, truncated: bool) -> None:
        if self._decoder.continuous:
            return
        if self.mask is None or (mask is None and not terminated and not truncated):
            raise InputError("action_mask must be in the info of the reset and of every step")
        if terminated or (truncated and (mask is None or not np.hstack(mask).any())):
            self.mask = np.ones_like(self.mask)
        else:
            self.mask = self._decoder.encode_mask(mask)

    def position(self) -> dict[str, Tree]:
        """What `replay` needs."""
        return {
            "seed": self.seed,
            "actions": [np.asarray(action).tolist() for action in self.actions],
            "total": self.total,
            "observation": self.observations[self.slot].copy(),
        }

    def replay(self, position: dict[str, Tree]) -> bool:
        """Repeat an episode so far, and say whether it led to the same place."""
        self.reset(position["seed"])
        for action in position["actions"]:
            plain = self._decoder.sort == "discrete"
            _, *ends = self.step(action if plain else np.asarray(action, self._decoder.leaf.dtype))
            if any(ends):
                return False
        same_place = np.array_equal(self.observations[self.slot], position["observation"])
        return same_place and bool(self.total == position["total"])


def _as_number(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise InputError(f"reward is {reward!r}, not one number") from None


def _fault(when: str, error: Exception) -> EnvironmentFault:
    return EnvironmentFault(f"The environment failed {when}: {cause_of(error)}")
