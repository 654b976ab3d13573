"""A log laid out for evaluation: its steps, its distinct states and a policy's choices there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core import Dataset, InputError, Policy
from zoo_core.arrays import Array, Rng
from zoo_core.experience import effective_horizon, steps_to_forget

NEGLIGIBLE = 1e-4
"""Steps whose discount is below this do not count."""
MOST_STEPS = 10_000
CHUNK_ROWS = 4096
UNLIKELY = 1e-9


class Log:
    """The steps of some episodes, each with its place, and one horizon for every estimate."""

    def __init__(self, dataset: Dataset, discount: float) -> None:
        self.dataset, self.steps, self.discount = dataset, dataset.transitions, discount
        self.times = dataset.times()
        self.episodes = dataset.episode_numbers()
        self.lasts = dataset.starts + dataset.lengths - 1
        lengths, finished = dataset.lengths, self.steps.terminated[self.lasts]
        longest = int(lengths.max())
        self.scattered = longest == 1 and not finished.all()
        """Whether the rows are single transitions, which say nothing of how episodes go."""
        self.clocked = longest > 1 and 2 * np.sum(finished & (lengths == longest)) > len(lengths)
        """Whether episodes end by the clock, which is then a part of the state."""
        survival = uncensored(lengths, finished)
        full = steps_to_forget(discount, NEGLIGIBLE) or int(effective_horizon(discount, longest))
        self.horizon = min(full, max(MOST_STEPS, longest))
        limit = longest if self.clocked else self.horizon
        # One episode that was cut off, such as the last of a collection, sets no limit.
        if not self.clocked and survival[-1] < 0.5 and np.sum(~finished) > 1:
            limit = int(np.argmax(survival < 0.5))
        self.limited = limit < self.horizon and not self.scattered and not self.clocked
        """Whether the horizon is where the record stops, and not where the future stops."""
        if not self.scattered:
            self.horizon = min(self.horizon, limit)
        self.censoring_weights = np.where(self.times < self.horizon, 1 / survival[self.times], 0.0)
        """How many episodes each step stands for, since others were cut off before it."""
        self.discounts = discount ** self.times.astype(np.float64)

    def per_episode(self, values: Array) -> Array:
        """The sum of each episode's values."""
        return np.add.reduceat(values, self.dataset.starts)

    def running_total(self, values: Array) -> Array:
        """The sum of the values up to each step of its episode."""
        total = np.cumsum(values)
        within: Array = total - (total - values)[self.dataset.starts][self.episodes]
        return within


def uncensored(lengths: Array, finished: Array) -> Array:
    """The probability that an episode which goes on is still recorded at step t (Kaplan-Meier)."""
    size = lengths.max() + 1
    cut = np.bincount(lengths[~finished], minlength=size)
    going_on = len(lengths) - np.cumsum(np.bincount(lengths, minlength=size)) + cut
    return np.cumprod(1 - cut / np.maximum(going_on, 1))


@dataclass(frozen=True)
class States:
    """The distinct observations of a log, so that a policy is asked about each only once."""

    rows: Array
    masks: Array | None
    times: Array | None
    """Where the clock is a part of the state."""
    here: Array
    """The state in which each step starts."""
    there: Array
    """And ends."""

    @classmethod
    def of(cls, log: Log) -> "States":
        """Within an episode, each step ends where the next one starts."""
        steps, count = log.steps, len(log.steps)
        cut = np.flatnonzero(steps.truncated & ~steps.terminated)
        rows = np.concatenate([steps.observations, steps.next_observations[cut]])
        masks = times = None
        if steps.masks is not None and steps.next_masks is not None:
            masks = np.concatenate([steps.masks, steps.next_masks[cut]])
        if log.clocked:
            times = np.concatenate([log.times, log.times[cut] + 1])
        parts = (rows, masks, times)
        first, numbers = distinct(*(part for part in parts if part is not None))
        following = np.arange(count) + ~steps.ended
        following[cut] = count + np.arange(len(cut))
        masks, times = (None if part is None else part[first] for part in (masks, times))
        return cls(rows[first], masks, times, numbers[:count], numbers[following])


def distinct(*arrays: Array) -> tuple[Array, Array]:
    """Where each distinct row first occurs, and which of them each row is.

    Sorting a 64-bit hash is many times quicker than sorting rows.
    """
    hashes = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        for column in array.reshape(len(array), -1).T:
            hashes ^= (column.astype(np.float64) + 0.0).view(np.uint64)
            for _ in range(2):
                hashes ^= hashes >> np.uint64(32)
                hashes *= np.uint64(0x9E3779B97F4A7C15)
    _, first, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    return first, numbers


@dataclass(frozen=True)
class Choices:
    """Parallel arrays: in this state, this action, with this probability."""

    states: Array
    actions: Array
    probabilities: Array

    @classmethod
    def of(cls, policy: Policy, states: States, rng: Rng) -> "Choices":
        """Every action, where they can be listed; otherwise one draw, which is unbiased too."""
        pieces = []
        for chunk, rows, masks in _chunks(policy, states.rows, states.masks):
            if policy.spaces.actions.sort == "discrete":
                table = policy.probabilities(rows, masks)
                at, actions = np.nonzero(table > UNLIKELY)
                pieces.append((chunk.start + at, actions, table[at, actions]))
            else:
                drawn = policy.act(rows, masks, rng)
                drawn = drawn.clip(-1, 1) if policy.spaces.actions.sort == "continuous" else drawn
                pieces.append((chunk.start + np.arange(len(rows)), drawn, np.ones(len(rows))))
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


def log_likelihoods(policy: Policy, log: Log, states: States, choices: Choices) -> Array | None:
    """log π(a|s) of each logged action; None for fixed real actions, which have no density."""
    steps, decoder = log.steps, policy.spaces.actions
    if decoder.sort == "discrete":
        listed = choices.states * decoder.n_actions + choices.actions
        wanted = states.here * decoder.n_actions + steps.actions
        at = np.searchsorted(listed, wanted).clip(max=len(listed) - 1)
        return np.where(listed[at] == wanted, np.log(choices.probabilities[at]), -np.inf)
    pieces = []
    for chunk, rows, masks in _chunks(policy, steps.observations, steps.masks):
        try:
            pieces.append(policy.log_likelihood(rows, steps.actions[chunk], masks))
        except InputError:
            return None
    return np.concatenate(pieces)


def _chunks(policy: Policy, rows: Array, masks: Array | None) -> Iterator[tuple[slice, Array, Any]]:
    for start in range(0, len(rows), CHUNK_ROWS):
        at = slice(start, start + CHUNK_ROWS)
        yield at, rows[at], policy.allowed(rows[at]) if masks is None else masks[at]
