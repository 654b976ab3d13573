"""Online access: environments that a learner steps, with their episodes restarted for it."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeAlias

import numpy as np

from zoo_core.arrays import Array, Rng, Tree, all_finite, require_memory
from zoo_core.envs.environments import Environments, Setup, Tally, info_means
from zoo_core.envs.global_generators import Streams, seed_beside
from zoo_core.envs.opening import open_batched, open_separate, population, training_size
from zoo_core.envs.separate import Separate
from zoo_core.envs.transitions import Transitions
from zoo_core.envs.vector_mdp import VectorMDP
from zoo_core.errors import BudgetSpent, Diverged, EnvironmentFault
from zoo_core.experience.exploration import Actor
from zoo_core.experience.sources import DatasetSource, GenerativeSource, Source
from zoo_core.mdp import MDP
from zoo_core.plugin import Budget
from zoo_core.policy import Policy
from zoo_core.storage.migrations import added

logger = logging.getLogger("zoo")
FEWER = (
    "This learner does not step the VectorEnv's {:,} environments together, which is slow: each of "
    "its episodes was in one of them, at random."
)


class OnlineSource(Source):
    """Environments side by side. Call `open` once, in the learner's constructor."""

    access, interactive = "online", True
    remembers = ("_rng",)
    migrations: ClassVar = {"memory": added(memory=None), "times": added(times=None)}

    def __init__(
        self,
        mdp: MDP,
        rng: Rng,
        discount: float,
        budget: Budget,
        device: str = "cpu",
        processes: int | None = 1,
    ) -> None:
        super().__init__(mdp.spaces, mdp, discount, budget, device)
        self._rng = rng
        self._streams = Streams(seed_beside(rng))
        self._processes = processes
        tally = Tally(self.finished_returns)
        self._setup = Setup(mdp, rng, self._streams, mdp.episode_limit, self.notes, tally)
        self._envs: Environments | None = None
        self._times: Array | None = None
        self.notes += mdp.notes if isinstance(mdp, VectorMDP) else []
        self.n_envs = 0

    @property
    def observations(self) -> Array:
        """Where each environment is now."""
        return (self._envs or Transitions.empty(0, self.spaces)).observations

    @property
    def masks(self) -> Array | None:
        """What each environment allows now, if the MDP has action masks."""
        return None if self._envs is None else self._envs.masks

    def open(self, n_envs: int = 1, same_starts: bool = False) -> int:
        """Start environments, no more than the budget can step, and say how many.

        With `same_starts` they are never batched, so that they can share their randomness.
        """
        mdp, count = self._setup.mdp, max(min(n_envs, self.remaining), 1)
        self._open(*((count, False) if same_starts else training_size(mdp, count)))
        size = population(mdp)
        if size and isinstance(self._envs, Separate) and FEWER.format(size) not in self.notes:
            self.notes.append(FEWER.format(size))
        self.restart()
        return self.n_envs

    def _open(self, count: int, batched: bool) -> None:
        self.close()
        self.n_envs = count
        if batched:
            self._envs = open_batched(self._setup, count)
        else:
            self._envs = open_separate(self._setup, count, self._processes, self.remaining)
        self.remember(0 if self.memory is None else self.memory.shape[1])
        if self._times is not None:
            self.count_times()

    def count_times(self) -> None:
        """Record in batches, as `times`, the step within each episode. Call it after `open`."""
        self._times = np.zeros(self.n_envs, np.int64)

    def remember(self, size: int) -> None:
        """Keep a `memory` of this size, which an actor reads and then overwrites in place.

        It is zero at the start of each episode. Batches record it as `memories`, and so do
        checkpoints.
        """
        self.memory = np.zeros((self.n_envs, size), np.float32) if size else None

    def actor(self, policy: Policy, rng: Rng) -> Actor:
        """Any policy as an actor. One with memory keeps it in `memory`."""
        if not policy.memory_size:
            return lambda rows, masks: policy.act(rows, masks, rng)
        if self.memory is None or self.memory.shape[1] != policy.memory_size:
            self.remember(policy.memory_size)

        def act(rows: Array, masks: Array | None) -> Array:
            assert self.memory is not None
            actions, self.memory[:] = policy.step(rows, self.memory, masks, rng)
            return actions

        return act

    def restart(self, same_start: bool = False) -> None:
        """Begin a new episode everywhere; with `same_start`, all from one seed."""
        if same_start and not isinstance(self._envs, Separate):
            self._open(self.n_envs, batched=False)
        envs = self._opened()
        with self._streams.scope(self.steps):
            if isinstance(envs, Separate):
                envs.restart(same_start=same_start)
            else:
                envs.restart()
            self._keep_replayable()  # These resets may have shared a generator.
        if self.memory is not None:
            self.memory[:] = 0
        if self._times is not None:
            self._times[:] = 0

    def _draw(self, actor: Actor, count: int, episodes: int | None) -> tuple[Transitions, Array]:
        batch = self.collect(actor, math.ceil(count / (self.n_envs or 1)), episodes=episodes)
        return batch, np.arange(len(batch)) % self.n_envs

    def current_states(self) -> tuple[Array, Array | None]:
        """Where the environments are."""
        return self.observations, self.masks

    def sample_observations(self, count: int, rng: Rng) -> Array:
        """Those that random actions lead to."""
        rounds = min(count, self.remaining // 10) // (self.n_envs or 1)
        if rounds == 0:
            return self.observations[:0]
        sample = self.spaces.actions.sample
        batch = self.collect(lambda rows, masks: sample(len(rows), rng, masks), rounds)
        return batch.next_observations

    def collect(
        self,
        actor: Actor,
        rounds: int,
        *,
        episodes: int | None = None,
        on_round: Callable[[Transitions, int], None] | None = None,
    ) -> Transitions:
        """Step every environment `rounds` times, or as often as the budget allows.

        Environment `i` in round `t` is at position `t * n_envs + i`. It stops early once
        `episodes` have ended. `on_round(batch, position of the round)` sees each round as soon as
        it is written, for learners that update at every step.
        """
        envs, count = self._opened(), self.n_envs
        rounds = min(rounds, self.remaining // count)
        if rounds == 0:
            raise BudgetSpent
        batch = self._allocate(rounds * count)
        enough = None if episodes is None else len(self.finished_returns) + episodes
        last = (rounds - 1) * count
        plain = self.memory is None and self._times is None
        alone = envs.alone(actor, batch) if plain and type(envs) is Separate else None
        with self._streams.scope(self.steps):
            for start in range(0, rounds * count, count):
                if alone is None:
                    self._round(envs, actor, batch, start)
                else:
                    try:
                        alone(start)
                    except EnvironmentFault as fault:
                        raise self._at_step(fault, start) from fault.__cause__
                if enough is not None and len(self.finished_returns) >= enough:
                    last = start
                if start == last:
                    for slot in self._keep_replayable():
                        batch.truncated[start + slot] = not batch.terminated[start + slot]
                if on_round is not None:
                    on_round(batch, start)
                if start == last:
                    break
        return self.count(batch if last + count == len(batch) else batch[np.arange(last + count)])

    @property
    def shown(self) -> Array:
        """For each row that the actor sees now, the environment whose action will be taken.

        That is its own, unless a `VectorEnv` is spending this round on the row's reset. An actor
        that keeps notes on its actions orders them by this.
        """
        shown = self._opened().shown
        return np.arange(self.n_envs) if shown is None else shown

    def collect_episodes(
        self, actor: Actor, same_start: bool = False, limit: int | None = None
    ) -> Transitions:
        """One whole new episode from each environment, in order, one after another.

        The actor always sees every row; its actions for finished episodes are ignored. Episodes
        that the budget or a `limit` on their steps cuts short end truncated.
        """
        self._opened()
        if self.remaining < self.n_envs:
            raise BudgetSpent
        with self._streams.scope(self.steps):
            self.restart(same_start)
            batch = self._play_out(actor, limit or math.inf)
            self._keep_replayable()
        return self.count(batch)

    def _play_out(self, actor: Actor, limit: float) -> Transitions:
        envs, running, drawn, length = self._opened(), np.arange(self.n_envs), 0, 0
        remaining = self.remaining
        pieces: list[Transitions] = []
        owners: list[Array] = []
        while len(running):
            piece = self._allocate(max(min(64, 2**14 // self.n_envs), 1) * self.n_envs)
            owner = np.full(len(piece), -1)
            for start in range(0, len(piece), self.n_envs):
                self._round(envs, actor, piece, start, running, drawn - start)
                drawn, length, rows = drawn + len(running), length + 1, start + running
                owner[rows] = running
                running = running[~(piece.terminated[rows] | piece.truncated[rows])]
                if length >= limit or not 0 < len(running) <= remaining - drawn:
                    running = running[:0]
                    break
            pieces.append(piece[owner >= 0])
            owners.append(owner[owner >= 0])
        return Transitions.concatenate(pieces).by_trajectory(np.concatenate(owners))

    def drain_metrics(self) -> dict[str, float]:
        """Of the episodes that ended while exploring: mean return, length and last `info`."""
        tally, metrics = self._setup.tally, {}
        if tally.returns:
            metrics["train_return"] = math.fsum(tally.returns) / len(tally.returns)
            metrics["train_length"] = sum(tally.lengths) / len(tally.lengths)
            metrics |= {f"train_info/{key}": mean for key, mean in info_means(tally.infos).items()}
        tally.clear()
        return metrics

    def _round(
        self,
        envs: Environments,
        actor: Actor,
        batch: Transitions,
        start: int,
        running: Array | None = None,
        offset: int = 0,
    ) -> None:
        """The hot loop of every online learner."""
        here, masks, memory = envs.observations, envs.masks, self.memory
        rows = slice(start, start + self.n_envs)
        batch.observations[rows] = here
        if batch.masks is not None:
            batch.masks[rows] = masks
        if batch.memories is not None:
            batch.memories[rows] = memory
        if (times := self._times) is not None and batch.times is not None:
            batch.times[rows] = times[self.shown]
        actions = batch.actions[rows]
        actions[...] = actor(here, masks)
        if actions.dtype.kind == "f" and not all_finite(actions):
            raise Diverged("The learner diverged: its actions are no longer finite.")
        try:
            envs.step(batch, start, running)
        except EnvironmentFault as fault:
            raise self._at_step(fault, offset + start + envs.failed_slot) from fault.__cause__
        if times is not None:
            times[slice(None) if running is None else running] += 1
            times[batch.terminated[rows] | batch.truncated[rows]] = 0
        if memory is not None:
            memory[batch.terminated[rows] | batch.truncated[rows]] = 0
            if envs.shown is not None:
                memory[:] = memory[envs.shown]

    def _at_step(self, fault: EnvironmentFault, drawn: int) -> EnvironmentFault:
        return EnvironmentFault(f"{fault} (step {self.steps + drawn + 1} of the run)")

    def _opened(self) -> Environments:
        if self._envs is None:
            self.open()
        assert self._envs is not None
        return self._envs

    def _allocate(self, count: int) -> Transitions:
        memory_size = 0 if self.memory is None else self.memory.shape[1]
        if (n_bytes := count * (2 * self.observations[0].nbytes + 4 * memory_size + 32)) > 2**30:
            require_memory(n_bytes, f"A batch of {count:,} transitions")
        batch = Transitions.empty(count, self.spaces, self.masks is not None, memory_size)
        batch.times = None if self._times is None else np.zeros(count, np.int64)
        return batch

    def _keep_replayable(self) -> Sequence[int]:
        """Once a global generator proves to be in use, end the episodes that shared it."""
        return self._replay(self._opened().position()) if self._streams.find_new_use() else ()

    def _replay(self, position: Mapping[str, Tree]) -> Sequence[int]:
        """The slots whose episodes did not repeat themselves, and so start anew."""
        streams = self._streams
        with streams.scope(self.steps):
            watch = streams.calls, streams.active
            lost = self._opened().replay(position)
            streams.calls, streams.active = watch[0], watch[1] or bool(streams.used)
        if self.memory is not None:
            self.memory[list(lost)] = 0
        if self._times is not None:
            self._times[list(lost)] = 0
        return lost

    def state(self) -> dict[str, Tree]:
        """Also the position inside each episode."""
        position = {"episodes": []} if self._envs is None else self._envs.position()
        memory = None if self.memory is None else self.memory.copy()
        times = None if self._times is None else self._times.copy()
        return super().state() | position | {"memory": memory, "times": times}

    def restore(self, state: Mapping[str, Tree]) -> None:
        """Replay each episode. One that does not repeat itself starts anew."""
        batched = "batch" in state
        count = len(state["batch"]["totals"] if batched else state["episodes"])
        if count and (count, not batched) != (self.n_envs, isinstance(self._envs, Separate)):
            self._open(count, batched)
            self.restart()
        super().restore(state)
        self.memory = None if state["memory"] is None else np.array(state["memory"])
        self._times = None if state["times"] is None else np.array(state["times"])
        if count and (lost := self._replay(state)):
            logger.warning(
                f"{len(lost)} of {self.n_envs} environments did not repeat their episode from its "
                "seed and actions, so they start a new episode. The run will differ from an "
                "uninterrupted one."
            )
        self._setup.tally.clear()

    def close(self) -> None:
        """Close the environments."""
        envs, self._envs = self._envs, None
        if envs is not None:
            envs.close()


SampleSource: TypeAlias = OnlineSource | GenerativeSource | DatasetSource
"""The sources that `draw` works on."""
