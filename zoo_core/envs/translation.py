"""Runs a policy in other spaces than its own: one learned from a log, in an environment."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from zoo_core.arrays import Array, Rng, Tree
from zoo_core.critic import Critic
from zoo_core.envs.wrapping import as_options
from zoo_core.errors import InputError, did_you_mean
from zoo_core.policies import UniformPolicy
from zoo_core.policy import Policy
from zoo_core.spaces.decoder import Decoder
from zoo_core.spaces.naming import ACTION, key_names, match_columns, match_encoders
from zoo_core.spaces.pair import Spaces
from zoo_core.spaces.steps import STEP
from zoo_core.storage.migrations import added

AT_RANDOM = (
    "The policy acts at random in states that its log never showed, and where the mask allows "
    "none of the log's actions."
)


def translate(policy: Policy, spaces: Spaces, notes: Mapping[str, Tree] | None = None) -> Policy:
    """`policy` in `spaces`, matching columns by name and actions by their own values.

    If the spaces are a log's, its `notes` have the names of its columns.
    """
    own, from_log = policy.spaces, "dataset" in policy.origin
    nested = isinstance(policy, TranslatedPolicy)
    learned = None if nested else policy.origin.get("dataset")
    # A log that was read into an MDP's spaces already has its columns where that MDP has them.
    placed = learned is None or learned.get("declared", "mdp" in policy.origin)
    if own is spaces or (own == spaces and (nested or (placed and notes is None))):
        return policy
    one_short = own.observations.n_values == spaces.observations.n_values - 1
    sees_step = any(leaf.path == (STEP,) for leaf in own.observations.leaves)
    if spaces.observations.deadline and one_short and not sees_step:
        return _ignoring_the_step(policy, spaces)
    mismatch = f"The policy has {own}, and is used with {spaces}"
    if wrappers := policy.origin.get("wrap"):
        mismatch = mismatch.replace(", and is", f" after {as_options(wrappers)}, and is", 1)
    (own_names, own_parts), (names, parts) = _names(own, learned), _names(spaces, notes)
    try:
        columns = match_encoders(own.observations, spaces.observations, own_names, names, from_log)
        order = match_columns(own_parts, parts, ACTION)
    except InputError as error:
        raise InputError(f"{mismatch}: {error}.") from None
    if own == spaces and not (columns or order):
        return policy
    translated = TranslatedPolicy(spaces, policy, from_log, columns, order)
    if not translated.fits:
        raise InputError(f"{mismatch}.")
    try:
        translated.positions  # noqa: B018
    except InputError as error:
        raise InputError(f"{mismatch}. Its {error}.") from error
    return _attached(translated)


def _ignoring_the_step(policy: Policy, spaces: Spaces) -> Policy:
    encoder = spaces.observations
    inner = translate(policy, Spaces(encoder.without_step, spaces.actions))
    return _attached(TranslatedPolicy(spaces, inner, columns=list(range(1, encoder.n_values))))


def _attached(translated: "TranslatedPolicy") -> Policy:
    policy = translated.inner
    translated.origin = policy.origin
    if policy.critic is not None:
        translated.critic = TranslatedCritic(translated, policy.critic)
    return translated


def _names(spaces: Spaces, notes: Mapping[str, Tree] | None) -> tuple[list[str], list[str]]:
    """A log's names for the observation's columns, and for the action's if it has several."""
    logged = (notes or {}).get("columns", {})
    columns = [re.sub(r"^action\.(?!\d)", "", name) for name in logged.get("action", [])]
    parts = key_names(spaces.actions.encoder) or columns
    return list(logged.get("obs", [])), parts if len(parts) == spaces.actions.width > 1 else []


@dataclass(eq=False)
class TranslatedPolicy(Policy):
    """See `translate`."""

    kind = "translated"
    migrations: ClassVar = {"by-name": added(columns=None, parts=None)}

    spaces: Spaces
    inner: Policy
    from_log: bool = False
    """A log may never have shown some states. In those, this acts uniformly at random."""
    columns: list[int] | None = None
    """Where each of the inner policy's values lies among the outer ones, if they differ."""
    parts: list[int] | None = None
    """Where each part of its action lies in an outer action, unless at the same place."""
    random_actions: int = field(default=0, init=False)
    """How many it has taken so far. The first comes with a warning."""

    @property
    def fits(self) -> bool:
        """Whether all agrees but the bounds of numbers, which vary between versions of an MDP."""
        own, other = self.inner.spaces.observations, self.spaces.observations
        inner, outer = self.inner.spaces.actions, self.spaces.actions
        columns = other.value_columns[self.columns or slice(None)]
        amounts = sorted(self.parts[at] if self.parts else at for at in inner.amount_columns)
        if inner.width != outer.width or amounts != outer.amount_columns.tolist():
            return False
        return self.from_log or (
            np.array_equal(own.categorical, other.categorical[columns])
            and np.array_equal(own.high[own.categorical], other.high[columns[own.categorical]])
            and sorted(inner.sizes) == sorted(outer.sizes)
        )

    @cached_property
    def positions(self) -> Array:
        """Where each of the inner policy's actions lies in a row of outer probabilities."""
        return action_positions(self.inner.spaces.actions, self.spaces.actions, self.parts)

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The inner policy's action."""
        known, rows, inner_masks = self.inner_view(observations, masks)
        if known.all():
            return self._outer_actions(self.inner.act(rows, inner_masks, rng))
        if not self.random_actions:
            logging.getLogger("zoo").warning(AT_RANDOM)
        self.random_actions += int(np.count_nonzero(~known))
        actions = self.spaces.actions.sample(len(observations), rng or self.rng, masks)
        if known.any():
            actions[known] = self._outer_actions(self.inner.act(rows, inner_masks, rng))
        return actions

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Zero for actions that the inner policy does not know."""
        known, rows, inner_masks = self.inner_view(observations, masks)
        result = UniformPolicy(self.spaces).probabilities(observations, masks)
        if known.any():
            result[known] = 0
            result[np.ix_(known, self.positions)] = self.inner.probabilities(rows, inner_masks)
        return result

    def log_likelihood(
        self, observations: Array, actions: Array, masks: Array | None = None
    ) -> Array:
        """Real actions keep their density if they keep their bounds, at which they are clipped."""
        inner, outer = self.inner.spaces.actions, self.spaces.actions
        order = self.parts or slice(None)
        bounds = [inner.centre, inner.radius], [outer.centre[order], outer.radius[order]]
        if not (len(outer.amount_columns) and np.array_equal(*bounds)):
            return super().log_likelihood(observations, actions, masks)
        known, rows, inner_masks = self.inner_view(observations, masks)
        result = np.zeros(len(actions))
        if not known.all():
            result[:] = UniformPolicy(self.spaces).log_likelihood(observations, actions, masks)
        if known.any():
            result[known] = self.inner.log_likelihood(rows, actions[known][:, order], inner_masks)
        return result

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        """The inner policy's."""
        return self.inner.memory_size

    def remember(self, observations: Array, memory: Array) -> Array:
        """The inner policy's memory."""
        return self.inner.remember(self.inner_view(observations, None)[1], memory)

    def given(self, memory: Array) -> Policy:
        """The inner policy, given it."""
        return replace(self, inner=self.inner.given(memory)) if self.memory_size else self

    def sampling(self) -> Policy:
        """The inner policy, drawn from."""
        sampler = replace(self, inner=self.inner.sampling())
        sampler.attach(self)
        return sampler

    def inner_view(
        self, observations: Array, masks: Array | None
    ) -> tuple[Array, Array, Array | None]:
        """Which rows the inner policy can answer, and those rows and masks in its terms."""
        encoder = self.inner.spaces.observations
        columns = self.spaces.observations.to_columns(observations)
        if self.columns:
            columns = [columns[at] for at in self.columns]
        known = encoder.covers(columns) if self.from_log else np.ones(len(observations), bool)
        if masks is not None:
            masks = masks[:, self.positions]
            for block in self.inner.spaces.actions.blocks:
                known &= masks[:, block].any(axis=1)
            masks = masks[known]
        return known, encoder.from_columns([column[known] for column in columns]), masks

    @cached_property
    def _same_actions(self) -> bool:
        return self.parts is None and self.inner.spaces.actions == self.spaces.actions

    def _outer_actions(self, actions: Array) -> Array:
        if self._same_actions:
            return actions
        inner, outer = self.inner.spaces.actions, self.spaces.actions
        return _converted(actions, inner, outer, _inverse(self.parts))


@dataclass(eq=False)
class TranslatedCritic(Critic):
    """The critic of a translated policy, for a learner to start from.

    A state that it does not know has value zero, and an action that of the worst that it knows.
    """

    kind = "translated-critic"

    policy: TranslatedPolicy
    inner: Critic

    def given(self, memory: Array) -> Critic:
        """The inner critic, given it."""
        return replace(self, inner=self.inner.given(memory))

    def v(self, observations: Array, masks: Array | None = None) -> Array:
        """The inner critic's."""
        known, rows, inner_masks = self.policy.inner_view(observations, masks)
        return _spread(known, self.inner.v(rows, inner_masks) if known.any() else 0.0)

    def q(self, observations: Array, actions: Array) -> Array | None:
        """The inner critic's."""
        policy, outer = self.policy, self.policy.spaces.actions
        if not outer.continuous:
            return super().q(observations, actions)
        known, rows, _ = policy.inner_view(observations, None)
        if not known.any():
            return np.zeros(len(known))
        taken = _converted(actions[known], outer, policy.inner.spaces.actions, policy.parts)
        values = self.inner.q(rows, outer.clip(taken))
        return None if values is None else _spread(known, values)

    def action_values(self, observations: Array) -> Array | None:
        """The inner critic's, in the order of the outer actions."""
        known, rows, _ = self.policy.inner_view(observations, None)
        result = np.zeros((len(known), self.policy.spaces.actions.n_actions))
        if known.any():
            if (values := self.inner.action_values(rows)) is None:
                return None
            result[known] = values.min(axis=1, keepdims=True)
            result[np.ix_(known, self.policy.positions)] = values
        return result


def action_positions(inner: Decoder, outer: Decoder, parts: Sequence[int] | None = None) -> Array:
    """Where each inner action lies in an outer mask. `parts` places those of an inner action."""
    positions: list[int] = []
    for choice, size in zip(inner.choice_columns.tolist(), inner.sizes, strict=True):
        actions = np.zeros((size, inner.width), np.int64)
        actions[:, choice] = np.arange(size)
        outside = _converted(actions, inner, outer, _inverse(parts))
        part = outer.choice_columns.searchsorted(parts[choice] if parts else choice)
        positions.extend(outer.slots(outside)[:, part])
    return np.array(positions, dtype=np.int64)


def _inverse(order: Sequence[int] | None) -> list[int] | None:
    return np.argsort(order).tolist() if order else None


def _converted(
    actions: Array, source: Decoder, target: Decoder, order: Sequence[int] | None
) -> Array:
    """The same actions in another space. `order` has the source's part for each of the target's."""
    columns = source.to_columns(actions)
    return target.from_columns([columns[at] for at in order] if order else columns)


def _spread(known: Array, values: Array | float) -> Array:
    result = np.zeros(len(known))
    result[known] = values
    return result


def find_policy(
    name: str | os.PathLike[str] | Policy,
    named: Mapping[str, Policy],
    spaces: Spaces,
    load: Callable[[str], Policy],
    notes: Mapping[str, Tree] | None = None,
) -> Policy:
    """`uniform`, one of the `named` policies or what `load` opens, translated into `spaces`."""
    if isinstance(name, Policy):
        return translate(name, spaces, notes)
    name = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    known = {"uniform": UniformPolicy(spaces), **named}
    if name in known:
        return translate(known[name], spaces, notes)
    if not Path(name).expanduser().exists() and re.fullmatch(r"[\w-]{1,31}", name):
        hint = did_you_mean(name, known) or f" Give a run, or one of: {', '.join(known)}."
        raise InputError(f"Unknown policy {name!r}.{hint}")
    return translate(load(name), spaces, notes)
