"""What boosted trees minimise. Scores have the shape `(outputs, samples)`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from zoo_core.arrays import Array


class Loss(ABC):
    """Of each sample, as a function of its scores."""

    @abstractmethod
    def start(self, weights: Array) -> Array:
        """The constant scores that are best for samples with these `weights`."""

    @abstractmethod
    def __call__(self, scores: Array, at: Array) -> Array:
        """Given all `scores`, for the samples `at` some positions."""

    @abstractmethod
    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The first and the second, by each of the `scores`."""


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half of it."""

    targets: Array
    """One for each sample."""

    def start(self, weights: Array) -> Array:
        """The mean."""
        used = weights > 0
        return np.array([(self.targets * weights)[used].sum() / weights[used].sum()])

    def __call__(self, scores: Array, at: Array) -> Array:
        """(score - target)² / 2."""
        return np.asarray((scores[0] - self.targets).take(at) ** 2 / 2)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The error, and one."""
        return scores - self.targets, np.ones((1, 1))


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """The scores are the logits of the labels. Of two labels, only the second has one."""

    labels: Array
    """One for each sample. Each from 0 to the largest must have some weight."""

    @staticmethod
    def probabilities(scores: Array) -> Array:
        """Of each label, given the `scores`."""
        logits = np.vstack([0 * scores, scores]) if len(scores) == 1 else scores
        odds = np.exp(logits - logits.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))

    def start(self, weights: Array) -> Array:
        """The logits of the labels' shares."""
        logs = np.log(np.bincount(self.labels, weights))
        return np.diff(logs) if len(logs) == 2 else logs - logs.mean()

    def __call__(self, scores: Array, at: Array) -> Array:
        """-log p(label)."""
        found = self.probabilities(scores.take(at, axis=1))[self.labels[at], np.arange(len(at))]
        return np.asarray(-np.log(found.clip(min=1e-300)))

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The excess of each probability p over its indicator, and p (1 - p)."""
        every = self.probabilities(scores)
        own, labels = every[-len(scores) :], np.arange(len(every))[-len(scores) :]
        return own - (self.labels == labels[:, None]), own * (1 - own)
