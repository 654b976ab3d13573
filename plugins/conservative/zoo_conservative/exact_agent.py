"""An actor that needs no critic; and one on a model, with its exact policy gradient."""

from functools import cached_property

import numpy as np
from torch import Tensor

from zoo_conservative.exact import evaluate_exactly
from zoo_conservative.settings import OnPolicySettings
from zoo_core import ModelSource, Policy, Source, Stateful
from zoo_core.arrays import Array, Rng
from zoo_core.exact import PolicyEvaluation
from zoo_neural.gradients import gradient_of
from zoo_neural.heads import head_for
from zoo_neural.imitation import imitate, teacher_distribution
from zoo_neural.inputs import Inputs


class Actor(Stateful):
    """A policy network whose inputs are scaled, once, to some `rows` from all over the space."""

    remembers = ("inputs", "actor")
    critic = None

    def __init__(
        self, settings: OnPolicySettings, source: Source, rng: Rng, rows: Array, masks: Array | None
    ) -> None:
        self.rng, self.rows, self.masks, self.std = rng, rows, masks, settings.initial_std
        self.head = head_for(source.spaces)
        self.inputs = Inputs(source.spaces.observations, settings.build_features(source, rng))
        self.inputs.require_room(len(self.rows))
        self.inputs.observe(self.rows)
        if settings.normalise_observations:
            self.inputs.refresh()
        self.actor = self.head.actor(settings, self.inputs, rng, source.device, self.std)

    @cached_property
    def states(self) -> Array:
        """The actor's inputs in those rows, made late since `--init` may normalise them."""
        return self.inputs(self.rows)

    @property
    def policy(self) -> Policy:
        """The actor's mode, frozen."""
        return self.head.policy(self.actor)

    def start_from(self, policy: Policy) -> None:
        """Take the policy's weights if they fit, and otherwise imitate it in the rows."""
        head, masks = self.head, self.masks
        if not head.adopt(self.actor, policy):
            targets = teacher_distribution(policy, head, self.rows, masks, self.std, self.rng)
            imitate(self.actor, head, self.states, targets, self.rng)


class ExactAgent(Actor):
    """A softmax actor that sees every state of a model, and needs no samples."""

    def __init__(self, settings: OnPolicySettings, source: ModelSource, rng: Rng) -> None:
        rows = source.spaces.observations.rows()
        super().__init__(settings, source, rng, rows, source.model.masks)
        self.source = source
        self._gradient = self.actor.traced(self._surrogate_gradient)

    def distribution(self) -> Array:
        """The log-probabilities in every state."""
        logits = self.actor(self.states).astype(np.float64)
        return np.asarray(self.head.distribution(logits, self.masks))

    def evaluation(self) -> PolicyEvaluation:
        """The exact values and visits of the actor."""
        return evaluate_exactly(self.source, np.exp(self.distribution()))

    def gradient(self, now: PolicyEvaluation, visits: Array | None = None) -> Array:
        """∇J = ∇ Σ_s ρ(s) Σ_a π(a|s) A(s, a), with ρ and A held as they are. `visits` replace ρ."""
        weighted = (now.occupancy if visits is None else visits)[:, None] * now.advantages
        return self._gradient(self.states, self.masks, weighted)  # type: ignore[no-any-return]

    def _surrogate_gradient(self, states: Tensor, masks: Tensor | None, weighted: Tensor) -> Tensor:
        with self.actor.twice_differentiable():
            policy = self.head.distribution(self.actor(states), masks).exp()
        return gradient_of((policy * weighted).sum(), self.actor.trained)
