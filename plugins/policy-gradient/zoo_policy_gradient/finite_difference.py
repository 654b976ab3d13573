"""Gradients from central differences along random directions (Mania, Guy and Recht 2018)."""

import numpy as np

from zoo_core import Learner, OnlineSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.schedules import Scheduled
from zoo_policy_gradient.population import Population, SearchSettings, summarise


class FiniteDifferenceSettings(SearchSettings):
    """The perturbations and the step."""

    directions: int = setting(
        8, "Random directions in an iteration, each tried both ways", ge=1, search=[4, 8, 16, 32]
    )
    noise: float = setting(
        0.3,
        "How much a perturbation changes a layer's outputs",
        gt=0,
        search=Range(0.03, 1, log=True),
    )
    learning_rate: Scheduled = setting(
        0.3, "The size of a step, in the same units", search=Range(0.03, 1, log=True)
    )
    anneal: bool = setting(True, "Lower a step size that has no schedule linearly, to zero")


def central_differences(directions: Array, ahead: Array, behind: Array, noise: float) -> Array:
    """∇J ≈ mean of u · (J(θ + σu) - J(θ - σu)) / 2σ, for directions u with E[u uᵀ] = I."""
    return np.asarray((ahead - behind) @ directions / (2 * noise * len(directions)))


class FiniteDifference(Learner[FiniteDifferenceSettings, OnlineSource]):
    """Ascend that gradient, in steps that do not depend on the scale of the rewards."""

    settings_class = FiniteDifferenceSettings
    remembers = ("population",)

    def __init__(self, settings: FiniteDifferenceSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.population = Population(settings, source, rng, 2 * settings.directions)

    def step(self) -> Metrics:
        """Score the perturbations, and step by the gradient times σ over the scores' deviation."""
        settings, noise = self.settings, self.settings.noise
        rate = self.scheduled("learning_rate", "linear")
        directions = self.rng.standard_normal((settings.directions, self.population.shape[1]))
        scores = self.population.scores(noise * np.vstack([directions, -directions]))
        ahead, behind = np.split(scores, 2)
        gradient = central_differences(directions, ahead, behind, noise)
        if gradient.any():
            self.population.move(rate * noise / scores.std() * gradient)
        return summarise(scores) | {"gradient_norm": float(np.linalg.norm(gradient))}

    @property
    def policy(self) -> Policy:
        """The unperturbed policy."""
        return self.population.agent.policy

    def start_from(self, policy: Policy) -> None:
        """Begin with the policy's weights."""
        self.population.agent.start_from(policy)
