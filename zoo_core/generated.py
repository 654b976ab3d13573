"""Gymnasium environments made from generative and tabular MDPs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

if TYPE_CHECKING:
    from zoo_core.mdp import GenerativeMDP, TabularMDP

Step = tuple[Any, float, bool, bool, dict[str, Any]]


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
        outcome = self.mdp.transition(self.states, np.asarray([action]), self.np_random)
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
