"""Conservative policy iteration (Kakade and Langford 2002)."""

from typing import Literal

import numpy as np
import pydantic

from zoo_conservative.judges import ExactJudge, JudgeSettings, SampledJudge
from zoo_conservative.mixture import Mixture, tabular
from zoo_core import Critic, InputError, Learner, ModelSource, OnlineSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy, UniformPolicy

MAX_TABLE = 10_000
"""From samples, the mixture is kept as one table up to this many states."""


class CPISettings(JudgeSettings):
    """How far each step goes."""

    alpha: float | Literal["bound", "search"] = setting(
        0.2,
        "The greedy policy's share: a number (1 is API), bound (provably safe) or search",
        search=Range(0.02, 1.0, log=True),
    )
    max_components: int = setting(50, "The most policies that a mixture keeps", ge=1)

    @pydantic.field_validator("alpha", mode="before")
    @classmethod
    def _is_a_share(cls, value: object) -> object:
        if value not in ("bound", "search") and not (
            isinstance(value, int | float) and 0 < value <= 1
        ):
            raise ValueError(f"{value!r} is not a number above 0 and at most 1, bound or search")
        return value


def safe_alpha(advantage: float, reward_span: float, discount: float) -> float:
    """α = (1 - γ) 𝔸 / 4R, which gains at least 𝔸² / 8R, with values scaled by 1 - γ."""
    if advantage <= 0 or reward_span == 0:
        return 0.0
    return min((1 - discount) * advantage / (4 * reward_span), 1.0)


class CPI(Learner[CPISettings, OnlineSource | ModelSource]):
    """π <- (1 - α) π + α · greedy, where greedy maximises a regression of π's advantages."""

    settings_class = CPISettings
    remembers = ("mixture", "judge")

    def __init__(self, settings: CPISettings, source: OnlineSource | ModelSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        if settings.alpha == "bound" and source.discount == 1:
            raise InputError("alpha=bound is zero at gamma 1. Give a number, or alpha=search.")
        self.judge: ExactJudge | SampledJudge
        encoder = source.spaces.observations
        self.states: Array | None = None
        """Every state, where the mixture can be summed into a table with nothing lost."""
        self.masks: Array | None = None
        if isinstance(source, ModelSource):
            self.judge = ExactJudge(settings, source, rng)
            self.states, self.masks = encoder.rows(), source.model.masks
        else:
            self.judge = SampledJudge(settings, source, rng, searches=settings.alpha == "search")
            if source.masks is None and (encoder.n_states or np.inf) <= MAX_TABLE:
                self.states = encoder.rows()
        self.mixture: Mixture = Mixture.of(UniformPolicy(source.spaces))

    def step(self) -> Metrics:
        """Judge the mixture, and move it toward the greedy policy."""
        greedy = self._greedy(self.judge.fit_advantages(self.mixture))
        alpha = self._alpha(greedy)
        mixture = self.mixture.toward(greedy, alpha)
        if self.states is not None:
            summed = mixture.probabilities(self.states, self.masks)
            mixture = Mixture.of(tabular(self.source.spaces, summed))
        metrics = {"alpha": alpha}
        if isinstance(self.judge, ExactJudge):
            metrics |= self.judge.improvement(mixture)
            self.converged = alpha == 0 or self.judge.changes_nothing(greedy)
        self.mixture = mixture.thinned(self.settings.max_components, self.rng)
        return metrics

    def _greedy(self, advantages: Function) -> Policy:
        greedy = GreedyPolicy(self.source.spaces, advantages)
        if self.states is None:
            return greedy
        # Where the fit prefers nothing, as in a state that was not visited, the policy stays.
        tied = np.ptp(advantages(self.states), axis=1, keepdims=True) == 0
        choices = [each.probabilities(self.states, self.masks) for each in (self.mixture, greedy)]
        return tabular(self.source.spaces, np.where(tied, *choices))

    def _alpha(self, greedy: Policy) -> float:
        judge, rule = self.judge, self.settings.alpha
        if rule == "bound":
            advantage = judge.policy_advantage(self.mixture, greedy)
            return safe_alpha(advantage, judge.reward_span, self.source.discount)
        if rule == "search":
            values = np.array([judge.value(self.mixture.toward(greedy, a)) for a in judge.alphas])
            # Of equals the longest step, since it also improves the states that are not visited.
            return judge.alphas[np.argmax(values >= values.max() - 1e-12 * abs(values.max()))]
        return rule

    @property
    def policy(self) -> Policy:
        """The mixture, which stays stochastic."""
        components = self.mixture.components
        return components[0] if len(components) == 1 else self.mixture

    @property
    def critic(self) -> Critic | None:
        """The values of the mixture before its last step."""
        return self.judge.critic

    def start_from(self, policy: Policy) -> None:
        """Any policy can be the first component."""
        self.mixture = policy if isinstance(policy, Mixture) else Mixture.of(policy)
