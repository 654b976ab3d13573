"""The two distributions: what the learner drew, and what its policy meets when it is evaluated."""

import copy
from dataclasses import dataclass

import numpy as np

from zoo_core import Dataset, Transitions
from zoo_core.arrays import Array, Tree
from zoo_core.experience import effective_horizon
from zoo_core.runs import Plan
from zoo_core.spaces import Spaces

SAMPLE_SIZE, LATEST = 2048, 256
RECORDED_STEPS, RECORDED_SLOTS = 5000, 10
MOST_COUNTED_PAIRS = 10**6


def affordable(count: int, spaces: Spaces) -> int:
    """`count` rows, or fewer where a row is as large as a picture."""
    return max(count * 500 // max(spaces.observations.width, 500), 16)


class TrainingData:
    """A uniform sample of every transition drawn; in a finite problem, also a count of each pair.

    Each transition is kept with probability `1 / stride`. When the sample is full, half of it goes
    and the stride doubles. All that changes lies in `state`, a plain tree for the checkpoint.
    """

    def __init__(self, plan: Plan, state: dict[str, Tree], exact: bool) -> None:
        self.plan = plan
        self.state = state
        spaces = plan.spaces
        if not state:
            state |= {"drawn": 0, "kept": 0, "stride": 1, "sample": {}}
            state["positions"] = np.arange(affordable(SAMPLE_SIZE, spaces))
            shape = (spaces.observations.n_states or 0, spaces.actions.n_actions)
            countable = (
                spaces.actions.sort == "discrete" and 0 < np.prod(shape) <= MOST_COUNTED_PAIRS
            )
            state["counts"] = np.zeros(shape, np.int64) if countable else None
        self.counts: Array | None = state["counts"]
        self._counts_suffice = self.counts is not None and exact

    def add(self, batch: Transitions) -> None:
        """Take note of a batch. This is on the learner's path, and takes microseconds."""
        state, first = self.state, self.state["drawn"]
        state["drawn"] += len(batch)
        if self.counts is not None:
            states = self.plan.spaces.observations.indices(batch.observations)
            pairs = states.astype(int, copy=False) * self.counts.shape[1] + batch.actions
            np.add.at(self.counts.reshape(-1), pairs.astype(int, copy=False), 1)
        if self._counts_suffice:
            return
        if batch.memories is not None:
            state["latest"] = copy.deepcopy(
                some(batch, affordable(LATEST, self.plan.spaces)).arrays()
            )
        while state["positions"][state["kept"]] < state["drawn"]:
            positions, sample = state["positions"], state["sample"]
            room = slice(state["kept"], int(positions.searchsorted(state["drawn"])))
            chosen = positions[room] - first
            for name, array in batch.arrays().items():
                if name not in sample:
                    sample[name] = np.ones((len(positions), *array.shape[1:]), array.dtype)
                sample[name][room] = array[chosen]
            state["kept"] = room.stop
            if room.stop == len(positions):
                self._halve()

    def _halve(self) -> None:
        state, positions = self.state, self.state["positions"]
        rng, half = self.plan.rng("diagnosis", state["stride"]), len(positions) // 2
        state["kept"], state["stride"] = half, 2 * state["stride"]
        staying, last = np.sort(rng.permutation(len(positions))[:half]), positions[-1]
        for array in (positions, *state["sample"].values()):
            array[:half] = array[staying]
        positions[half:] = last + rng.geometric(1 / state["stride"], len(positions) - half).cumsum()

    @property
    def latest(self) -> Transitions | None:
        """With memory, some of the last batch: older memories mean nothing to today's policy."""
        return Transitions(**self.state["latest"]) if "latest" in self.state else None

    @property
    def sample(self) -> Transitions | None:
        """The kept transitions, in the order in which they were drawn."""
        kept = self.state["kept"]
        return Transitions(**self.state["sample"])[:kept] if kept else None


@dataclass(frozen=True)
class Played:
    """The episodes of an evaluation."""

    episodes: Dataset
    """The first steps of some. Those that the record cuts short end truncated."""
    starts: Transitions
    """The first step of each."""
    earned: Array
    """The discounted return of each, to its very end."""
    beyond: Array
    """What it would add after a time limit, if its mean reward went on."""


class EvaluationRecorder:
    """A spectator that records an evaluation, so that its episodes need not be played again."""

    def __init__(self, plan: Plan) -> None:
        self.spaces, self.discount = plan.spaces, plan.discount
        self._horizon = effective_horizon(plan.discount, plan.mdp.episode_limit if plan.mdp else 0)
        self._room = affordable(RECORDED_STEPS, plan.spaces)
        self._rounds: list[tuple[Array, Transitions]] = []
        self._waves: list[tuple[Transitions, Array]] = []
        self._count = self._time = self._running = 0

    def __call__(self, slots: Array, steps: Transitions) -> None:
        """Record one round, of as many slots as leave room for episodes of some length."""
        if self._count < self._room and (kept := slots < RECORDED_SLOTS).any():
            self._rounds.append((slots, steps) if kept.all() else (slots[kept], steps[kept]))
            self._count += len(self._rounds[-1][0])
        if not self._running:  # The episodes of a wave begin together.
            self._time, self._running = 0, len(slots)
            self._sums = np.zeros((3, len(slots)))
            if sum(len(starts) for starts, _ in self._waves) < self._room:
                self._waves.append((steps, self._sums))
        earned, total, beyond = self._sums
        earned[slots] += self.discount**self._time * steps.rewards
        total[slots] += steps.rewards
        self._time += 1
        if ended := np.count_nonzero(steps.ended):
            self._running, cut = self._running - int(ended), slots[steps.ended & ~steps.terminated]
            beyond[cut] = self.discount**self._time * self._horizon * total[cut] / self._time

    def take(self) -> Played | None:
        """The episodes since the last call."""
        rounds, waves = self._rounds, self._waves
        self._rounds, self._waves, self._count, self._running = [], [], 0, 0
        if not rounds:
            return None
        slots, batches = zip(*rounds, strict=True)
        owners = np.unique(np.concatenate(slots), return_inverse=True)[1]
        episodes = Dataset(Transitions.concatenate(batches).by_trajectory(owners), self.spaces)
        starts, sums = zip(*waves, strict=True)
        earned, _, beyond = np.hstack(sums)
        return Played(episodes, Transitions.concatenate(starts), earned, beyond)


def some(steps: Transitions, count: int) -> Transitions:
    """At most `count` transitions, evenly spread and with no period that the data could share."""
    if len(steps) <= count:
        return steps
    golden_ratio = (5**0.5 - 1) / 2
    spots = np.arange(count) + np.arange(count) * golden_ratio % 1
    return steps[(spots * len(steps) / count).astype(int)]
