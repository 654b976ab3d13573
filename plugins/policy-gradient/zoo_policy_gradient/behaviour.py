"""Acting by another policy than the one that learns."""

import numpy as np

from zoo_approx import importance_ratios
from zoo_core import InputError, OnlineSource, Policy, Stateful, Transitions
from zoo_core.arrays import Array, Rng


class Behaviour(Stateful):
    """b = (1 - s) · a fixed policy + s · the actor's, for a share s.

    So b covers every action of the actor, whatever the fixed policy, and π / b is at most 1 / s.
    """

    remembers = ("fixed",)

    def __init__(
        self, name: str | Policy, own_share: float, source: OnlineSource, rng: Rng
    ) -> None:
        self.fixed = source.policy(name).sampling()
        self.own_share, self.rng = own_share, rng
        rows, masks = source.observations, source.masks
        try:
            self.fixed.log_likelihood(rows, self.fixed.act(rows, masks, rng), masks)
        except InputError as error:
            raise InputError(
                f"Importance ratios need the density of the behaviour's actions. {error} "
                "Give uniform, or a run that learned a distribution."
            ) from error

    def mix(self, own_actions: Array, observations: Array, masks: Array | None) -> Array:
        """Draws from b, given draws from the actor."""
        actions = self.fixed.act(observations, masks, self.rng).astype(own_actions.dtype)
        own = self.rng.random(len(actions)) < self.own_share
        actions[own] = own_actions[own]
        return actions

    def ratios(self, log_target: Array, steps: Transitions) -> Array:
        """π(a|s) / b(a|s), from log π(a|s)."""
        log_fixed = self.fixed.log_likelihood(steps.observations, steps.actions, steps.masks)
        with np.errstate(divide="ignore"):  # The actor's share may be all.
            own, other = np.log([self.own_share, 1 - self.own_share])
        log_behaviour = np.logaddexp(own + log_target, other + log_fixed)
        return importance_ratios(log_target, log_behaviour).astype(np.float32)
