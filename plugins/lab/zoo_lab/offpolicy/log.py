"""A log laid out for evaluation: its steps, its states and a policy's choices there."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core import Dataset, InputError, Policy
from zoo_core.arrays import Array, Rng, sample_rows
from zoo_core.experience import effective_horizon, steps_to_forget

NEGLIGIBLE = 1e-4
"""Steps whose discount is below this do not count."""
MOST_STEPS = 10_000
CHUNK_ROWS = 4096
PIECE_NUMBERS = 2**16
"""A few arrays of so many stay in the processor's cache."""
UNLIKELY = 1e-9
MOST_CHOICES = 4
"""Where a policy spreads over more actions than this, a model with features takes one draw."""


class Log:
    """The steps of some episodes, each with its place, and one horizon for every estimate."""

    def __init__(self, dataset: Dataset, discount: float) -> None:
        self.discount = discount = float(discount)
        self.lay_out(dataset)
        lengths = dataset.lengths
        finished = self.steps.terminated[dataset.starts + lengths - 1]
        self.longest = longest = int(lengths.max())
        self.scattered = longest == 1 and not finished.all()
        """Whether the rows are single transitions, which say nothing of how episodes go."""
        self.clocked = longest > 1 and 2 * np.sum(finished & (lengths == longest)) > len(lengths)
        """Whether episodes end by the clock, which is then a part of the state."""
        survival = uncensored(lengths, finished)
        full = steps_to_forget(discount, NEGLIGIBLE) or int(effective_horizon(discount, longest))
        self.horizon = full = min(full, max(MOST_STEPS, longest))
        if self.clocked or self.steps.terminated.all():
            self.horizon = full = min(full, longest)
        # One episode that was cut off, such as the last of a collection, sets no limit.
        elif not self.scattered and survival[-1] < 0.5 and np.sum(~finished) > 1:
            self.horizon = min(full, int(np.argmax(survival < 0.5)))
        self.beyond = full - self.horizon
        """The steps that the objective counts after most records have stopped."""
        self.censoring_weights = np.where(self.times < self.horizon, 1 / survival[self.times], 0.0)
        """How many episodes each step stands for, since others were cut off before it."""
        self.extremes = self.steps.rewards.min(), self.steps.rewards.max()
        self.cut = np.flatnonzero(self.steps.truncated & ~self.steps.terminated)
        """The steps whose successor is no step's start."""
        self.whole, self.chosen = self, np.ones(dataset.n_episodes, bool)
        """The log that this is a part of, and which of its episodes."""
        self.here = np.arange(len(dataset))
        """The state in which each step starts, among those of `at_states`."""
        self.there = self.here + ~self.steps.ended
        self.there[self.cut] = len(dataset) + np.arange(len(self.cut))

    def lay_out(self, dataset: Dataset) -> None:
        """Place each step in its episode."""
        self.dataset, self.steps = dataset, dataset.transitions
        self.times, self.episodes = dataset.times(), dataset.episode_numbers()
        self.discounts = self.discount ** self.times.astype(np.float64)

    def part(self, episodes: Array) -> "Log":
        """Some of the episodes, with the same horizon. Its `here` are positions in this log."""
        part, rows = copy.copy(self), episodes[self.episodes]
        part.lay_out(self.dataset.select(episodes))
        part.censoring_weights = self.censoring_weights[rows]
        part.here, part.chosen = self.here[rows], episodes
        return part

    def at_states(self, before: Array, after: Array) -> Array:
        """A value for each state, from those before and after each step."""
        return np.concatenate([before, after[self.cut]])

    def bounds(self, beyond: int, room: float = 1.0) -> tuple[float, float]:
        """The least and the most that a value can be, or `room` times that."""
        total = np.sum(self.discount ** np.arange(self.horizon + beyond)) * room
        low, high = self.extremes
        return float(min(low * total, low * room, 0)), float(max(high * total, high * room, 0))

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
    """What a policy is asked about: each state of a log, or for a table each distinct one."""

    rows: Array
    masks: Array | None
    numbers: Array
    """Which of these each state of the log is."""

    @classmethod
    def of(cls, log: Log) -> "States":
        """Within an episode, each step ends where the next one starts."""
        steps, masks = log.steps, None
        rows = log.at_states(steps.observations, steps.next_observations)
        if steps.masks is not None and steps.next_masks is not None:
            masks = log.at_states(steps.masks, steps.next_masks)
        return cls(rows, masks, np.arange(len(rows)))

    def merged(self, log: Log) -> "States":
        """Each distinct one once."""
        times = log.at_states(log.times, log.times + 1) if log.clocked else None
        first, numbers = distinct(*(a for a in (self.rows, self.masks, times) if a is not None))
        return States(self.rows[first], None if self.masks is None else self.masks[first], numbers)


def pieces(count: int, width: int) -> list[slice]:
    """Of `count` rows of features: at least one."""
    length = max(PIECE_NUMBERS // width, 1)
    return [slice(start, start + length) for start in range(0, max(count, 1), length)]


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
    log_likelihoods: Array | None
    """log π(a|s) of each logged action; None for fixed real actions, which have no density."""

    @classmethod
    def of(cls, policy: Policy, log: Log, states: States, exact: bool, rng: Rng) -> "Choices":
        """Every action, where they can be listed; otherwise one draw, which is unbiased too."""
        decoder, pieces = policy.spaces.actions, []
        for chunk, rows, masks in _chunks(policy, states.rows, states.masks):
            if decoder.sort == "discrete":
                table = policy.probabilities(rows, masks)
                at, actions = np.nonzero(table > UNLIKELY)
                pieces.append((chunk.start + at, actions, table[at, actions]))
            else:
                drawn = policy.act(rows, masks, rng)
                drawn = drawn.clip(-1, 1) if decoder.sort == "continuous" else drawn
                pieces.append((chunk.start + np.arange(len(rows)), drawn, np.ones(len(rows))))
        at, actions, probabilities = map(np.concatenate, zip(*pieces, strict=True))
        if decoder.sort != "discrete":
            return cls(at, actions, probabilities, _log_likelihoods(policy, log))
        listed = at * decoder.n_actions + actions
        wanted = states.numbers[log.here] * decoder.n_actions + log.steps.actions
        found = np.searchsorted(listed, wanted).clip(max=len(listed) - 1)
        logs = np.where(listed[found] == wanted, np.log(probabilities[found]), -np.inf)
        if not exact and len(at) > MOST_CHOICES * len(states.rows):
            table = np.zeros((len(states.rows), decoder.n_actions), np.float32)
            table[at, actions] = probabilities
            return cls(np.arange(len(table)), sample_rows(table, rng), np.ones(len(table)), logs)
        return cls(at, actions, probabilities, logs)

    @classmethod
    def constant(cls, action: Array, log: Log, states: States) -> "Choices":
        """One action. Where a mask forbids it, the log's most common one that is allowed."""
        count, decoder = len(states.rows), log.dataset.spaces.actions
        actions = np.broadcast_to(action, (count, *decoder.shape))
        if states.masks is not None and decoder.sort == "discrete":
            actions = (preferences(action, log) * states.masks).argmax(axis=1)
        same = (actions[states.numbers[log.here]] == log.steps.actions).reshape(len(log.here), -1)
        logs = None if decoder.continuous else np.where(same.all(axis=1), 0.0, -np.inf)
        return cls(np.arange(count), actions, np.ones(count), logs)


def preferences(action: Array, log: Log) -> Array:
    """A rank from 1 for each discrete action: highest for this one, and then by frequency."""
    counts = np.bincount(log.steps.actions, minlength=log.dataset.spaces.actions.n_actions)
    counts[action] = counts.max() + 1
    return len(counts) - np.argsort(np.argsort(-counts, kind="stable"))


def _log_likelihoods(policy: Policy, log: Log) -> Array | None:
    steps, pieces = log.steps, []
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
