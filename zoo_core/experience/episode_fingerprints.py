"""Recognises the episodes that a policy learned on, in the same log or a later export of it.

Two mistakes would each bias a verdict: evaluating on episodes that the learner saw, and dropping
fresh ones that only look like them, as short episodes of a small MDP do all the time.
"""

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from zoo_core.arrays import Array
from zoo_core.experience.dataset import Dataset
from zoo_core.spaces.encoder import Encoder
from zoo_core.spaces.labels import Labels
from zoo_core.spaces.leaves import Leaf
from zoo_core.storage.migrations import added
from zoo_core.storage.parts import Part

WINDOWS = (1, 2, 4, 8, 16)
LOOK_ALIKES = 0.01
"""The largest share of stretches that may recur in a log for one to identify its episode."""


@dataclass(eq=False)
class EpisodeFingerprints(Part):
    """Hashes of the episodes of one log."""

    kind = "episode-fingerprints"
    migrations: ClassVar = {"pooling": added(encoder=None, with_actions=True)}

    fingerprints: Array
    """Of every episode, in order."""
    openings: str
    """Of the first step of every episode, in order: the same log, however it is read."""
    learned: Array
    """Which of them the learner saw."""
    window: int
    stretches: Array
    """Of the first and the last `window` steps of each learned episode; 0 where not distinctive."""
    encoder: Encoder | None
    """Whose labels were hashed. Another log may number or pool them differently."""
    with_actions: bool
    """False where real actions were scaled anew, since they then round differently."""

    @classmethod
    def of(cls, log: Dataset, learned: Array, with_actions: bool = True) -> "EpisodeFingerprints":
        """With the shortest stretches that tell episodes apart, if there are any."""
        reading = (log.spaces.observations, with_actions)
        steps = _step_hashes(log, *reading)
        starts, lengths = log.starts[learned], log.lengths[learned]
        whole = (_fingerprints(steps, log), _digest(steps[log.starts]), learned)
        for window in (each for each in WINDOWS if np.mean(lengths >= each) > 0.5):
            everywhere = _windows(steps, log, window)
            ends = np.stack([starts + np.minimum(window, lengths), starts + lengths], axis=1) - 1
            stretches, ordered = everywhere[ends], np.sort(everywhere)
            counts = ordered.searchsorted(stretches, "right") - ordered.searchsorted(stretches)
            if np.mean(counts[lengths >= window] > 1) <= LOOK_ALIKES:
                return cls(*whole, window, stretches * (counts == 1), *reading)
        return cls(*whole, 1, np.zeros((len(starts), 2), np.uint64), *reading)

    def are_of(self, log: Dataset) -> bool:
        """Whether a log has just these episodes, with the same rewards, in any order."""
        theirs = _fingerprints(_step_hashes(log, self.encoder, self.with_actions), log)
        return np.array_equal(np.sort(theirs), np.sort(self.fingerprints))

    def find_in(self, log: Dataset) -> Array:
        """Which episodes of a log are, or share steps with, those that were learned on."""
        steps, count = _step_hashes(log, self.encoder, self.with_actions), len(self.learned)
        theirs, ours = _fingerprints(steps, log), self.fingerprints[self.learned]
        overlaps = self._overlaps(theirs)
        same_openings = _digest(steps[log.starts[:count]]) == self.openings
        # Openings that are all alike say nothing of the order.
        telling = len(np.unique(steps[log.starts[:count]])) > 1 or not overlaps
        if np.array_equal(theirs[:count], self.fingerprints) or (same_openings and telling):
            return np.pad(self.learned, (0, len(theirs) - count))
        found = _one_for_each(theirs, ours) & overlaps
        # The rest may be there still, grown or cut.
        stretches = self.stretches[~(np.isin(ours, theirs) & overlaps)]
        shared = np.isin(_windows(steps, log, self.window), stretches[stretches != 0])
        return np.asarray(found | np.logical_or.reduceat(shared, log.starts))

    def within(self, encoder: Encoder) -> "EpisodeFingerprints":
        """With a stand-in for each label that `encoder` lacks, since it may have been pooled."""
        if self.encoder is None:
            return self
        shared = {leaf.path: getattr(leaf.space, "positions", ()) for leaf in encoder.leaves}

        def withheld(leaf: Leaf) -> Any:
            if not isinstance(space := leaf.space, Labels):
                return space
            known, text = shared.get(leaf.path, ()), space.is_text
            stand_ins = (f"(withheld {at})" if text else -(2**62) - at for at in itertools.count())
            pairs = zip(space.labels, stand_ins, strict=False)
            return Labels([own if own in known else other for own, other in pairs], space.rest)

        leaves = [withheld(leaf) for leaf in self.encoder.leaves]
        return replace(self, encoder=self.encoder.with_leaves(leaves))

    def _overlaps(self, theirs: Array) -> bool:
        """Whether more episodes match than would in a fresh log, by the Good-Turing estimate."""
        if np.array_equal(np.sort(theirs), np.sort(self.fingerprints)):
            return True
        known, counts = np.unique(self.fingerprints, return_counts=True)
        repeats = 1 - np.sum(counts == 1) / len(self.fingerprints)
        variance = 2 * repeats * (1 - repeats) * (1 / len(theirs) + 1 / len(self.fingerprints))
        return bool(np.isin(theirs, known).mean() > repeats + 3 * np.sqrt(variance))


def unseen(log: Dataset, records: Iterable[EpisodeFingerprints]) -> Array:
    """Which episodes of a log none of these records knows."""
    fresh = np.ones(log.n_episodes, bool)
    for record in records:
        fresh &= ~record.find_in(log)
    return fresh


def _one_for_each(theirs: Array, ours: Array) -> Array:
    """Marks as many of equal episodes as were learned on, which leaves their held-out twins."""
    order, ours = np.argsort(theirs, kind="stable"), np.sort(ours)
    ordered = theirs[order]
    repeat = np.arange(len(ordered)) - ordered.searchsorted(ordered)
    marked = np.empty(len(ordered), bool)
    marked[order] = repeat < ours.searchsorted(ordered, "right") - ours.searchsorted(ordered)
    return marked


def _digest(hashes: Array) -> str:
    return hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()


def _mix(hashes: Array, more: Array) -> Array:
    mixed = (hashes ^ more) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed ^ (mixed >> np.uint64(29)))


def _bits(column: Array) -> Array:
    """As float32, so that a log reads the same from a format of less precision."""
    return np.asarray((column + 0.0).astype(np.float32).view(np.uint32))


def _step_hashes(log: Dataset, encoder: Encoder | None, with_actions: bool) -> Array:
    """Without rewards, since the same steps may be read again with another reward column."""
    steps, hashes = log.transitions, np.ones(len(log), np.uint64)
    own = log.spaces.observations
    rows = own.in_terms_of(encoder or own, steps.observations)
    successors = own.in_terms_of(encoder or own, steps.next_observations)
    for array in (rows, steps.actions, successors) if with_actions else (rows, successors):
        for column in array.reshape(len(log), -1).T:
            hashes = _mix(hashes, _bits(column))
    return hashes


def _fingerprints(steps: Array, log: Dataset) -> Array:
    placed = _mix(_mix(steps, _bits(log.transitions.rewards)), log.times().astype(np.uint64))
    return np.add.reduceat(placed, log.starts)


def _windows(steps: Array, log: Dataset, window: int) -> Array:
    """A hash of the `window` steps that end at each step; 0 where the episode has fewer."""
    hashes = steps
    for back in range(1, window):
        hashes = _mix(hashes, np.roll(steps, back))
    return np.where(log.times() >= window - 1, hashes, np.uint64(0))
