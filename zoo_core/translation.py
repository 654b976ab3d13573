"""Runs a policy in other spaces than its own: one learned from a log, in an environment."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.errors import InputError
from zoo_core.policies import UniformPolicy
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
    from_log = "dataset" in policy.origin
    if not from_log and _categories(own) != _categories(spaces):
        raise InputError(mismatch)
    translated = TranslatedPolicy(spaces, policy, from_log)
    translated.origin = policy.origin
    try:
        translated.positions  # noqa: B018
    except InputError as error:
        raise InputError(f"{mismatch} Its {error}.") from error
    return translated


def _categories(spaces: Spaces) -> object:
    """All but the bounds of numbers, which may differ between versions of one problem."""
    encoder = spaces.observations
    return (
        encoder.categorical.tolist(),
        encoder.high[encoder.categorical].tolist(),
        spaces.actions.sizes,
    )


@dataclass(eq=False)
class TranslatedPolicy(Policy):
    """See `translate`."""

    kind = "translated"

    spaces: Spaces
    inner: Policy
    from_log: bool = False
    """A log may never have shown some states. In those, this acts uniformly at random."""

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
        known, rows, inner_masks = self._inner_view(observations, masks)
        if known.all():
            return self._outer_actions(self.inner.act(rows, inner_masks, rng))
        actions = self.spaces.actions.sample(len(observations), rng or self.rng, masks)
        if known.any():
            actions[known] = self._outer_actions(self.inner.act(rows, inner_masks, rng))
        return actions

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Zero for actions that the inner policy does not know."""
        known, rows, inner_masks = self._inner_view(observations, masks)
        chances = UniformPolicy(self.spaces).probabilities(observations, masks)
        if known.any():
            chances[known] = 0
            chances[np.ix_(known, self.positions)] = self.inner.probabilities(rows, inner_masks)
        return chances

    def sampling(self) -> Policy:
        """The inner policy, drawn from."""
        return replace(self, inner=self.inner.sampling())

    def _inner_view(
        self, observations: Array, masks: Array | None
    ) -> tuple[Array, Array, Array | None]:
        """Which rows the inner policy can answer, and those rows and masks in its terms."""
        encoder = self.inner.spaces.observations
        columns = self.spaces.observations.to_columns(observations)
        known = encoder.covers(columns) if self.from_log else np.ones(len(observations), bool)
        if masks is not None:
            masks = masks[:, self.positions]
            known &= masks.any(axis=1)
            masks = masks[known]
        return known, encoder.from_columns([column[known] for column in columns]), masks

    def _outer_actions(self, actions: Array) -> Array:
        values = self.inner.spaces.actions.decode_batch(actions)
        outer = self.spaces.actions
        return outer.encode_batch(values.reshape(len(values), *outer.leaf.shape))
