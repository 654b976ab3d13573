"""A generative MDP in rows and learner actions, and episodes of it that are stepped in batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core.arrays import Array, Rng, Tree, all_finite
from zoo_core.envs.environments import Environments, Setup
from zoo_core.envs.global_generators import Stream, Streams
from zoo_core.envs.transitions import Transitions
from zoo_core.errors import EnvironmentFault, InputError, cause_of
from zoo_core.mdp import GenerativeMDP
from zoo_core.spaces.bounds import Bounds
from zoo_core.spaces.masks import ObservedMasks


class Simulator:
    """Calls a generative MDP, and holds it to its contract."""

    def __init__(self, mdp: GenerativeMDP, rng: Rng, streams: Streams, notes: list[str]) -> None:
        self._mdp, self._rng, self._streams, self._spaces = mdp, rng, streams, mdp.spaces
        self._encode = Bounds(mdp.spaces.observations, notes).encode_batch
        self._observed = ObservedMasks.of(mdp.spaces)

    def starts(self, count: int) -> Array:
        """States in which episodes begin."""
        with _FAULTS:
            return self._rows(self._call(self._mdp.sample_starts, count), count)

    def states(self, count: int) -> Array:
        """Non-terminal states spread over the whole space."""
        with _FAULTS:
            return self._encode(self._call(self._mdp.sample_states, count))

    def masks(self, states: Array) -> Array | None:
        """The allowed actions, if some are not."""
        with _FAULTS:
            return self._masks(states, None)

    def step(self, states: Array, actions: Array, masks: Array | None) -> Transitions:
        """One transition for each pair. `masks` are those of the states."""
        spaces, count = self._spaces, len(states)
        with _FAULTS:
            pairs = spaces.observations.decode_batch(states), spaces.actions.decode_batch(actions)
            successors, rewards, terminated = self._call(self._mdp.transition, *pairs)
            next_states = self._rows(successors, count)
            rewards, terminated = finite_rewards(rewards, count), flags(terminated, count)
            next_masks = None if masks is None else self._masks(next_states, terminated)
        truncated = np.zeros(count, bool)
        return Transitions(
            states, actions, rewards, next_states, terminated, truncated, masks, next_masks
        )

    def _rows(self, states: Any, count: int) -> Array:
        rows = self._encode(states)
        if len(rows) != count:
            raise InputError(f"it gave {len(rows)} states, not {count}")
        return rows

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        streams = self._streams
        if not streams.active:
            return method(*arguments, self._rng)
        with streams.scope():
            return streams.call(Stream(streams.seed + streams.calls), method, *arguments, self._rng)

    def _masks(self, states: Array, terminal: Array | None) -> Array | None:
        decoder = self._spaces.actions
        given = self._mdp.action_masks(self._spaces.observations.decode_batch(states))
        masks = None if self._observed is None else self._observed(states)
        if given is not None and decoder.n_actions:
            allowed = decoder.read_masks(given, "action_masks()")
            if len(allowed) != len(states):
                raise InputError(f"action_masks() gave {len(allowed)} for {len(states)} states")
            masks = allowed if masks is None else masks & allowed
        if masks is not None:
            if terminal is not None:
                masks[terminal] = True
            if decoder.dead_ends(masks).any():
                raise InputError("a mask allows no action, in a state that is not terminal")
        return masks


def finite_rewards(given: Any, count: int) -> Array:
    """A batch of rewards, as a copy."""
    rewards = _one_each(given, count, np.float64, "rewards")
    if not all_finite(rewards):
        raise InputError(f"reward is {rewards[~np.isfinite(rewards)][0]}")
    return rewards


def flags(given: Any, count: int) -> Array:
    """A batch of terminations or truncations, as a copy."""
    return _one_each(given, count, bool, "terminations or truncations")


def _one_each(given: Any, count: int, dtype: type, what: str) -> Array:
    values: Array = np.asarray(given).astype(dtype)
    if values.size != count:
        raise InputError(f"its {what} have shape {values.shape}, not ({count},)")
    return values if values.ndim == 1 else values.reshape(count)


@dataclass(frozen=True)
class Faults:
    """Within it, an exception is the fault of the user's code."""

    message: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            raise EnvironmentFault(f"{self.message}: {cause_of(error)}") from error


_FAULTS = Faults("The generative model failed")


class Generated(Environments):
    """A round is one call of `transition`. States are observations, so no replay is needed."""

    def __init__(self, setup: Setup, count: int) -> None:
        super().__init__(setup, count)
        assert isinstance(setup.mdp, GenerativeMDP)
        self._simulator = Simulator(setup.mdp, setup.rng, setup.streams, setup.notes)
        self._slots = np.arange(count)
        self._lengths, self._totals = np.zeros(count, np.int64), np.zeros(count)

    def restart(self, count: int | None = None) -> None:
        """Draw starts."""
        self._begin(self._slots)

    def step(self, batch: Transitions, start: int, running: Array | None = None) -> None:
        """Draw a transition in each."""
        slots, setup = self._slots if running is None else running, self.setup
        rows, masks = start + slots, None if self.masks is None else self.masks[slots]
        steps = self._simulator.step(self.observations[slots], batch.actions[rows], masks)
        self._lengths[slots] += 1
        self._totals[slots] += steps.rewards
        steps.truncated = (self._lengths[slots] >= setup.limit) & ~steps.terminated
        batch.rewards[rows] = steps.rewards
        batch.next_observations[rows] = self.observations[slots] = steps.next_observations
        if self.masks is not None and batch.next_masks is not None:
            batch.next_masks[rows] = self.masks[slots] = steps.next_masks
        if len(ended := slots[steps.ended]):
            batch.terminated[rows], batch.truncated[rows] = steps.terminated, steps.truncated
            setup.tally.returns += self._totals[ended].tolist()
            setup.tally.lengths += self._lengths[ended].tolist()
            if setup.replayable:
                self._begin(ended)

    def _begin(self, slots: Array) -> None:
        self.observations[slots] = starts = self._simulator.starts(len(slots))
        self._lengths[slots], self._totals[slots] = 0, 0.0
        masks = self._simulator.masks(starts)
        if len(slots) == self.count:
            self.masks = masks
        elif self.masks is not None:
            self.masks[slots] = masks

    def position(self) -> dict[str, Tree]:
        """The states themselves."""
        arrays = {"states": self.observations, "lengths": self._lengths, "totals": self._totals}
        return {"batch": {name: array.copy() for name, array in arrays.items()}}

    def replay(self, position: Mapping[str, Tree]) -> Sequence[int]:
        """Take the states back."""
        kept = position["batch"]
        self.observations[:] = kept["states"]
        self._lengths[:], self._totals[:] = kept["lengths"], kept["totals"]
        self.masks = self._simulator.masks(self.observations)
        return []
