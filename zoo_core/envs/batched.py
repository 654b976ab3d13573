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
        self._starts, self._totals = np.zeros(count, np.int64), np.zeros(count)
        """For each episode, the rounds before it began and its return so far."""
        self._actions = bytearray()
        """Of every round since the last seed."""
        self._seed = self._rounds = self._longest = self._oldest = 0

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
        batch.rewards[rows], batch.next_observations[rows] = outcome.rewards, outcome.successors
        batch.terminated[rows], batch.truncated[rows] = outcome.terminated, outcome.truncated
        if batch.next_masks is not None and outcome.masks is not None:
            batch.next_masks[rows] = outcome.masks
        if shown is not None:
            idle, models = start + self._idle, start + shown[self._idle]
            for array in (batch.actions, batch.rewards, batch.next_observations, batch.next_masks):
                if array is not None:
                    array[idle] = array[models]
            batch.terminated[idle] = terminated = batch.terminated[models]
            batch.truncated[idle] = ~terminated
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
        envs, limit = self._envs, self.setup.limit
        if self.setup.replayable:
            self._actions += actions.tobytes()
        self._rounds += 1
        waiting, outcome = envs.resetting if envs.n_resetting else None, envs.step(actions)
        self._totals += outcome.rewards
        if waiting is not None:
            self._begin(waiting)
        self._longest = max(self._longest, longest := self._rounds - self._oldest)
        finished, cut = outcome.ended, False
        if longest >= limit:
            due = self._rounds - self._starts >= limit
            overdue = due if finished is None else due & ~finished
            finished, cut = due if finished is None else due | finished, bool(overdue.any())
        if finished is not None:
            self._tally(finished if counted is None else finished & counted, outcome.info)
            self._begin(finished)
        if cut and envs.resets_some:
            outcome.truncated |= overdue
            envs.reset_some(overdue)
        elif cut or self._needs_a_seed():
            outcome.truncated = ~outcome.terminated
            self._reset(int(np.random.default_rng(self._seed).integers(2**31)))
        if self.setup.replayable and envs.n_resetting == self.count:
            envs.step(envs.idle_actions())
        return outcome

    def _begin(self, slots: Array | slice) -> None:
        self._starts[slots], self._totals[slots] = self._rounds, 0.0
        self._oldest = int(self._starts[self._starts.argmin()])

    def _needs_a_seed(self) -> bool:
        if len(self._actions) > LARGE:
            return self._rounds >= EPISODES_IF_LARGE * self._longest
        return self._rounds >= max(FEWEST_ROUNDS, EPISODES_TO_REPLAY * self._longest)

    def _tally(self, finished: Array, info: Mapping[str, Any]) -> None:
        tally, slots = self.setup.tally, finished.nonzero()[0]
        tally.returns += self._totals[slots].tolist()
        tally.lengths += (self._rounds - self._starts[slots]).tolist()
        for key, values in info.items():
            is_flag = str(key).startswith("_") and key[1:] in info
            if not is_flag and getattr(values, "shape", None) == finished.shape:
                given = np.asarray(info.get(f"_{key}", finished))[slots]
                chosen = np.asarray(values)[slots[given]].tolist()
                tally.add_info(key, [float(x) for x in chosen if isinstance(x, NUMBERS)])

    def _reset(self, seed: int) -> None:
        self._envs.reset(seed)
        self._seed, self._rounds, self._longest = seed, 0, 0
        self._begin(slice(None))
        self._actions.clear()

    def _show(self) -> None:
        envs, waiting = self._envs, self._envs.resetting
        self.observations[...], self.masks, self.shown = envs.rows, envs.masks, None
        if 0 < envs.n_resetting < self.count:
            (live,), (self._idle,) = (~waiting).nonzero(), waiting.nonzero()
            self.shown = np.arange(self.count)
            self.shown[self._idle] = models = live[(self._idle + self._rounds) % len(live)]
            self.observations[self._idle] = envs.rows[models]
            self.masks = None if envs.masks is None else envs.masks[self.shown]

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
