"""Exploration that goes on until the state has made a difference to the reward."""

import numpy as np

from zoo_core import Stateful, Transitions
from zoo_core.arrays import Array, Rng

FIRST_STEPS = 2000
"""With less experience, a reward may merely be late."""
LAST_SHARE = 0.5
"""By this share of the budget, the rewards are taken to be all that there is."""
FADE_STEPS = 20_000
HOLDS = np.array([0.97, 0.9, 0.5, 0.98, 0.0, 0.95, 0.8, 0.99])
"""For each environment in turn, the probability that it keeps its noise for another step."""
UNEXPLAINED = 1e-9
"""A share of the variance that rounding accounts for. A large cost may hide a telling reward."""


class Search(Stateful):
    """Lasts while no episode has terminated, and the action alone explains each reward.

    Then there is nothing to learn but to spare effort, and noise that is drawn anew at each step
    cancels itself out. So the noise is held for several steps, which leaves each step's
    distribution as it is, and the agent keeps its policy wide. Both fade once something is found.
    """

    remembers = ("found", "strength", "held")

    def __init__(self) -> None:
        self.found, self.strength = False, 0.0
        """`strength` is from 0, for no search, to 1."""
        self.held: Array | None = None

    def observe(self, batch: Transitions, taken: Array, steps: int, progress: float) -> None:
        """Take in a rollout, whose encoded actions are `taken`."""
        self.found = (
            self.found or bool(batch.terminated.any()) or not _explains(taken, batch.rewards)
        )
        if self.found:
            self.found, self.strength = True, max(self.strength - len(batch) / FADE_STEPS, 0.0)
        elif steps >= FIRST_STEPS:
            self.strength = min(max(2 * (1 - progress / LAST_SHARE), 0.0), 1.0)

    def hold(self, noise: Array, rng: Rng) -> Array:
        """Noise of shape `(rounds, n_envs, ...)`, in which some rounds repeat the one before."""
        if self.strength:
            holds = np.resize(HOLDS, noise.shape[1]) ** (1 / self.strength)
            for own, repeats in zip(noise, rng.random(noise.shape[:2]) < holds, strict=True):
                if self.held is not None:
                    own[repeats] = self.held[repeats]
                self.held = own.copy()
        return noise


def _explains(taken: Array, rewards: Array) -> bool:
    """Whether rewards are a constant less a cost of each part of the action."""
    centred = rewards - rewards.mean()
    if not np.ptp(rewards):
        return True
    inside = taken.clip(-1, 1).astype(np.float64)
    terms = np.hstack([inside, abs(inside), inside**2, taken, taken**2])
    terms -= terms.mean(axis=0)
    weights = np.linalg.lstsq(terms.T @ terms, terms.T @ centred, rcond=1e-13)[0]
    return bool(np.square(centred - terms @ weights).sum() < UNEXPLAINED * (centred @ centred))
