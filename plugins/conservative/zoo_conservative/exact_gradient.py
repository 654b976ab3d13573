"""The policy gradient and the Fisher matrix of an actor, computed on a model."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from zoo_conservative.exact_step import evaluate_exactly
from zoo_conservative.settings import OnPolicySettings
from zoo_core import Critic, ModelSource, Policy, Stateful
from zoo_core.arrays import Array, Rng
from zoo_core.exact import PolicyEvaluation
from zoo_neural.heads import Categorical
from zoo_neural.imitation import goals_of, imitate
from zoo_neural.inputs import Inputs
from zoo_neural.losses import Loss
from zoo_neural.surrogate import Product, fisher_product

if TYPE_CHECKING:
    from torch import Tensor


class Weighted(Loss):
    """Σ slopes · outputs, which has exactly the given slopes."""

    def definition(self, outputs: Tensor, slopes: Tensor) -> Tensor:
        """The sum."""
        return (outputs * slopes).sum()

    def derivative(self, outputs: Array, slopes: Array) -> tuple[float, Array]:
        """The slopes themselves."""
        return float(np.vdot(outputs, slopes)), slopes


class ExactAgent(Stateful):
    """A softmax actor that sees every state of a model, and needs no samples and no critic."""

    remembers = ("inputs", "actor")

    def __init__(self, settings: OnPolicySettings, source: ModelSource, rng: Rng) -> None:
        self.source, self.rng = source, rng
        self.head = Categorical(source.spaces)
        self.rows = source.spaces.observations.rows()
        self.inputs = Inputs(source.spaces.observations, settings.build_features(source, rng))
        self.inputs.require_room(len(self.rows))
        self.inputs.observe(self.rows)
        if settings.normalise_observations:
            self.inputs.refresh()
        self.actor = self.head.actor(settings, self.inputs, rng, source.device)

    @cached_property
    def states(self) -> Array:
        """The actor's inputs in every state, once a saved policy has had its say in them."""
        return self.inputs(self.rows)

    def distribution(self) -> Array:
        """The log-probabilities in every state."""
        logits = self.actor(self.states).astype(np.float64)
        return np.asarray(self.head.distribution(logits, self.source.model.masks))

    def evaluation(self) -> PolicyEvaluation:
        """The exact values and visits of the actor."""
        return evaluate_exactly(self.source, np.exp(self.distribution()))

    def gradient(self, now: PolicyEvaluation) -> Array:
        """∇J = Σ_s ρ(s) Σ_a ∇π(a|s) A(s, a), by the chain rule through the logits."""
        return self.actor.gradient(Weighted(), self.states, now.logit_gradient)[1]

    def fisher(self, now: PolicyEvaluation) -> Product:
        """Under the actor's own visits."""
        masks = self.source.model.masks
        return fisher_product(self.actor, self.head, self.states, masks, now.state_distribution)

    @property
    def policy(self) -> Policy:
        """The actor's mode, frozen."""
        return self.head.policy(self.actor)

    @property
    def critic(self) -> Critic | None:
        """There is none."""
        return None

    def start_from(self, policy: Policy) -> None:
        """Take the policy's weights if they fit, and otherwise imitate it in every state."""
        if self.head.adopt(self.actor, policy):
            return
        goals = goals_of(policy, self.head, self.rows, self.source.model.masks, 1.0, self.rng)
        imitate(self.actor, self.head, self.states, goals, self.rng)
