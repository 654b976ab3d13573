"""How much each state counts in an update: γ^t for step t of its episode, or all steps alike."""

from typing import TYPE_CHECKING, Any

import numpy as np

from zoo_core import Transitions, exact, setting
from zoo_core.arrays import Array
from zoo_core.exact import PolicyEvaluation
from zoo_neural.advantages import standardised

if TYPE_CHECKING:  # It imports torch, which cpi does without.
    from zoo_neural.agent import Rollout


def discount_states_setting() -> Any:
    """The field `discount_states`."""
    return setting(
        None, "Weight the state at step t of an episode by γ^t; by default on a model only"
    )


def discount_weights(times: Array, discount: float) -> Array:
    """γ^t, with mean one. Counting from the earliest keeps late steps from all rounding to 0."""
    weights = float(discount) ** (times - times.min())
    return np.asarray(weights / weights.mean())


def sampled_weights(batch: Transitions, discount: float) -> Array:
    """Of each step, with mean one. They are equal unless the source counts the steps."""
    return np.ones(len(batch)) if batch.times is None else discount_weights(batch.times, discount)


def weighted_advantages(rollout: "Rollout", weights: Array) -> Array:
    """Standardised, and times the weights of their states."""
    return np.asarray(standardised(rollout.advantages) * weights, np.float32)


def exact_weights(now: PolicyEvaluation, discount_states: bool | None) -> Array:
    """The occupancy ρ; or the undiscounted visits, scaled to the same total."""
    if discount_states is not False:
        return now.occupancy
    visits = exact.occupancy(now.model, now.policy, 1.0)
    return np.asarray(visits * now.occupancy.sum() / visits.sum())
