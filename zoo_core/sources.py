"""What a learner may draw on. It gets one view of the MDP, which counts every sample."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.dataset import Dataset
from zoo_core.errors import BudgetSpent, EnvironmentFault, InputError, cause_of
from zoo_core.masks import KnownMasks
from zoo_core.mdp import MDP, GenerativeMDP, TabularMDP
from zoo_core.parts import Stateful
from zoo_core.plugin import Access, Budget
from zoo_core.policy import Policy
from zoo_core.seen import Seen
from zoo_core.spaces import Spaces
from zoo_core.transitions import Transitions

if TYPE_CHECKING:
    from zoo_core.model import Model


class Source(Stateful):
    """The facts that every learner gets, and the budget."""

    access: ClassVar[Access]
    remembers: ClassVar[tuple[str, ...]] = ("steps", "iterations", "known_masks")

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
        self.reward_range = mdp.reward_range if mdp else None
        self.episode_limit = mdp.episode_limit if mdp else None
        self.known_masks: KnownMasks | None = None
        if isinstance(mdp, TabularMDP) and mdp.model.masks is not None:
            self.known_masks = KnownMasks(spaces.observations, mdp.model.masks.copy())
        self.watchers: list[Callable[[Transitions], None]] = []
        """Called with each batch that the learner draws. They must not change it."""
        self.seen: list[Seen] = []
        """The logged episodes behind the policies that the learner asked for."""
        self.loaded: dict[str, Policy] = {}
        """The saved policies among those, by name. A run keeps a copy of each, to resume with."""
        self._named: Callable[[], Mapping[str, Policy]] = mdp.policies if mdp else dict

    @property
    def remaining(self) -> int:
        """How many more transitions may be drawn."""
        return sys.maxsize if self.budget.steps is None else max(self.budget.steps - self.steps, 0)

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, for schedules."""
        steps = self.budget.steps if self.access in ("online", "generative") else None
        shares = ((self.steps, steps), (self.iterations, self.budget.iterations))
        return min(max((done / limit for done, limit in shares if limit), default=0.0), 1.0)

    def policy(self, name: str | Policy) -> Policy:
        """The policy that a setting names: `uniform`, one of the MDP's own, or a run."""
        from zoo_core.loading import find_policy

        policy = find_policy(name, self.spaces, {**self._named(), **self.loaded})
        if "algorithm" in policy.origin and not isinstance(name, Policy):
            self.loaded[os.fspath(name)] = policy
        self.seen += policy.origin.get("seen", [])
        return policy

    def count(self, batch: Transitions) -> Transitions:
        """Charge a batch to the budget."""
        self.steps += len(batch)
        if batch.masks is not None and batch.next_masks is not None:
            self.known_masks = self.known_masks or KnownMasks.empty(self.spaces)
            going = ~batch.ended
            self.known_masks.record(batch.observations, batch.masks)
            self.known_masks.record(batch.next_observations[going], batch.next_masks[going])
        for watcher in self.watchers:
            watcher(batch)
        return batch

    def drain_metrics(self) -> dict[str, float]:
        """What the source saw in this iteration. The loop calls it."""
        return {}

    def close(self) -> None:
        """Release what was opened."""


class ModelSource(Source):
    """The whole model of a tabular MDP. Reading it costs no samples."""

    access = "model"

    def __init__(
        self, mdp: TabularMDP, discount: float, budget: Budget, device: str = "cpu"
    ) -> None:
        super().__init__(mdp.spaces, mdp, discount, budget, device)
        self.model: Model = mdp.model


class DatasetSource(Source):
    """A fixed log, and nothing of the environment."""

    access = "dataset"

    def __init__(
        self, data: Dataset, mdp: MDP | None, discount: float, budget: Budget, device: str = "cpu"
    ) -> None:
        super().__init__(data.spaces, None, discount, budget, device)
        self._named = mdp.policies if mdp else dict
        self.data = data
        self.count(data.transitions)


class GenerativeSource(Source):
    """Transitions from any state and action, in batches. States are rows."""

    access = "generative"
    remembers = ("_rng",)

    def __init__(
        self, mdp: GenerativeMDP, rng: Rng, discount: float, budget: Budget, device: str = "cpu"
    ) -> None:
        super().__init__(mdp.spaces, mdp, discount, budget, device)
        self._mdp = mdp
        self._rng = rng

    def sample_starts(self, count: int) -> Array:
        """States in which episodes begin. Free."""
        return self.spaces.observations.encode_batch(self._mdp.sample_starts(count, self._rng))

    def sample_states(self, count: int) -> Array:
        """Non-terminal states spread over the whole space. Free."""
        return self.spaces.observations.encode_batch(self._mdp.sample_states(count, self._rng))

    def masks(self, states: Array) -> Array | None:
        """The allowed actions, if some are not. Free."""
        masks = self._mdp.action_masks(self.spaces.observations.decode_batch(states))
        return None if masks is None else np.array(masks, dtype=bool)

    def sample(self, states: Array, actions: Array) -> Transitions:
        """One transition for each pair. Asking for more than `remaining` ends the run."""
        if len(states) > self.remaining or self.remaining == 0:
            raise BudgetSpent
        encoder = self.spaces.observations
        try:
            successors, rewards, terminated = self._mdp.transition(
                encoder.decode_batch(states), self.spaces.actions.decode_batch(actions), self._rng
            )
            next_states = encoder.encode_batch(successors, strict=True)
            rewards = np.asarray(rewards, dtype=np.float64).reshape(len(states))
            if not np.isfinite(rewards).all():
                raise InputError(f"reward is {rewards[~np.isfinite(rewards)][0]}")
        except Exception as error:
            raise EnvironmentFault(f"The generative model failed: {cause_of(error)}") from error
        terminated = np.asarray(terminated, dtype=bool)
        masks, next_masks = self.masks(states), self.masks(next_states)
        if next_masks is not None:
            next_masks[terminated] = True
        truncated = np.zeros(len(states), bool)
        return self.count(
            Transitions(
                states, actions, rewards, next_states, terminated, truncated, masks, next_masks
            )
        )
