"""Conservative policy iteration (Kakade and Langford 2002)."""

from typing import Any, ClassVar, Literal

import numpy as np
import pydantic

from zoo_conservative.advantage_estimators import (
    EstimatorSettings,
    ExactEstimator,
    SampledEstimator,
)
from zoo_conservative.mixture import Mixture, tabular
from zoo_core import Critic, InputError, Learner, Policy, Range, Source, setting
from zoo_core.arrays import Rng
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_core.schedules import ScheduledShare
from zoo_core.storage import renamed

REFITS = 50
"""On a model, a search ends the run only after so many other fits also lead nowhere."""


class CPISettings(EstimatorSettings):
    """How far each step goes."""

    alpha: ScheduledShare | Literal["bound", "search"] = setting(
        0.2,
        "The greedy policy's share: a number (1 is API), bound (provably safe) or search, which "
        "is the default on a model",
        search=Range(0.02, 1.0, log=True),
    )
    max_components: int = setting(50, "The most policies that a mixture keeps", ge=1)

    @pydantic.field_validator("alpha", mode="before")
    @classmethod
    def _is_a_share(cls, value: object) -> object:
        word = isinstance(value, str) and value.isalpha() and value not in ("bound", "search")
        if word or (isinstance(value, int | float) and not 0 < value <= 1):
            raise ValueError(f"{value!r} is not a number above 0 and at most 1, bound or search")
        return value


def safe_alpha(advantage: float, reward_span: float, discount: float) -> float:
    """α = (1 - γ) 𝔸 / 4R, which gains at least 𝔸² / 8R, with values scaled by 1 - γ."""
    if advantage <= 0 or reward_span == 0:
        return 0.0
    return min((1 - discount) * advantage / (4 * reward_span), 1.0)


class CPI(Learner[CPISettings, Source]):
    """π <- (1 - α) π + α · greedy, where greedy maximises a regression of π's advantages."""

    settings_class = CPISettings
    remembers = ("mixture", "estimator")
    migrations: ClassVar = {"estimator": renamed(judge="estimator")}

    def __init__(self, settings: CPISettings, source: Any, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        if settings.alpha == "bound" and source.discount == 1:
            raise InputError("alpha=bound is zero at gamma 1. Give a number, or alpha=search.")
        self.estimator: ExactEstimator | SampledEstimator
        if source.access == "model":
            self.estimator = ExactEstimator(settings, source, rng)
        else:
            self.estimator = SampledEstimator(settings, source, rng, settings.alpha == "search")
        self.mixture: Mixture = Mixture.of(UniformPolicy(source.spaces))

    def step(self) -> Metrics:
        """Fit the mixture's advantages, and move it toward their greedy policy."""
        estimator = self.estimator
        greedy = self._greedy(estimator.fit_advantages(self.mixture))
        alpha = self._alpha(greedy)
        if not alpha and self.settings.alpha == "search" and isinstance(estimator, ExactEstimator):
            greedy, alpha = self._try_other_fits(estimator, greedy)
        mixture = self.mixture.toward(greedy, alpha)
        if estimator.states is not None:
            summed = mixture.probabilities(estimator.states, estimator.masks)
            mixture = Mixture.of(tabular(self.source.spaces, summed))
        self.converged = estimator.is_final(greedy, alpha)
        self.mixture = mixture.thinned(self.settings.max_components, self.rng)
        return {"alpha": alpha} | estimator.improvement(mixture)

    def _try_other_fits(self, estimator: ExactEstimator, greedy: Policy) -> tuple[Policy, float]:
        """The least squared error need not give the best policy that the features allow."""
        for _ in range(REFITS):
            greedy = self._greedy(estimator.refit())
            if estimator.policy_advantage(self.mixture, greedy) > 0 and (
                alpha := self._alpha(greedy)
            ):
                return greedy, alpha
        return greedy, 0.0

    def _greedy(self, advantages: Function) -> Policy:
        greedy, states = GreedyPolicy(self.source.spaces, advantages), self.estimator.states
        if states is None:
            return greedy
        # Where the fit prefers nothing, as in a state that was not visited, the policy stays.
        tied = np.ptp(advantages(states), axis=1, keepdims=True) == 0
        old, new = (p.probabilities(states, self.estimator.masks) for p in (self.mixture, greedy))
        return tabular(self.source.spaces, np.where(tied, old, new))

    def _alpha(self, greedy: Policy) -> float:
        estimator, rule = self.estimator, self.settings.alpha
        if rule == "bound":
            advantage = estimator.policy_advantage(self.mixture, greedy)
            return safe_alpha(advantage, estimator.reward_span, self.source.discount)
        if rule == "search":
            mixtures = (self.mixture.toward(greedy, alpha) for alpha in estimator.alphas)
            values = np.array([estimator.value(mixture) for mixture in mixtures])
            # Of equals the longest step, since it also improves the states that are not visited.
            return estimator.alphas[np.argmax(values >= values.max() - 1e-12 * abs(values.max()))]
        return self.scheduled("alpha")

    @property
    def policy(self) -> Policy:
        """The mixture, which stays stochastic."""
        components = self.mixture.components
        return components[0] if len(components) == 1 else self.mixture

    @property
    def critic(self) -> Critic | None:
        """The values of the mixture before its last step."""
        return self.estimator.critic

    def start_from(self, policy: Policy) -> None:
        """Any policy can be the first component."""
        self.mixture = policy if isinstance(policy, Mixture) else Mixture.of(policy)
