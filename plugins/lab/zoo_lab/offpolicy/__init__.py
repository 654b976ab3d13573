"""The value of a policy, and whether it beats the logged one, from a log alone."""

from typing import Any

from zoo_core import Dataset, Policy
from zoo_core.arrays import Array, Rng
from zoo_lab.offpolicy.appraisal import Appraisal
from zoo_lab.offpolicy.bootstrap import Estimate
from zoo_lab.offpolicy.estimation import appraise

__all__ = ["Appraisal", "Estimate", "appraise", "evaluate"]


def evaluate(
    policy: Policy, dataset: Dataset, discount: float, rng: Rng, unseen: Array | None = None
) -> dict[str, Any]:
    """The evaluator behind `zoo eval --dataset`."""
    return appraise(policy, dataset, discount, rng, unseen).plain()
