"""One environment, held to its contract, and the episode that it is in."""

import math
from typing import Any

import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.envs.adapter import Adapter
from zoo_core.envs.environments import Setup
from zoo_core.envs.global_generators import Stream, seeded
from zoo_core.envs.masks import METHOD, MaskReader
from zoo_core.errors import EnvironmentFault, InputError, cause_of
from zoo_core.spaces.bounds import Bounds
from zoo_core.spaces.labels import Labels
from zoo_core.spaces.masks import MASK_KEY

PLAIN = (int, np.float64, np.float32)


class Episode:
    """Steps one environment and writes its observations into row `slot` of shared arrays.

    Every episode starts from a seed of its own, so that seed and the actions since then are
    enough to put a fresh environment in the same position. Within the scope of the streams, that
    also holds for an environment that draws from the global generators.
    """

    def __init__(self, setup: Setup, observations: Array, slot: int, number: int) -> None:
        mdp, streams = setup.mdp, setup.streams
        try:
            with seeded(streams.seed - number - 1):  # For its constructor.
                self.env = Adapter(mdp.make_env(), setup.limit)
        except Exception as error:
            raise _fault("when it was made", error) from error
        self.observations = observations
        self.slot = slot
        self.mask: Array | None = None
        self.seed = 0
        self.length = -1
        """The steps of this episode; -1 before the first."""
        self.total = 0.0
        self._limit, self._tally = setup.limit, setup.tally
        self._decoder = decoder = mdp.spaces.actions
        self._write = Bounds(mdp.spaces.observations, setup.notes).writer(observations, slot)
        self._masks = MaskReader(mdp.spaces)
        self._streams, self._stream = streams, Stream(0)
        self._choices: list[Any] = []
        self._vectors = bytearray()
        """Bytes take no more room than the numbers, and `env.step` cannot change them."""
        keep: Any = self._choices.append if decoder.sort == "discrete" else self._vectors.extend
        keep = self._keep_nested if decoder.nested else keep
        self._keep = keep if setup.replayable else None

    def reset(self, seed: int) -> None:
        """Start an episode."""
        self.seed, self.length, self.total = seed, 0, 0.0
        self._choices.clear()
        self._vectors.clear()
        try:
            if self._streams.active:
                self._stream = Stream(seed)
                outcome = self._streams.reset(self._stream, self.env)
            else:
                outcome = self.env.reset(seed=seed)
            observation, info = outcome
            self._write(observation)
            if self._masks.expected or info:
                self.mask = self._masks.at_reset(info, self.observations[self.slot])
        except Exception as error:
            raise _fault("on reset", error) from error

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """The reward, and whether the episode terminated or was truncated."""
        self.length += 1
        if self._keep is not None:
            self._keep(action)
        try:
            if self._streams.active:
                outcome = self._streams.call(self._stream, self.env.direct.step, action)
            else:
                outcome = self.env.direct.step(action)
            if len(outcome) != 5:
                raise InputError(
                    "step must return (observation, reward, terminated, truncated, info)"
                )
            observation, reward, terminated, truncated, info = outcome
            self._write(observation)
            if type(reward) is not float:
                reward = float(reward) if type(reward) in PLAIN else _as_number(reward)
            if not math.isfinite(reward):
                raise InputError(f"reward is {reward}")
            truncated = not terminated and (truncated or self.length >= self._limit)
            if self.mask is not None or (info and (MASK_KEY in info or METHOD in info)):
                row = self.observations[self.slot]
                self.mask = self._masks.after_step(info, row, terminated, truncated)
        except Exception as error:
            raise _fault(f"at step {self.length} of an episode", error) from error
        self.total += reward
        if not (terminated or truncated):
            return reward, False, False
        self._tally.add(self.total, self.length, info)
        return reward, bool(terminated), bool(truncated)

    def _keep_nested(self, action: Any) -> None:
        self._vectors += self._decoder.encoder.encode(action).tobytes()

    @property
    def actions(self) -> Array | list[Any]:
        """Those taken so far, as the environment got them. Labels come as a list.

        A Dict or Tuple comes as rows of the decoder's `encoder`.
        """
        if self._decoder.nested:
            encoder = self._decoder.encoder
            return np.frombuffer(bytes(self._vectors), encoder.dtype).reshape(-1, encoder.width)
        leaf = self._decoder.leaf
        if self._decoder.sort != "discrete":
            return np.frombuffer(bytes(self._vectors), leaf.dtype).reshape(-1, *leaf.shape)
        labelled = isinstance(leaf.space, Labels)
        return list(self._choices) if labelled else np.array(self._choices, np.int64)

    def position(self) -> dict[str, Tree]:
        """What `replay` needs."""
        return {
            "seed": self.seed,
            "actions": self.actions,
            "total": self.total,
            "observation": self.observations[self.slot].copy(),
        }

    def replay(self, position: dict[str, Tree]) -> bool:
        """Repeat an episode so far, and say whether it led to the same place."""
        decoder, actions = self._decoder, position["actions"]
        if decoder.nested:
            actions = map(decoder.encoder.decode, actions)
        elif decoder.sort != "discrete":
            actions = (np.array(action, decoder.leaf.dtype) for action in actions)
        elif isinstance(actions, np.ndarray):
            actions = actions.tolist()
        self.reset(position["seed"])
        try:
            for action in actions:
                if self._forbids(action) or any(self.step(action)[1:]):
                    return False
        except EnvironmentFault:
            return False  # It took these actions before, so it is somewhere else by now.
        same_place = np.array_equal(self.observations[self.slot], position["observation"])
        return same_place and bool(self.total == position["total"])

    def _forbids(self, action: Any) -> bool:
        if self.mask is None:
            return False
        return not self.mask[self._decoder.slots(self._decoder.encode([action]))].all()


def masks_of(episodes: list[Episode]) -> Array | None:
    """What each allows now, if the environment has action masks."""
    masks = [episode.mask for episode in episodes if episode.mask is not None]
    if 0 < len(masks) < len(episodes):
        raise EnvironmentFault("The environment gave an action mask on only some of its resets.")
    return np.array(masks) if masks else None


def _as_number(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise InputError(f"reward is {reward!r}, not one number") from None


def _fault(when: str, error: Exception) -> EnvironmentFault:
    return EnvironmentFault(f"The environment failed {when}: {cause_of(error)}")
