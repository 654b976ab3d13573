"""Corrects samples of one policy, the behaviour, to predict another, the target."""

from dataclasses import dataclass

import numpy as np

from zoo_core import InputError, Policy, Transitions
from zoo_core.arrays import Array
from zoo_core.experience import EpsilonMixture


@dataclass(frozen=True)
class Importance:
    """With no `behaviour`, the log's propensities stand for it, if it has any."""

    target: Policy
    behaviour: Policy | None
    epsilon: float

    def chances(self, rows: Array, masks: Array | None) -> Array:
        """μ(a | s), for drawing."""
        assert self.behaviour is not None
        return EpsilonMixture(self.behaviour, self.epsilon).probabilities(rows, masks)

    def covering(self, rows: Array, masks: Array | None) -> tuple[Array, Array]:
        """π and μ, if μ takes every action that π does."""
        target, behaviour = self.target.probabilities(rows, masks), self.chances(rows, masks)
        if (target[behaviour == 0] > 0).any():
            raise InputError(
                "The behaviour never takes some actions of the policy, so no sample shows what "
                "they are worth. Give an epsilon above 0, or behaviour=uniform."
            )
        return target, behaviour

    def ratios(self, batch: Transitions) -> Array:
        """ρ = π(a | s) / μ(a | s). With μ unknown it is π(a | s), which is as right for Q."""
        taken = np.arange(len(batch)), batch.actions
        if self.behaviour is None:
            wanted = self.target.probabilities(batch.observations, batch.masks)[taken]
            return np.asarray(wanted / (1 if batch.propensities is None else batch.propensities))
        target, behaviour = self.covering(batch.observations, batch.masks)
        if not behaviour[taken].all():
            raise InputError(
                "The log has an action that the behaviour never takes. Name the policy that "
                "acted, and give its epsilon."
            )
        return np.asarray(target[taken] / behaviour[taken])
