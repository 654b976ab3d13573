"""Puts its expected value in the place of a reward that is huge, rare and a matter of luck.

Most rollouts lack such a reward, and an update is as long with it as without. So the many updates
that lack it would outvote the few that have it, however much it weighs in the mean.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from zoo_core import Stateful, Transitions
from zoo_core.arrays import Array

HUGE = 200
"""How many times an ordinary reward's size a rare one has, at least."""
RARE = 1 / 200
"""Where they come at a higher rate, rollouts hold them, and they are left as they are."""
SAMPLE_SIZE, SAMPLE_NUMBERS, MOST_EVENTS = 4096, 2**19, 256
MOST_COLUMNS = 512
"""In a wider observation, such as a picture, a tree cannot tell luck from a state's doing."""
CHOICE_EVIDENCE, STATE_EVIDENCE = 2.0, 3.0
"""The log-likelihood ratios that split the steps by a choice or a number, beyond that of chance."""
RIDGE, REFIT_GROWTH = 0.05, 1.02
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
TIME, KEY, REWARD, FIRST = range(4)
"""The columns of a kept step: these, the encoded action, and the observation."""


class RareRewards(Stateful):
    """Keeps the *events* of the whole run and a sample of its other steps, and fits a tree to both.

    Each leaf has a rate of events, and a size that is linear in the action. A gain that ends an
    episode is a goal and no event, since a learner should seize on the way that led to it.
    Nor is a loss that comes with the end of most episodes.
    """

    remembers = (
        "count",
        "share",
        "sample",
        "events",
        "leaves",
        "fitted_at",
        "usual",
        "ends",
        "huge_ends",
    )

    def __init__(self, n_choices: int = 0) -> None:
        self.n_choices = n_choices
        """How many of an encoded action's columns mark a choice. The amounts follow them."""
        self.count, self.share, self.fitted_at, self.usual = 0, 1.0, 0, 0.0
        """`share` of the steps are in the sample. `usual` is the size of an ordinary reward."""
        self.ends = self.huge_ends = 0
        self.sample = self.events = np.zeros((0, 0))
        self.leaves: list[list[Any]] = []
        """Those in which events are rare: lower and upper bounds, rate, and the size's weights."""

    def spread(self, batch: Transitions, taken: Array, progress: float) -> Array:
        """The rewards to learn from, for a rollout whose encoded actions are `taken`."""
        if batch.observations.shape[1] > MOST_COLUMNS:
            return batch.rewards
        rewards, times = batch.rewards, self.count + np.arange(len(batch))
        keys, self.count = times * GOLDEN_RATIO % 1, self.count + len(batch)

        def steps(chosen: Array | slice) -> Array:
            parts = (times, keys, rewards, taken.clip(-1, 1), batch.observations)
            return np.column_stack([part[chosen] for part in parts])

        self._keep(steps(keys < self.share))
        self.ends += int(batch.ended.sum())
        huge = np.zeros(len(batch), bool)
        if not self.usual or abs(rewards).max() > HUGE / 10 * self.usual:
            sizes = abs(self.sample[:, REWARD])
            self.usual = float(np.quantile(sizes[sizes > 0], 0.9)) if sizes.any() else 0.0
            huge = abs(rewards) > (HUGE * self.usual or np.inf)
            self.huge_ends += int((huge & batch.ended).sum())
            huge &= ~(batch.ended & ((rewards > 0) | (2 * self.huge_ends > self.ends)))
        if huge.any():
            self._add_events(steps(huge))
        if len(self.events) and (huge.any() or self.count > REFIT_GROWTH * self.fitted_at):
            self.leaves, self.fitted_at = list(self._fit(taken.shape[1], progress)), self.count
        if not self.leaves:
            return rewards
        rows, spread = steps(slice(None))[:, FIRST:], rewards.copy()
        for low, high, rate, weights in self.leaves:
            inside = ((low < rows) & (rows <= high)).all(axis=1)
            sizes = weights[0] + rows[inside, : len(weights) - 1] @ weights[1:]
            # An event keeps what sets it apart from the usual size, which the state may decide.
            spread[inside] += (rate - huge[inside]) * sizes
        return spread

    @property
    def matter(self) -> bool:
        """Whether their mean is anywhere of the size of ordinary rewards."""
        return any(rate * abs(weights).sum() > self.usual / 10 for *_, rate, weights in self.leaves)

    def _keep(self, steps: Array) -> None:
        self.sample = np.vstack([self.sample, steps]) if len(self.sample) else steps
        while len(self.sample) > SAMPLE_SIZE or self.sample.size > SAMPLE_NUMBERS:
            self.share /= 2
            self.sample = self.sample[self.sample[:, KEY] < self.share]

    def _add_events(self, steps: Array) -> None:
        events = np.vstack([self.events, steps]) if len(self.events) else steps
        self.events = events[-MOST_EVENTS:]
        if len(events) > MOST_EVENTS:
            self.sample = self.sample[self.sample[:, TIME] > events[-MOST_EVENTS - 1, TIME]]

    def _fit(self, n_taken: int, progress: float) -> Iterator[list[Any]]:
        """Early on, a choice is blamed on little evidence, so that the others are tried."""
        width = self.events.shape[1] - FIRST
        needed = np.full(width, STATE_EVIDENCE + math.log(10 * width))
        needed[: self.n_choices] = CHOICE_EVIDENCE * progress + math.log(max(self.n_choices / 2, 1))
        waiting = [(np.full(width, -np.inf), np.full(width, np.inf), self.events, self.sample)]
        while waiting:
            low, high, events, sample = waiting.pop()
            column, edge = _best_split(events[:, FIRST:], sample[:, FIRST:], self.share, needed)
            if column is not None:
                for below in (True, False):
                    bounds = low.copy(), high.copy()
                    bounds[below][column] = edge
                    own = [
                        rows[(rows[:, FIRST + column] <= edge) == below]
                        for rows in (events, sample)
                    ]
                    waiting += [(*bounds, own[0], own[1])] if len(own[0]) else []
            elif (rate := len(events) / (len(events) + len(sample) / self.share)) < RARE:
                terms = np.column_stack([np.ones(len(events)), events[:, FIRST : FIRST + n_taken]])
                gram = terms.T @ terms + RIDGE * np.eye(n_taken + 1)
                weights = np.linalg.solve(gram, terms.T @ events[:, REWARD])
                weights[0] += np.mean(events[:, REWARD] - terms @ weights)
                yield [low, high, rate, weights]


def _best_split(
    events: Array, sample: Array, share: float, needed: Array
) -> tuple[int | None, float]:
    """The column and edge at which the rates of events differ most, if by the `needed` evidence."""

    def log_likelihood(count: Array, sampled: Array) -> Array:
        # One more sampled step, since a side with none may still hold many.
        steps = count + (sampled + 1) / share
        return np.asarray(count * np.log(np.maximum(count, 1) / steps))

    best: tuple[float, int | None, float] = (1e-9, None, 0.0)
    whole = log_likelihood(np.array(len(events)), np.array(len(sample)))
    for column, (own, others) in enumerate(zip(np.sort(events.T), np.sort(sample.T), strict=True)):
        beside = [others[:: 1 + len(others) // 64], own, np.nextafter(own, -np.inf)]
        edges = np.unique(np.concatenate(beside))[:-1]
        counts, sampled = (each.searchsorted(edges, "right") for each in (own, others))
        above = log_likelihood(len(own) - counts, len(others) - sampled)
        gains = log_likelihood(counts, sampled) + above - whole - needed[column]
        if len(edges) and gains.max() > best[0]:
            best = float(gains.max()), column, float(edges[gains.argmax()])
    return best[1:]
