"""The MDP interface, and its generative and tabular refinements."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeGuard

import gymnasium
import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.policy import Policy
from zoo_core.spaces.pair import Spaces

if TYPE_CHECKING:
    from zoo_core.exact import PolicyEvaluation
    from zoo_core.model import Model

__all__ = ["EPISODE_CAP", "MDP", "GenerativeMDP", "ModelEnv", "TabularMDP", "is_solvable"]

EPISODE_CAP = 10_000
"""Where episodes are cut, as a truncation, in an MDP that sets no step limit."""
Step = tuple[Any, float, bool, bool, dict[str, Any]]


class MDP(ABC):
    """Spaces, a discount and a way to make a Gymnasium environment."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    name = ""
    discount = 0.99
    max_episode_steps: int | None = None
    reward_range: tuple[float, float] | None = None
    wrappers: tuple[str, ...] = ()
    """The names of those that `load_mdp` put around its environments, innermost first."""
    recipe: tuple[Any, ...] | None = None
    """What `load_mdp` takes to load it in another process, if it can."""

    @abstractmethod
    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """A new environment."""

    def preset(self, algorithm: str) -> Mapping[str, Any]:
        """Settings that suit this MDP, such as features. Those the algorithm lacks are ignored."""
        return {}

    def policies(self) -> Mapping[str, Policy]:
        """Policies that users may name, such as an expert's."""
        return {}

    def scores(self, policy: Policy) -> Mapping[str, float]:
        """Further measures of a final policy, such as the one that a paper reports."""
        return {}

    @cached_property
    def spaces(self) -> Spaces:
        """The encoder and the decoder."""
        return Spaces.of(self.observation_space, self.action_space)

    @property
    def episode_limit(self) -> int:
        """The most steps that an episode may take."""
        return self.max_episode_steps or EPISODE_CAP


class GenerativeMDP(MDP):
    """An MDP that can step from any state. Its states are its observations.

    States and actions are batches of the spaces' own values, stacked on a first axis.
    """

    @abstractmethod
    def sample_starts(self, count: int, rng: Rng) -> Any:
        """States in which episodes begin."""

    @abstractmethod
    def sample_states(self, count: int, rng: Rng) -> Any:
        """Non-terminal states spread over the whole space."""

    @abstractmethod
    def transition(self, states: Any, actions: Array, rng: Rng) -> tuple[Any, Array, Array]:
        """Next states, rewards and terminations."""

    def action_masks(self, states: Any) -> Array | None:
        """The allowed actions, if some are not: a mask for each state, stacked."""
        return None

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """An environment that steps a batch of one."""
        return GeneratedEnv(self)

    @property
    def smallest_batch(self) -> float:
        """From so many environments on, they take a step by one call of `transition`.

        An MDP that has a `make_env` of its own is stepped through that, unless it sets this.
        """
        inherited = type(self).make_env in (GenerativeMDP.make_env, TabularMDP.make_env)
        return 2 if inherited else math.inf


class TabularMDP(GenerativeMDP):
    """An MDP with a known model. State numbers are the encoder's `indices`."""

    sampled_starts = 0
    """If the model's start is only the frequencies of some resets, how many."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.observation_space = gymnasium.spaces.Discrete(model.n_states)
        self.action_space = gymnasium.spaces.Discrete(model.n_actions)
        self.reward_range = (float(model.reward.min()), float(model.reward.max()))
        self._optima: dict[float, tuple[Array, float]] = {}
        self._evaluated: PolicyEvaluation | None = None

    def sample_starts(self, count: int, rng: Rng) -> Any:
        """From the initial distribution."""
        return self._states(rng.choice(self.model.n_states, count, p=self.model.initial))

    def sample_states(self, count: int, rng: Rng) -> Any:
        """Uniformly among the non-terminal states."""
        return self._states(rng.choice(np.flatnonzero(~self.model.terminal), count))

    def transition(self, states: Any, actions: Array, rng: Rng) -> tuple[Any, Array, Array]:
        """Draw from the model."""
        chosen = self.spaces.actions.encode_batch(actions)
        successors, rewards, terminated = self.model.sample(self._numbers(states), chosen, rng)
        return self._states(successors), rewards, terminated

    def action_masks(self, states: Any) -> Array | None:
        """The model's masks."""
        return None if self.model.masks is None else self.model.masks[self._numbers(states)]

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """An environment that draws from the model."""
        return ModelEnv(self)

    def table(self, policy: Policy) -> Array:
        """A policy's probabilities in every state, for the functions of `zoo_core.exact`."""
        rows, masks = self.spaces.observations.rows(), self.model.masks
        # In pieces, since a network's input is one-hot.
        pieces = np.array_split(np.arange(len(rows)), 1 + len(rows) // 2048)
        return np.concatenate(
            [policy.probabilities(rows[at], None if masks is None else masks[at]) for at in pieces]
        )

    def value(self, policy: Policy, discount: float) -> float:
        """The exact discounted value of a policy from the start, with no step limit."""
        return self.evaluation(self.table(policy), discount).value

    def evaluation(self, table: Array, discount: float) -> PolicyEvaluation:
        """Of a table of probabilities. The last one is kept, since a run asks for it twice."""
        from zoo_core.exact import PolicyEvaluation

        last = self._evaluated
        if last is None or last.discount != discount or not np.array_equal(last.policy, table):
            last = self._evaluated = PolicyEvaluation(self.model, table.copy(), discount)
        return last

    def optimal_policy(self, discount: float) -> Array:
        """The best policy, as a table of probabilities."""
        return self._optimum(discount)[0]

    def optimal_value(self, discount: float) -> float:
        """Its value."""
        return self._optimum(discount)[1]

    def _optimum(self, discount: float) -> tuple[Array, float]:
        from zoo_core import exact

        if discount not in self._optima:
            best = exact.optimal_policy(self.model, discount)
            self._optima[discount] = best, exact.value(self.model, best, discount)
        return self._optima[discount]

    def _states(self, numbers: Array) -> Any:
        return self.spaces.observations.decode_batch(self.spaces.observations.rows(numbers))

    def _numbers(self, states: Any) -> Array:
        return self.spaces.observations.indices(self.spaces.observations.encode_batch(states))


def is_solvable(mdp: MDP | None, policy: Policy) -> TypeGuard[TabularMDP]:
    """Whether a model gives the policy's exact value. One with memory is no table of actions."""
    return isinstance(mdp, TabularMDP) and not policy.memory_size


class GeneratedEnv(gymnasium.Env[Any, Any]):
    """Steps a generative MDP with a batch of one. The step limit is left to the caller."""

    def __init__(self, mdp: GenerativeMDP) -> None:
        self.mdp = mdp
        self.observation_space = mdp.observation_space
        self.action_space = mdp.action_space
        self.states: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Draw a start."""
        super().reset(seed=seed)
        self.states = self.mdp.sample_starts(1, self.np_random)
        return _member(self.states), self._info()

    def step(self, action: Any) -> Step:
        """Draw a transition."""
        decoder, rows = self.mdp.spaces.actions, self.mdp.spaces.actions.encoder
        batch = rows.decode_batch(rows.encode(action)) if decoder.nested else np.asarray([action])
        outcome = self.mdp.transition(self.states, batch, self.np_random)
        self.states, rewards, terminated = outcome
        return _member(self.states), float(rewards[0]), bool(terminated[0]), False, self._info()

    def _info(self) -> dict[str, Any]:
        masks = self.mdp.action_masks(self.states)
        decoder = self.mdp.spaces.actions
        if masks is None or decoder.continuous:
            return {}
        return {"action_mask": decoder.read_masks(masks, "action_masks()")[0].astype(np.int8)}


class ModelEnv(gymnasium.Env[Any, Any]):
    """Steps a tabular MDP by state number, which is far quicker than a batch of one."""

    def __init__(self, mdp: TabularMDP) -> None:
        self.mdp = mdp
        self.observation_space = mdp.observation_space
        self.action_space = mdp.action_space
        self.state = 0
        self._observations = mdp.spaces.observations.decode_batch(mdp.spaces.observations.rows())
        self._starts = np.cumsum(mdp.model.initial)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Draw a start."""
        super().reset(seed=seed)
        threshold = self.np_random.random() * self._starts[-1]
        self.state = int(self._starts.searchsorted(threshold, side="right"))
        return _member(self._observations, self.state), self._info()

    def step(self, action: Any) -> Step:
        """Draw a transition."""
        chosen = np.atleast_1d(self.mdp.spaces.actions.leaf.encode(action, strict=True))
        states, rewards, ended = self.mdp.model.sample(
            np.array([self.state]), chosen, self.np_random
        )
        self.state = int(states[0])
        observation = _member(self._observations, self.state)
        return observation, float(rewards[0]), bool(ended[0]), False, self._info()

    def _info(self) -> dict[str, Any]:
        masks = self.mdp.model.masks
        return {} if masks is None else {"action_mask": masks[self.state].astype(np.int8)}


def _member(batch: Any, position: int = 0) -> Any:
    """A copy of one member of a batch."""
    if isinstance(batch, dict):
        return {key: _member(item, position) for key, item in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_member(item, position) for item in batch)
    member = batch[position]
    return member.copy() if isinstance(member, np.ndarray) else member
