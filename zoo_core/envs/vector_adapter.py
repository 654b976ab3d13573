"""A user's `VectorEnv` in rows and learner actions, alike in every autoreset mode."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from zoo_core.arrays import Array
from zoo_core.envs.gathered import is_gathered
from zoo_core.envs.generated import Faults, finite_rewards, flags
from zoo_core.envs.global_generators import Stream, Streams
from zoo_core.envs.vector_masks import VectorMasks
from zoo_core.envs.wrappers import layers
from zoo_core.errors import InputError
from zoo_core.spaces.bounds import Bounds
from zoo_core.spaces.pair import Spaces

MODES = 'Set its metadata["autoreset_mode"] to the AutoresetMode that it follows'
SPACES = ("observation_space", "action_space", "single_observation_space", "single_action_space")
_IN_A_STEP = Faults("The environments failed in a step")
_ON_RESET = Faults("The environments failed on reset")


def autoreset_mode(env: Any) -> AutoresetMode:
    """The one that it declares, or Gymnasium's default."""
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    try:
        return AutoresetMode(declared)
    except ValueError:
        raise InputError(f"The autoreset mode {declared!r} is unknown. {MODES}.") from None


@dataclass(slots=True)
class Outcome:
    """A step of every environment. What it says of one that was `resetting` means nothing."""

    rewards: Array
    terminated: Array
    truncated: Array
    ended: Array | None
    """Either of them, or None if there is neither."""
    successors: Array
    masks: Array | None
    info: Mapping[str, Any]
    """Of the step itself, and never of a reset that followed it."""


class VectorAdapter:
    """After `step`, `rows` and `masks` are those for the next action, except where `resetting`."""

    def __init__(self, env: Any, spaces: Spaces, streams: Streams, notes: list[str]) -> None:
        self.env, self.count, self.mode = env, int(env.num_envs), autoreset_mode(env)
        # Without shared memory, AsyncVectorEnv would reset an environment a second time.
        gathered = is_gathered(env) and getattr(env, "shared_memory", True)
        self.resets_some = gathered or self.mode is AutoresetMode.DISABLED
        """Whether a reset can leave the other environments alone."""
        self.resetting = np.zeros(self.count, bool)
        """The environments that will spend their next step on a reset."""
        self.n_resetting = 0
        self.masks: Array | None = None
        self._spaces, self._streams, self._stream = spaces, streams, Stream(0)
        self._bounds = Bounds(spaces.observations, notes)
        self._reader: VectorMasks | None = None
        self._same_step = self.mode is AutoresetMode.SAME_STEP
        self._everywhere = np.ones(self.count, bool)

    def reset(self, seed: int) -> None:
        """Begin an episode everywhere."""
        self._stream = Stream(seed)
        with _ON_RESET:
            for layer in layers(self.env):
                for number, name in enumerate(SPACES):
                    if (space := getattr(layer, name, None)) is not None:
                        space.seed(seed + number + 1)
            outcome = self._call(lambda: self.env.reset(seed=seed))
            if not (isinstance(outcome, tuple | list) and isinstance(outcome[-1], Mapping)):
                raise InputError("reset must return (observations, info)")
            observations, info = outcome
            self.rows = self._encode(observations)
            self.resetting, self.n_resetting = ~self._everywhere, 0
            self._reader = self._reader or VectorMasks(self.env, self._spaces, info)
            self.masks = self._masks(info, self.rows, self._everywhere)

    def reset_some(self, chosen: Array) -> None:
        """Begin an episode in these. Only if it `resets_some`."""
        with _ON_RESET:
            options = {"reset_mask": chosen.copy()}
            observations, info = self._call(lambda: self.env.reset(options=options))
            rows = self._encode(observations)
            if not np.array_equal(rows[~chosen], self.rows[~chosen]):
                raise InputError(
                    'reset(options={"reset_mask": mask}) changed environments outside the mask, '
                    "and with autoreset disabled it must not"
                )
            self.rows, self.resetting = rows, self.resetting & ~chosen
            self.n_resetting = int(np.count_nonzero(self.resetting))
            if self.masks is not None and (masks := self._masks(info, rows, chosen)) is not None:
                self.masks = np.where(chosen[:, None], masks, self.masks)

    def step(self, actions: Array) -> Outcome:
        """With a learner action for each environment."""
        with _IN_A_STEP:
            outcome = self._call(self.env.step, self._spaces.actions.decode_batch(actions))
            if len(outcome) != 5:
                raise InputError(
                    "step must return (observations, rewards, terminated, truncated, info)"
                )
            rewards, info = finite_rewards(outcome[1], self.count), outcome[4] or {}
            terminated, truncated = flags(outcome[2], self.count), flags(outcome[3], self.count)
            if n_ended := int(np.count_nonzero(ended := terminated | truncated)):
                truncated = ended ^ terminated
            before, self.rows = self.rows, self._encode(outcome[0])
            if self._same_step:
                self.masks = self._masks(info, self.rows, self._everywhere)
                successors, masks, info = self._final(info, ended, terminated, before)
            else:
                self._check_resets(rewards, ended, info)
                successors, self.resetting, self.n_resetting = self.rows, ended, n_ended
                needed = ~ended if n_ended else self._everywhere
                masks = self.masks = self._masks(info, self.rows, needed)
            if masks is not None:
                masks = masks | terminated[:, None]
        if n_ended and self.resets_some and not self._same_step:
            # The reset may clear the very arrays that the info holds.
            info = {key: v.copy() if isinstance(v, np.ndarray) else v for key, v in info.items()}
            self.reset_some(ended)
        any_ended = ended if n_ended else None
        return Outcome(rewards, terminated, truncated, any_ended, successors, masks, info)

    def idle_actions(self) -> Array:
        """An allowed action for each environment, for those whose step is of no interest."""
        decoder, masks = self._spaces.actions, self.masks
        actions = np.zeros((self.count, decoder.width), decoder.dtype)
        if masks is not None:
            for column, block in zip(decoder.choice_columns, decoder.blocks, strict=True):
                actions[:, column] = masks[:, block].argmax(axis=1)
        return actions.reshape(self.count, *decoder.shape)

    def _check_resets(self, rewards: Array, ended: Array, info: Mapping[str, Any]) -> None:
        """A wrong mode would join the end of an episode to the start of the next."""
        if "final_obs" in info:
            raise InputError(f"its info has final_obs, so it resets in the same step. {MODES}")
        # A wrapper may shift the reward of a reset.
        if self.n_resetting and (
            np.count_nonzero(ended & self.resetting)
            or (self.env.unwrapped is self.env and np.count_nonzero(rewards[self.resetting]))
        ):
            raise InputError(
                "the step after an episode's end gave a reward or another end, where next-step "
                f"autoreset only resets. {MODES}"
            )

    def _final(
        self, info: Mapping[str, Any], ended: Array, terminated: Array, before: Array
    ) -> tuple[Array, Array | None, Mapping[str, Any]]:
        """The last states, their masks and their info, when the step has reset already."""
        if not ended.any():
            return self.rows, self.masks, info
        successors, final = self.rows.copy(), info.get("final_obs")
        if final is None and (ended & ~terminated).any():
            raise InputError(
                'it truncated an episode and reset in the same step, with no info["final_obs"] '
                "to give the last observation"
            )
        if final is None:
            successors[ended] = before[ended]  # Nothing is bootstrapped from a termination.
        elif isinstance(final, list) or getattr(final, "dtype", None) == object:  # noqa: E721
            for at in np.flatnonzero(ended).tolist():
                self._bounds.write(final[at], successors, at)
        else:
            successors[ended] = self._bounds.encode_batch(_selected(final, ended))
        last = info.get("final_info")
        masks = self._masks(last or {}, successors, ~self._everywhere, live=False)
        if masks is not None and self.masks is not None:
            masks = np.where(ended[:, None], masks, self.masks)
        return successors, masks, info if last is None else last

    def _encode(self, observations: Any) -> Array:
        rows = self._bounds.encode_batch(observations)
        if len(rows) != self.count:
            raise InputError(f"it gave {len(rows)} observations, for {self.count} environments")
        return rows

    def _masks(
        self, info: Mapping[str, Any], rows: Array, needed: Array, live: bool = True
    ) -> Array | None:
        assert self._reader is not None
        if info:
            self._reader.refuse_new(info)
        return self._reader.read(info, rows, needed, live) if self._reader.present else None

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._streams.active:
            return self._streams.call(self._stream, function, *arguments)
        return function(*arguments)


def _selected(batch: Any, chosen: Array) -> Any:
    if isinstance(batch, Mapping):
        return {key: _selected(item, chosen) for key, item in batch.items() if key[:1] != "_"}
    if isinstance(batch, tuple):
        return tuple(_selected(item, chosen) for item in batch)
    return np.asarray(batch)[chosen]
