"""Runs a policy in other spaces than its own: one learned from a log, in an environment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.errors import InputError
from zoo_core.policy import Policy
from zoo_core.spaces import Spaces


def translate(policy: Policy, spaces: Spaces) -> Policy:
    """`policy` in `spaces`, matching columns by position and actions by their own values."""
    own = policy.spaces
    if own == spaces:
        return policy
    mismatch = f"The policy has {own}, and the MDP has {spaces}."
    if (
        own.observations.width != spaces.observations.width
        or own.actions.width != spaces.actions.width
        or own.actions.continuous != spaces.actions.continuous
    ):
        raise InputError(mismatch)
    translated = TranslatedPolicy(spaces, policy)
    try:
        translated.positions  # noqa: B018
    except InputError as error:
        raise InputError(f"{mismatch} Its {error}.") from error
    return translated


@dataclass(eq=False)
class TranslatedPolicy(Policy):
    """See `translate`."""

    kind = "translated"

    spaces: Spaces
    inner: Policy

    @cached_property
    def positions(self) -> Array:
        """Where each of the inner policy's actions lies in a row of outer probabilities."""
        inner, outer = self.inner.spaces.actions, self.spaces.actions
        positions: list[int] = []
        for choice, size in enumerate(inner.sizes):
            actions = np.zeros((size, inner.width), np.int64)
            actions[:, choice] = np.arange(size)
            outside = self._outer_actions(actions).reshape(size, -1)
            positions.extend(outer.blocks[choice].start + outside[:, choice])
        return np.array(positions, dtype=np.int64)

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The inner policy's action."""
        return self._outer_actions(self.inner.act(*self._inner_view(observations, masks), rng))

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Zero for actions that the inner policy does not know."""
        inner = self.inner.probabilities(*self._inner_view(observations, masks))
        chances = np.zeros((len(observations), self.spaces.actions.n_actions))
        chances[:, self.positions] = inner
        return chances

    def sampling(self) -> Policy:
        """The inner policy, drawn from."""
        return TranslatedPolicy(self.spaces, self.inner.sampling())

    def _inner_view(self, observations: Array, masks: Array | None) -> tuple[Array, Array | None]:
        columns = self.spaces.observations.to_columns(observations)
        rows = self.inner.spaces.observations.from_columns(columns)
        return rows, None if masks is None else masks[:, self.positions]

    def _outer_actions(self, actions: Array) -> Array:
        values = self.inner.spaces.actions.decode_batch(actions)
        outer = self.spaces.actions
        return outer.encode_batch(values.reshape(len(values), *outer.leaf.shape))
