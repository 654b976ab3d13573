"""Approximate policy iteration on Monte Carlo returns (Bertsekas and Tsitsiklis 1996)."""

from typing import Any, ClassVar, TypeAlias

import numpy as np

from zoo_approx import (
    STEP_SAMPLES,
    FeatureSettings,
    GreedyLearner,
    RegressorSettings,
    balancing_weights,
    cycle_period,
    features_setting,
    policy_fingerprint,
    regressor_setting,
)
from zoo_core import GenerativeSource, ModelSource, OnlineSource
from zoo_core.arrays import Array, Rng, masked
from zoo_core.errors import BudgetSpent
from zoo_core.learner import Metrics
from zoo_core.storage import added, renamed
from zoo_value.returns import ExactEvaluator, OnlineEvaluator, ReturnSettings, RolloutEvaluator

Simulated: TypeAlias = ModelSource | GenerativeSource | OnlineSource
EVALUATORS: dict[str, Any] = {
    "model": ExactEvaluator,
    "generative": RolloutEvaluator,
    "online": OnlineEvaluator,
}
ONLINE_REPEATS = 3
"""Online returns are so noisy that a policy is often kept once by accident."""
LINEAR_FITS, COSTLY_FITS = 10, 1
"""The fits that evaluate one policy on remembered steps, each completing returns by the last."""


class APISettings(ReturnSettings):
    """What is fitted to the returns."""

    regressor: RegressorSettings = regressor_setting()
    features: FeatureSettings = features_setting()


class API(GreedyLearner[APISettings, Simulated]):
    """Regress Q on the returns of the policy, and become greedy for it."""

    settings_class = APISettings
    remembers = ("test_states", "history", "repeats", "initial_weight", "evaluate")
    migrations: ClassVar = {
        "names": renamed(witnesses="test_states", doubt="initial_weight"),
        "memory": added(evaluate={"memory": 0, "drawn": None}),
    }

    def __init__(self, settings: APISettings, source: Simulated, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        regressor, features = settings.regressor.for_source(source, settings.features)
        least = 1 if source.fixed else STEP_SAMPLES
        self.regressor = regressor.build_pairs(source.spaces, features, rng, least)
        self.evaluate = EVALUATORS[source.access](settings, source, rng)
        self.test_states: tuple[Array, Array | None] | None = None
        """The states, with their masks, on which policies are compared."""
        self.history: list[str] = []
        self.repeats = 0
        self.initial_weight = 1.0
        """The weight that the returns still give to the initial critic, through bootstrapping."""

    def step(self) -> Metrics:
        """Q ← regress the returns of π on (s, a). Then π, which is greedy for Q, has changed."""
        if self.remark is not None:  # A cycle ends the run, but is no convergence.
            raise BudgetSpent
        policy, critic = self.policy, self.critic or self.policy.critic
        found, features = self.evaluate(policy, critic), self.regressor.features
        rows, masks, actions, returns, weights, bootstrapped, completed = found
        if (kept := self.evaluate.drawn) is not None:
            weights = balancing_weights(kept, features)
        fit = self.regressor.following(self.q).prepare(rows, actions, weights)
        self.q = fit(returns, self.rng)
        for _ in range((LINEAR_FITS if features else COSTLY_FITS) - 1 if completed else 0):
            returns = completed(self.q)
            self.q = fit(returns, self.rng)

        q = self.q(rows)
        changed = share_not_greedy(policy.probabilities(rows, masks), masked(q, masks))
        self.initial_weight *= bootstrapped
        # Samples that found nothing to tell actions apart by may find it next time.
        informed = np.ptp(returns) > 0 and self.initial_weight < 0.05
        if kept is None and (self.source.fixed or informed):
            self._stop_on_repeat(changed, self.test_states or (rows, masks))
        error = np.average((q[np.arange(len(q)), actions] - returns) ** 2, weights=weights)
        return {"changed_share": changed, "fit_error": np.sqrt(error)}

    def _stop_on_repeat(self, changed: float, states: tuple[Array, Array | None]) -> None:
        self.test_states = states
        self.history.append(policy_fingerprint(self.policy.act(*states)))
        self.repeats = self.repeats + 1 if changed == 0 else 0
        self.converged = self.repeats >= (ONLINE_REPEATS if self.source.interactive else 1)
        if changed and (period := cycle_period(self.history) or 0) > 1:
            self.remark = (
                f"The policies cycle with period {period}, and the last need not be the best. "
                "Use richer features or more samples, or the smaller steps of cpi."
            )


def share_not_greedy(probabilities: Array, q: Array) -> float:
    """How often a policy takes an action that is worse than the best, beyond rounding."""
    best = q.max(axis=1, keepdims=True)
    worse = q < best - 1e-12 * (abs(best) + np.median(abs(best)))
    return float((probabilities * worse).sum(axis=1).mean())
