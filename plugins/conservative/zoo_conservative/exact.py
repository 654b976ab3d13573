"""On a model: a policy's values, and what a step gains."""

from zoo_core import ModelSource
from zoo_core.arrays import Array
from zoo_core.exact import ALMOST_ONE, PolicyEvaluation


def evaluate_exactly(source: ModelSource, policy: Array) -> PolicyEvaluation:
    """With finite values, whatever the discount."""
    return PolicyEvaluation(source.model, policy, min(source.discount, ALMOST_ONE))


def improvement(before: PolicyEvaluation, after: PolicyEvaluation) -> dict[str, float]:
    """What the surrogate predicted of a step, and what the step gave."""
    return {
        "exact_value": after.value,
        "predicted_improvement": before.gain(after.policy),
        "realised_improvement": after.value - before.value,
    }
