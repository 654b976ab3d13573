"""The cross-entropy method (Rubinstein 1999), with the added noise of Szita and Lőrincz (2006)."""

import math

import numpy as np

from zoo_core import Learner, OnlineSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.schedules import ScheduledShare
from zoo_policy_gradient.population import Population, SearchSettings, summarise


class CEMSettings(SearchSettings):
    """The Gaussian over weights, and how it follows the best candidates."""

    population: int = setting(32, "Candidates in a generation", ge=2, search=[16, 32, 64])
    elite_share: float = setting(
        0.25, "The share of candidates that the Gaussian is fitted to", gt=0, lt=1
    )
    learning_rate: ScheduledShare = setting(
        0.7, "How far the Gaussian moves towards that fit", search=Range(0.2, 1)
    )
    noise: float = setting(1.0, "The first deviation of a layer's outputs", gt=0)
    extra_noise: float = setting(
        0.3,
        "A deviation added against premature convergence; it falls to zero with the budget",
        ge=0,
        search=Range(0.02, 1, log=True),
    )


def elites(scores: Array, share: float) -> Array:
    """The best share of the candidates and all that tie with them, but never the very worst."""
    threshold = np.sort(scores)[-math.ceil(share * len(scores))]
    return np.asarray((scores >= threshold) & (scores > scores.min()))


class CEM(Learner[CEMSettings, OnlineSource]):
    """Draw weights from a diagonal Gaussian, and refit it to those that score best."""

    settings_class = CEMSettings
    remembers = ("population", "variance")

    def __init__(self, settings: CEMSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.population = Population(settings, source, rng, settings.population)
        self.variance: Array = np.full(self.population.shape[1], settings.noise**2)

    def step(self) -> Metrics:
        """One generation. If all candidates tie, it teaches nothing."""
        settings, rate = self.settings, self.scheduled("learning_rate")
        deviation = np.sqrt(self.variance + settings.extra_noise**2 * (1 - self.source.progress))
        offsets = deviation * self.rng.standard_normal(self.population.shape)
        scores = self.population.scores(offsets)
        if len(best := offsets[elites(scores, settings.elite_share)]):
            self.population.move(rate * best.mean(axis=0))
            self.variance = (1 - rate) * self.variance + rate * best.var(axis=0)
        return summarise(scores) | {"deviation": float(deviation.mean())}

    @property
    def policy(self) -> Policy:
        """The Gaussian's mean."""
        return self.population.agent.policy

    def start_from(self, policy: Policy) -> None:
        """Centre the Gaussian on the policy, as narrow as if the search had found it."""
        self.population.agent.start_from(policy)
        self.variance = np.minimum(self.variance, self.settings.extra_noise**2)
