"""Importance ratios, which weight the samples of a behaviour policy for a target policy."""

import numpy as np

from zoo_core import InputError, Policy, Transitions
from zoo_core.arrays import Array


def importance_ratios(log_target: Array, log_behaviour: Array) -> Array:
    """ρ = π(a|s) / μ(a|s), from the logarithms, since densities overflow."""
    if np.isneginf(log_behaviour).any():
        raise InputError(
            "The log has an action that the behaviour never takes. Name the policy that acted, "
            "with its exploration."
        )
    return np.asarray(np.exp(np.subtract(log_target, log_behaviour, dtype=np.float64)))


def batch_ratios(batch: Transitions, target: Policy, behaviour: Policy | None) -> Array:
    """ρ for each transition. With no `behaviour`, the batch's propensities stand for it."""
    taken = batch.observations, batch.actions, batch.masks
    if behaviour is not None:
        require_support(target, behaviour, batch.observations, batch.masks)
        return importance_ratios(target.log_likelihood(*taken), behaviour.log_likelihood(*taken))
    if batch.propensities is None:
        raise InputError(
            "Importance ratios need the probability of each logged action. Name its column with "
            "--propensity, or the policy that acted with --set behaviour=RUN."
        )
    return importance_ratios(target.log_likelihood(*taken), np.log(batch.propensities))


def require_support(target: Policy, behaviour: Policy, rows: Array, masks: Array | None) -> None:
    """Refuse a behaviour that never takes a discrete action which the target takes."""
    if len(rows) and not target.spaces.actions.continuous:
        untried = behaviour.probabilities(rows, masks) == 0
        if (target.probabilities(rows, masks) * untried).max() > 1e-9:
            raise InputError(
                "The behaviour never takes some actions of the policy, so no sample shows their "
                "values. Give one that does, such as behaviour=uniform."
            )
