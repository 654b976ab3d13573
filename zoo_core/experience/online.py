"""Online access: environments that a learner steps, with their episodes restarted for it."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from zoo_core.arrays import Array, Rng, Tree, require_memory
from zoo_core.envs.episode import Episode, masks_of
from zoo_core.envs.global_generators import Streams, seed_beside
from zoo_core.envs.remote import Pool, RemoteEnv, useful_processes
from zoo_core.errors import BudgetSpent, Diverged, EnvironmentFault
from zoo_core.experience.exploration import Actor
from zoo_core.experience.sources import DatasetSource, GenerativeSource, Source
from zoo_core.experience.transitions import Transitions
from zoo_core.mdp import MDP
from zoo_core.plugin import Budget

logger = logging.getLogger("zoo")


class OnlineSource(Source):
    """Environments side by side. Call `open` once, in the learner's constructor."""

    access, interactive = "online", True
    remembers = ("_rng",)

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
        self._mdp = mdp
        self._rng = rng
        self._streams = Streams(seed_beside(rng))
        self._processes = processes
        self._pool: Pool | None = None
        self._episodes: list[Episode] = []
        self.n_envs = 0
        self.observations: Array = Transitions.empty(0, mdp.spaces).observations
        """Where each environment is now."""
        self.masks: Array | None = None
        """What each environment allows now, if the MDP has action masks."""

    def open(self, n_envs: int = 1) -> int:
        """Start environments, no more than the budget can step, and say how many."""
        self.close()
        self.n_envs = max(min(n_envs, self.remaining), 1)
        encoder = self.spaces.observations
        require_memory(self.n_envs * (encoder.width * 8 + 10_000), f"{n_envs:,} environments")
        self.observations = np.zeros((self.n_envs, encoder.width), encoder.dtype)
        self._pool = pool = self._start_pool()
        streams = self._streams if pool is None else None
        for slot in range(self.n_envs):
            env = None if pool is None else RemoteEnv(pool, slot)
            self._episodes.append(
                Episode(self._mdp, self.observations, slot, env, streams=streams, notes=self.notes)
            )
        self._reset(self._episodes)
        return self.n_envs

    def restart(self, same_start: bool = False) -> None:
        """Begin a new episode everywhere; with `same_start`, all from one seed."""
        shared = self._new_seed() if same_start else None
        self._reset([each for each in self._episodes if same_start or each.length], shared)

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
        if not self._episodes:
            self.open()
        count = self.n_envs
        rounds = min(rounds, self.remaining // count)
        if rounds == 0:
            raise BudgetSpent
        batch = self._allocate(rounds * count)
        enough = None if episodes is None else len(self.finished_returns) + episodes
        last = (rounds - 1) * count
        with self._streams.scope(self.steps):
            for start in range(0, rounds * count, count):
                self._round(actor, batch, start, self._episodes)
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

    def collect_episodes(
        self, actor: Actor, same_start: bool = False, limit: int | None = None
    ) -> Transitions:
        """One whole new episode from each environment, in order, one after another.

        The actor always sees every row; its actions for finished episodes are ignored. Episodes
        that the budget or a `limit` on their steps cuts short end truncated.
        """
        if not self._episodes:
            self.open()
        if self.remaining < self.n_envs:
            raise BudgetSpent
        with self._streams.scope(self.steps):
            self.restart(same_start)
            batch = self._play_out(actor, limit or math.inf)
            self._keep_replayable()
        return self.count(batch)

    def _play_out(self, actor: Actor, limit: float) -> Transitions:
        running, drawn = self._episodes, 0
        pieces: list[Transitions] = []
        owners: list[Array] = []
        while running:
            piece = self._allocate(64 * self.n_envs)
            owner = np.full(len(piece), -1)
            for start in range(0, len(piece), self.n_envs):
                self._round(actor, piece, start, running, drawn - start)
                drawn += len(running)
                for episode in running:
                    owner[start + episode.slot] = episode.slot
                running = [e for e in running if 0 < e.length < limit]
                if not 0 < len(running) <= self.remaining - drawn:
                    running = []
                    break
            pieces.append(piece[owner >= 0])
            owners.append(owner[owner >= 0])
        return Transitions.concatenate(pieces).by_trajectory(np.concatenate(owners))

    def drain_metrics(self) -> dict[str, float]:
        """The mean return of the episodes that ended while exploring."""
        returns, self.finished_returns = self.finished_returns, []
        return {"train_return": math.fsum(returns) / len(returns)} if returns else {}

    def _round(
        self, actor: Actor, batch: Transitions, start: int, running: list[Episode], offset: int = 0
    ) -> None:
        """The hot loop of every online learner."""
        here, masks = self.observations, self.masks
        stop = start + self.n_envs
        batch.observations[start:stop] = here
        if batch.masks is not None:
            batch.masks[start:stop] = masks
        actions = batch.actions[start:stop]
        actions[...] = actor(here, masks)
        decoder = self.spaces.actions
        if actions.dtype.kind == "f" and not np.isfinite(actions).all():
            raise Diverged("The learner diverged: its actions are no longer finite.")
        chosen = decoder.decode(actions)
        if self._pool is not None:
            self._pool.call([(episode.slot, "step", chosen[episode.slot]) for episode in running])
        ended = []
        try:
            for episode in running:
                at = start + episode.slot
                batch.rewards[at], terminated, truncated = episode.step(chosen[episode.slot])
                if masks is not None:
                    masks[episode.slot] = episode.mask
                if terminated or truncated:
                    batch.terminated[at], batch.truncated[at] = terminated, truncated
                    ended.append(episode)
            batch.next_observations[start:stop] = here
            if batch.next_masks is not None:
                batch.next_masks[start:stop] = masks
            for episode in ended:
                self.finished_returns.append(episode.total)
                episode.reset(self._new_seed())
                if masks is not None:
                    masks[episode.slot] = episode.mask
        except EnvironmentFault as fault:
            step = self.steps + offset + start + episode.slot + 1
            raise EnvironmentFault(f"{fault} (step {step} of the run)") from fault.__cause__

    def _start_pool(self) -> Pool | None:
        wanted = self._processes or useful_processes(self._mdp, self.n_envs, self.remaining)
        if min(wanted, self.n_envs) > 1 and self._mdp.recipe is not None:
            pool = Pool(self._mdp, min(wanted, self.n_envs), self._streams.seed)
            if pool.ready:
                return pool
            pool.close()
        return None

    def _allocate(self, count: int) -> Transitions:
        if (n_bytes := count * (2 * self.observations[0].nbytes + 32)) > 2**30:
            require_memory(n_bytes, f"A batch of {count:,} transitions")
        return Transitions.empty(count, self.spaces, with_masks=self.masks is not None)

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _reset(self, episodes: list[Episode], seed: int | None = None) -> None:
        with self._streams.scope(self.steps):
            for episode in episodes:
                episode.reset(self._new_seed() if seed is None else seed)
            if self._streams.find_new_use():  # These resets may have shared a generator.
                self._replay([episode.position() for episode in self._episodes])
        self.masks = masks_of(self._episodes)

    def _keep_replayable(self) -> list[int]:
        """Once a global generator proves to be in use, end the episodes that shared it."""
        if self._pool is not None or not self._streams.find_new_use():
            return []
        return self._replay([episode.position() for episode in self._episodes])

    def _replay(self, positions: list[Tree]) -> list[int]:
        """The slots whose episodes did not repeat themselves, and so start anew."""
        streams = self._streams
        with streams.scope(self.steps):
            watch = streams.calls, streams.active
            lost = [e for e, at in zip(self._episodes, positions, strict=False) if not e.replay(at)]
            streams.calls, streams.active = watch[0], watch[1] or bool(streams.used)
            self._reset(lost)
        return [episode.slot for episode in lost]

    def state(self) -> dict[str, Tree]:
        """Also the position inside each episode."""
        return super().state() | {"episodes": [episode.position() for episode in self._episodes]}

    def restore(self, state: Mapping[str, Tree]) -> None:
        """Replay each episode. One that does not repeat itself starts anew."""
        positions = state["episodes"]
        if positions and len(positions) != self.n_envs:
            self.open(len(positions))
        super().restore(state)
        if lost := self._replay(positions):
            logger.warning(
                f"{len(lost)} of {self.n_envs} environments did not repeat their episode from its "
                "seed and actions, so they start a new episode. The run will differ from an "
                "uninterrupted one."
            )

    def close(self) -> None:
        """Close the environments."""
        while self._episodes:
            self._episodes.pop().env.close()
        if self._pool is not None:
            self._pool.close()
            self._pool = None


SampleSource: TypeAlias = OnlineSource | GenerativeSource | DatasetSource
"""The sources that `draw` works on."""
