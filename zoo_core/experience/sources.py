"""What a learner may draw on. It gets one view of the MDP, which counts every sample."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from zoo_core.arrays import Array, Rng, Tree
from zoo_core.envs.generated import Simulator
from zoo_core.envs.global_generators import Streams, seed_beside
from zoo_core.envs.transitions import Transitions
from zoo_core.envs.translation import find_policy
from zoo_core.errors import BudgetSpent, InputError
from zoo_core.experience.dataset import Dataset
from zoo_core.experience.episode_fingerprints import EpisodeFingerprints
from zoo_core.experience.exploration import Actor
from zoo_core.experience.horizons import effective_horizon
from zoo_core.experience.sharing import min_episodes
from zoo_core.mdp import EPISODE_CAP, MDP, GenerativeMDP, TabularMDP
from zoo_core.memory import require_no_memory
from zoo_core.plugin import Access, Budget
from zoo_core.policy import Policy
from zoo_core.spaces.masks import KnownMasks, ObservedMasks
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.migrations import added
from zoo_core.storage.parts import Stateful

PROBE_ROWS, PROBE_NUMBERS = 64, 2**14


class Source(Stateful):
    """The facts that every learner gets, the budget, and samples.

    A learner that works with several kinds of access need not know which it has. It calls `open`
    in its constructor, and then `draw` or `trajectories` until the source is `exhausted`.
    """

    access: ClassVar[Access]
    fixed: ClassVar[bool] = False
    """Whether it holds all that it ever will, as a log and a model do."""
    interactive: ClassVar[bool] = False
    """Whether the learner's actions decide which states it sees, so that it has to explore."""
    remembers: ClassVar[tuple[str, ...]] = (
        "steps",
        "iterations",
        "known_masks",
        "notes",
        "_streams",
        "largest_reward",
    )
    migrations: ClassVar = {
        "notes-and-streams": added(notes=[], _streams=Streams(0).state()),
        "largest-reward": added(largest_reward=0.0),
    }

    def __init__(
        self, spaces: Spaces, mdp: MDP | None, discount: float, budget: Budget, device: str = "cpu"
    ) -> None:
        self.spaces = spaces
        self.discount = discount
        self.budget = budget
        self.device = device
        self.steps = 0
        """Transitions drawn so far."""
        self.iterations = 0
        """Calls of `Learner.step` completed so far."""
        self.n_envs = 1
        """How many trajectories `draw` interleaves."""
        self.log: Transitions | None = None
        """The transitions of a dataset, if that is the source."""
        self.min_episodes = 1
        """What a policy keeps of a log should come from at least this many of its episodes."""
        self.reward_range = mdp.reward_range if mdp else None
        self.episode_limit = mdp.episode_limit if mdp else None
        self.longest_episode = 0 if self.episode_limit == EPISODE_CAP else self.episode_limit or 0
        """The steps of a log's longest episode, or the MDP's own limit; 0 if it states none."""
        self.deadline = spaces.observations.deadline
        """The step at which every episode terminates, if the MDP was given one."""
        self.horizon = self._within_deadline(effective_horizon(discount, self.episode_limit or 0))
        """The effective horizon, 1 / (1 - γ), which is finite also with no discount."""
        self.largest_reward = 0.0
        """The size of the largest reward that was drawn."""
        self.finished_returns: list[float] = []
        """The returns of the online episodes that ended in this iteration."""
        self.memory: Array | None = None
        """Online, for an actor with memory: a row for each environment. See `remember`."""
        self._recent: tuple[Any, ...] = ()
        self.known_masks: KnownMasks | None = None
        if isinstance(mdp, TabularMDP) and mdp.model.masks is not None:
            self.known_masks = KnownMasks(spaces.observations, mdp.model.masks.copy())
        elif ObservedMasks.of(spaces):
            self.known_masks = KnownMasks.empty(spaces)
        self._streams = Streams(0)
        self.notes: list[str] = []
        """Sentences for the run's summary."""
        self.watchers: list[Callable[[Transitions], None]] = []
        """Called with each batch that the learner draws. They must not change it."""
        self.episode_fingerprints: list[EpisodeFingerprints] = []
        """The logged episodes behind the policies that the learner asked for."""
        self.loaded: dict[str, Policy] = {}
        """The saved policies among those, by name. A run keeps a copy of each, to resume with."""
        self.load_policy: Callable[[str], Policy] = _unknown
        """How to open a saved policy. A run sets it."""
        self._log_notes: Mapping[str, Tree] | None = None
        self._named: Callable[[], Mapping[str, Policy]] = mdp.policies if mdp else dict

    def _within_deadline(self, horizon: float) -> float:
        return min(horizon, self.deadline or horizon)

    @property
    def remaining(self) -> int:
        """How many more transitions may be drawn."""
        return sys.maxsize if self.budget.steps is None else max(self.budget.steps - self.steps, 0)

    @property
    def exhausted(self) -> bool:
        """Whether no new samples can come: the data are fixed, or the budget is spent."""
        return self.fixed or self.remaining < (self.n_envs or 1)

    def open(self, n_envs: int = 1) -> int:
        """Start up to `n_envs` environments, if the source has any. Gives `self.n_envs`."""
        return self.n_envs

    def draw(self, actor: Actor, count: int, *, episodes: int | None = None) -> Transitions:
        """About `count` transitions of `actor`, or that many `episodes`, as the budget allows.

        Environments go on from where they are. A generative model takes one step from states all
        over the space, or plays `episodes` from their start. A log gives all of itself, whatever
        is asked. With no budget left, the run ends.
        """
        return self.log or self._draw(actor, count, episodes)[0]

    def trajectories(self, actor: Actor, count: int, *, episodes: int | None = None) -> Transitions:
        """As `draw`, but one trajectory after another, each in order and ending in `ended`."""
        return self.log or Transitions.by_trajectory(*self._draw(actor, count, episodes))

    def _draw(self, actor: Actor, count: int, episodes: int | None) -> tuple[Transitions, Array]:
        """New transitions, and the number of the trajectory that each belongs to."""
        raise TypeError(f"{self.access} access gives no samples")

    def current_states(self) -> tuple[Array, Array | None]:
        """The row and the masks of each open environment, for checks before the first step."""
        return Transitions.empty(0, self.spaces).observations, None

    def sample_observations(self, count: int, rng: Rng) -> Array:
        """Rows that show where states lie, to scale features to: about `count`, or all there are.

        Online they cost random steps, up to a tenth of the budget, so ask in the first `step`.
        """
        return self.spaces.observations.rows()

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, for schedules."""
        steps = None if self.fixed else self.budget.steps
        shares = ((self.steps, steps), (self.iterations, self.budget.iterations))
        return min(max((done / limit for done, limit in shares if limit), default=0.0), 1.0)

    @property
    def largest_value(self) -> float:
        """A bound on the size of any value, from the rewards declared or drawn so far."""
        reward = max([self.largest_reward, *map(abs, self.reward_range or ())]) or 1.0
        # With no discount and no end, values rightly grow with experience.
        return reward * max(self.horizon, self.steps * (self.discount == 1))

    def probe(self) -> list[Any]:
        """A few rows, their masks, actions and memories, spread over what was drawn last."""
        total = len(self._recent[0]) if self._recent else 0
        count = min(max(PROBE_NUMBERS // self.spaces.observations.width, 4), PROBE_ROWS, total)
        at = np.arange(count) * total // max(count, 1)
        return [each if each is None else each[at] for each in self._recent] if count else []

    @property
    def global_generators(self) -> list[str]:
        """The global random generators that were in use while experience was drawn."""
        return list(self._streams.used)

    def policy(self, name: str | Policy) -> Policy:
        """The policy that a setting names: `uniform`, one of the MDP's own, or a run."""
        named = {**self._named(), **self.loaded}
        policy = find_policy(name, named, self.spaces, self.load_policy, self._log_notes)
        if self.memory is None:
            require_no_memory(policy, "this learner")
        if "algorithm" in policy.origin and not isinstance(name, Policy):
            self.loaded[os.fspath(name)] = policy
        self.episode_fingerprints += policy.origin.get("episode_fingerprints", [])
        return policy

    def count(self, batch: Transitions) -> Transitions:
        """Charge a batch to the budget."""
        self.steps += len(batch)
        self.largest_reward = float(abs(batch.rewards).max(initial=self.largest_reward))
        self._recent = batch.observations, batch.masks, batch.actions, batch.memories
        if batch.masks is not None and batch.next_masks is not None:
            self.known_masks = self.known_masks or KnownMasks.empty(self.spaces)
            going = ~batch.ended
            self.known_masks.record(batch.observations, batch.masks)
            self.known_masks.record(batch.next_observations[going], batch.next_masks[going])
        for watcher in self.watchers:
            watcher(batch)
        return batch

    def restore(self, state: Mapping[str, Tree]) -> None:
        """The notes stay one list, since the environments add to it."""
        notes = self.notes
        super().restore(state)
        notes[:], self.notes = self.notes, notes

    def drain_metrics(self) -> dict[str, float]:
        """The metrics of this iteration's experience. The loop calls it."""
        return {}

    def close(self) -> None:
        """Release what was opened."""


class ModelSource(Source):
    """The whole model of a tabular MDP. Reading it costs no samples."""

    access, fixed = "model", True

    def __init__(
        self, mdp: TabularMDP, discount: float, budget: Budget, device: str = "cpu"
    ) -> None:
        from zoo_core.exact import ALMOST_ONE

        super().__init__(mdp.spaces, mdp, discount, budget, device)
        self.model = mdp.model
        # With no discount, a solve values a policy that never ends as if with this one.
        self.horizon = self._within_deadline(effective_horizon(min(discount, ALMOST_ONE)))
        live = np.flatnonzero(~mdp.model.terminal)
        live, masks = live[:: 1 + len(live) // PROBE_ROWS], mdp.model.masks
        rows = mdp.spaces.observations.rows(live)
        self._recent = rows, None if masks is None else masks[live], None, None


class DatasetSource(Source):
    """A fixed log, and nothing of the environment."""

    access, fixed = "dataset", True

    def __init__(
        self, data: Dataset, mdp: MDP | None, discount: float, budget: Budget, device: str = "cpu"
    ) -> None:
        super().__init__(data.spaces, None, discount, budget, device)
        self._named = mdp.policies if mdp else dict
        self._log_notes = None if mdp else data.notes
        self.data, self.horizon, self.min_episodes = (
            data,
            self._within_deadline(data.horizon(discount)),
            min_episodes(data),
        )
        self.log, self.longest_episode = self.count(data.transitions), int(data.lengths.max())

    def sample_observations(self, count: int, rng: Rng) -> Array:
        """Those of the whole log."""
        return self.data.transitions.observations


class GenerativeSource(Source):
    """Transitions from any state and action, in batches. States are rows."""

    access = "generative"
    remembers = ("_rng",)

    def __init__(
        self, mdp: GenerativeMDP, rng: Rng, discount: float, budget: Budget, device: str = "cpu"
    ) -> None:
        super().__init__(mdp.spaces, mdp, discount, budget, device)
        self._rng = rng
        self._streams = Streams(seed_beside(rng))
        self._simulator = Simulator(mdp, rng, self._streams, self.notes)

    def _draw(self, actor: Actor, count: int, episodes: int | None) -> tuple[Transitions, Array]:
        if self.exhausted:
            raise BudgetSpent
        sample = self.sample_starts if episodes else self.sample_states
        states = sample(min(episodes or count, self.remaining))
        length = (self.episode_limit or EPISODE_CAP) if episodes else 1
        owners, batches = zip(*self.rollouts(actor, states, length), strict=True)
        return Transitions.concatenate(batches), np.concatenate(owners)

    def sample_observations(self, count: int, rng: Rng) -> Array:
        """States from all over the space. Free."""
        return self.sample_states(count)

    def sample_starts(self, count: int) -> Array:
        """States in which episodes begin. Free."""
        return self._simulator.starts(count)

    def sample_states(self, count: int) -> Array:
        """Non-terminal states spread over the whole space. Free."""
        return self._simulator.states(count)

    def masks(self, states: Array) -> Array | None:
        """The allowed actions, if some are not. Free."""
        return self._simulator.masks(states)

    def reseed(self, seed: int) -> None:
        """After the same `seed`, transitions draw the same random numbers."""
        self._rng.bit_generator.state = type(self._rng.bit_generator)(seed).state

    def sample(self, states: Array, actions: Array) -> Transitions:
        """One transition for each pair. Asking for more than `remaining` ends the run."""
        if len(states) > self.remaining or self.remaining == 0:
            raise BudgetSpent
        return self.count(self._simulator.step(states, actions, self.masks(states)))

    def rollouts(
        self, actor: Actor, states: Array, length: int, first: Array | None = None
    ) -> Iterator[tuple[Array, Transitions]]:
        """For each of `length` steps: which rollouts still run, and their transitions.

        They begin with the actions `first`, if given. The budget may cut them short.
        """
        running, masks = np.arange(len(states)), self.masks(states)
        for time in range(length):
            actions = actor(states, masks) if time or first is None else first
            if len(running) > self.remaining:
                return
            batch = self.sample(states, actions)
            yield running, batch
            going = ~batch.terminated
            if not going.any():
                return
            running, states = running[going], batch.next_observations[going]
            masks = None if batch.next_masks is None else batch.next_masks[going]


def _unknown(name: str) -> Policy:
    raise InputError(f"Outside a run, give the policy itself: zoo_core.load_policy({name!r})")
