"""What a return is held against: that of random play, and that of the run's first policy."""

import math
from typing import Any

from zoo_core.errors import EnvironmentFault
from zoo_core.mdp import TabularMDP
from zoo_core.policies import UniformPolicy
from zoo_core.policy import Policy
from zoo_core.runs.evaluation import prediction_error
from zoo_core.runs.plan import Plan
from zoo_core.runs.testbed import LEAST_STEPS, Testbed

BASELINE_SHARE, QUICK_BASELINE = 0.025, 3000
"""Each gets this share of the steps that were learned from, and these more if steps are quick."""
MOST_WORK = 10**8
"""The multiply-adds beyond which a model's expected return is sampled."""


def baselines(plan: Plan, first: Policy, steps: int, episodes: int) -> dict[str, Any]:
    """Measure both, on no more than the `episodes` of the final evaluation.

    A predictor's policy never changes, so on a model its first critic is measured in its place.
    """
    assert plan.mdp is not None
    testbed = Testbed.of(plan.mdp, plan)
    allowance = max(BASELINE_SHARE * steps + testbed.quick * QUICK_BASELINE, LEAST_STEPS / 4)

    def measured(policy: Policy) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if testbed.exact and isinstance(mdp := testbed.mdp, TabularMDP):
            found["value"] = testbed.value(policy)
            if mdp.spaces.observations.deadline or mdp.model.n_outcomes * testbed.cut <= MOST_WORK:
                exactly = {"return_error": 0.0, "episodes": None}
                return found | {"return_mean": testbed.expected_return(policy), **exactly}
        rng = plan.rng("baselines")
        try:
            returns = testbed.play_within(policy, rng, allowance, (1, episodes)).returns
        except EnvironmentFault as fault:  # The policy that was learned may never go there.
            return found | {"error": str(fault)}
        count = len(returns)
        error = float(returns.std(ddof=1)) / math.sqrt(count) if count > 1 else None
        return found | {"return_mean": returns.mean(), "return_error": error, "episodes": count}

    result = {"random": measured(UniformPolicy(plan.spaces))}
    if plan.algorithm.goal != "prediction":
        result["first"] = measured(first)
    elif first.critic and isinstance(plan.mdp, TabularMDP):
        result["first"] = {"value_error": prediction_error(first, plan.mdp, plan.discount)}
    return result
