"""The slots of a `VectorEnv`: a round is one of its steps, and a few array operations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.envs.environments import NUMBERS, Environments, Setup
from zoo_core.envs.global_generators import seeded
from zoo_core.envs.transitions import Transitions
from zoo_core.envs.vector_adapter import Outcome, VectorAdapter
from zoo_core.envs.vector_mdp import VectorMDP
from zoo_core.errors import EnvironmentFault, cause_of

FEWEST_ROUNDS = 2000
EPISODES_TO_REPLAY, EPISODES_IF_LARGE, LARGE = 10, 3, 2**26
"""A resume replays the actions since the last seed. So all start from a new one after so many
times the longest episode, or after fewer once those actions take `LARGE` bytes."""


class Batched(Environments):
    """A slot for each of its environments.

    With next-step autoreset, an environment spends a round on its reset, which is no transition.
    Its slot then stands in for another: it repeats that one's step, as a record that stops there.
    """

    def __init__(self, setup: Setup, count: int) -> None:
        super().__init__(setup, count)
        assert isinstance(setup.mdp, VectorMDP)
        try:
            with seeded(setup.streams.seed - 1):
                env = setup.mdp.make_vector_env(count)
        except Exception as error:
            cause = cause_of(error)
            raise EnvironmentFault(f"The environments failed when made: {cause}") from error
        self._envs = VectorAdapter(env, setup.mdp.spaces, setup.streams, setup.notes)
        self._lengths, self._totals = np.zeros(count, np.int64), np.zeros(count)
        self._actions = bytearray()
        """Of every round since the last seed."""
        self._seed = self._rounds = self._longest = 0

    def restart(self, count: int | None = None) -> None:
        """All of them, from one new seed."""
        self._reset(self.setup.new_seed())
        self._show()

    def step(self, batch: Transitions, start: int, running: Array | None = None) -> None:
        """One step of the environments."""
        rows, shown, count = slice(start, start + self.count), self.shown, self.count
        actions = batch.actions[rows]
        counted = None
        if running is not None:
            counted = np.zeros(count, bool)
            counted[running] = True
        outcome = self._round(self._filled(actions, counted), counted)
        at: Any = slice(None) if shown is None else shown
        batch.rewards[rows] = outcome.rewards[at]
        batch.next_observations[rows] = outcome.successors[at]
        batch.terminated[rows], batch.truncated[rows] = (
            outcome.terminated[at],
            outcome.truncated[at],
        )
        if batch.next_masks is not None and outcome.masks is not None:
            batch.next_masks[rows] = outcome.masks[at]
        if shown is not None:
            actions[:] = actions[shown]
            batch.truncated[rows] |= (shown != np.arange(count)) & ~batch.terminated[rows]
        self._show()

    def _filled(self, actions: Array, counted: Array | None) -> Array:
        """An allowed action for every environment."""
        envs = self._envs
        if counted is None and envs.masks is None:
            return actions
        filled, own = envs.idle_actions(), ~envs.resetting
        own = own if counted is None else own & counted
        filled[own] = actions[own]
        return filled

    def _round(self, actions: Array, counted: Array | None) -> Outcome:
        """Step, end the episodes that are due, and leave at least one slot ready to act."""
        envs, lengths = self._envs, self._lengths
        if self.setup.replayable:
            self._actions += actions.tobytes()
        self._rounds += 1
        live, outcome = ~envs.resetting, envs.step(actions)
        lengths += live
        self._totals += outcome.rewards * live
        self._longest = max(self._longest, int(lengths.max()))
        ended = outcome.terminated | outcome.truncated
        overdue = (lengths >= self.setup.limit) & ~ended
        if (finished := ended | overdue).any():
            self._tally(finished if counted is None else finished & counted, outcome.info)
            lengths[finished], self._totals[finished] = 0, 0.0
        if (cut := overdue.any()) and envs.resets_some:
            outcome.truncated |= overdue
            envs.reset_some(overdue)
        elif cut or self._needs_a_seed():
            outcome.truncated = ~outcome.terminated
            self._reset(int(np.random.default_rng(self._seed).integers(2**31)))
        if self.setup.replayable and envs.resetting.all():
            envs.step(envs.idle_actions())
        return outcome

    def _needs_a_seed(self) -> bool:
        if len(self._actions) > LARGE:
            return self._rounds >= EPISODES_IF_LARGE * self._longest
        return self._rounds >= max(FEWEST_ROUNDS, EPISODES_TO_REPLAY * self._longest)

    def _tally(self, finished: Array, info: Mapping[str, Any]) -> None:
        tally, slots = self.setup.tally, np.flatnonzero(finished)
        tally.returns += self._totals[slots].tolist()
        tally.lengths += self._lengths[slots].tolist()
        for key, values in info.items():
            is_flag = str(key).startswith("_") and key[1:] in info
            if not is_flag and getattr(values, "shape", None) == finished.shape:
                given = np.asarray(info.get(f"_{key}", finished))[slots]
                chosen = np.asarray(values)[slots[given]].tolist()
                tally.add_info(key, [float(x) for x in chosen if isinstance(x, NUMBERS)])

    def _reset(self, seed: int) -> None:
        self._envs.reset(seed)
        self._seed, self._rounds, self._longest = seed, 0, 0
        self._lengths[:], self._totals[:] = 0, 0.0
        self._actions.clear()

    def _show(self) -> None:
        envs, waiting = self._envs, self._envs.resetting
        self.shown = None
        if waiting.any() and not waiting.all():
            live, idle = np.flatnonzero(~waiting), np.flatnonzero(waiting)
            self.shown = np.arange(self.count)
            self.shown[idle] = live[(idle + self._rounds) % len(live)]
        at: Any = slice(None) if self.shown is None else self.shown
        self.observations[:] = envs.rows[at]
        self.masks = None if envs.masks is None else envs.masks[at]

    def position(self) -> dict[str, Tree]:
        """The last seed, and the actions since."""
        decoder = self.setup.mdp.spaces.actions
        actions = np.frombuffer(bytes(self._actions), decoder.dtype)
        place = {"observations": self.observations.copy(), "totals": self._totals.copy()}
        shape = (-1, self._envs.count, *decoder.shape)
        return {"batch": {"seed": self._seed, "actions": actions.reshape(shape)} | place}

    def replay(self, position: Mapping[str, Tree]) -> Sequence[int]:
        """All repeat themselves, or all start anew."""
        kept = position["batch"]
        self._reset(kept["seed"])
        try:
            for actions in kept["actions"]:
                if self._forbids(actions):
                    break
                self._round(actions, np.zeros(self.count, bool))
            self._show()
            same = np.array_equal(self.observations, kept["observations"])
            if same and np.array_equal(self._totals, kept["totals"]):
                return []
        except EnvironmentFault:
            pass  # They took these actions before, so they are somewhere else by now.
        self.restart()
        return range(self.count)

    def _forbids(self, actions: Array) -> bool:
        masks, decoder = self._envs.masks, self.setup.mdp.spaces.actions
        return masks is not None and not np.take_along_axis(masks, decoder.slots(actions), 1).all()

    def close(self) -> None:
        """Close the `VectorEnv`."""
        self._envs.env.close()
