"""The natural gradient, scaled to a KL radius: the direction that NPG and TRPO share."""

import math
from collections.abc import Callable
from typing import Annotated, Self

import numpy as np
from torch import Tensor

from zoo_conservative.settings import OnPolicySettings
from zoo_conservative.state_weights import weighted_advantages
from zoo_core import Range, Source, setting
from zoo_core.arrays import Array
from zoo_core.schedules import Scheduled
from zoo_core.spaces import Spaces
from zoo_neural.agent import Rollout, Steps
from zoo_neural.gradients import fisher_product, gradient_of
from zoo_neural.heads import Head
from zoo_neural.network import Network

Product = Callable[[Array], Array]
"""A matrix, known only by what it does to a vector."""
SAMPLED_DAMPING, EXACT_DAMPING = 0.1, 0.01
"""Samples need more, or their noise decides the step wherever the policy is nearly certain."""


class NaturalSettings(OnPolicySettings):
    """The size of a step, how its direction is solved for, and how the critic is fitted."""

    # A step is as long as the radius however noisy its direction, so variance matters more here.
    n_envs: Annotated[int, OnPolicySettings.model_fields["n_envs"]] = 16
    rollout_steps: Annotated[int, OnPolicySettings.model_fields["rollout_steps"]] = 128
    gae_lambda: Annotated[float, OnPolicySettings.model_fields["gae_lambda"]] = 0.9
    kl_radius: Scheduled = setting(
        0.02, "The mean KL divergence of a step", search=Range(0.002, 0.1, log=True)
    )
    damping: float | None = setting(
        None,
        f"Added to the Fisher matrix's diagonal; by default {SAMPLED_DAMPING}, "
        f"or {EXACT_DAMPING} on a model",
        ge=0,
        search=Range(1e-3, 0.3, log=True),
    )
    cg_iterations: int = setting(15, "The most iterations of conjugate gradient", ge=1)
    learning_rate: Scheduled = setting(1e-3, "Adam's step size, for the critic")
    epochs: int = setting(10, "The critic's passes over each rollout", ge=1)
    batch_size: int = setting(128, "The most samples in a gradient step of the critic", ge=1)
    rest: bool = setting(
        True, "Take no step after a rollout that could not have gone better: it would follow noise"
    )

    def as_first_released(self, spaces: Spaces) -> Self:
        """It always took a step."""
        return super().as_first_released(spaces).model_copy(update={"rest": False})

    def rests(self, rollout: Rollout, source: Source) -> bool:
        """Whether every step earned the largest reward so far, and no episode terminated."""
        batch = rollout.batch
        best = (batch.rewards == source.largest_reward).all() and not batch.terminated.any()
        return bool(self.rest and best)


def conjugate_gradient(product: Product, target: Array, iterations: int) -> Array:
    """An x with product(x) near `target`, for a symmetric product with no negative curvature."""
    solution = np.zeros(len(target))
    residual = direction = target.astype(np.float64)
    error = first_error = residual @ residual
    for _ in range(iterations):
        # Products are in float32. Going on below their precision would amplify rounding.
        if error <= 1e-10 * first_error:
            break
        image = product(direction)
        if (curvature := direction @ image) <= 0:
            break
        solution += error / curvature * direction
        residual = residual - error / curvature * image
        error, previous = residual @ residual, error
        direction = residual + error / previous * direction
    return solution


def natural_step(
    gradient: Array, fisher: Product, settings: NaturalSettings, radius: float, exact: bool = False
) -> Array:
    """x = (F + damping · I)⁻¹ g, scaled so that the quadratic model of the KL, x F x / 2, is δ."""
    default = EXACT_DAMPING if exact else SAMPLED_DAMPING
    damping = default if settings.damping is None else settings.damping

    def damped(vector: Array) -> Array:
        return np.asarray(fisher(vector) + damping * vector)

    if (length := np.linalg.norm(gradient.astype(np.float64))) == 0:
        return gradient
    direction = conjugate_gradient(damped, gradient / length, settings.cg_iterations)
    # With the damping in it, the step stays bounded where the policy is certain and F vanishes.
    curvature = float(direction @ damped(direction))
    return direction * (math.sqrt(2 * radius / curvature) if curvature > 0 else 0)


class NaturalGradient:
    """An actor's policy gradient and Fisher matrix. Both are of the policy that acts."""

    def __init__(self, actor: Network, head: Head) -> None:
        self.actor, self.head = actor, head
        self.gradient = actor.traced(self._gradient)
        self._product = actor.traced(self._fisher_product)

    def sampled_step(
        self, rollout: Rollout, weights: Array, settings: NaturalSettings, radius: float
    ) -> Array:
        """`natural_step`, from a rollout whose steps have these `weights`, with mean one."""
        steps = rollout.steps(weighted_advantages(rollout, weights))
        fisher = self.fisher(steps.states, steps.masks, weights / len(weights))
        return natural_step(self.gradient(steps), fisher, settings, radius)

    def fisher(self, states: Array, masks: Array | None, shares: Array) -> Product:
        """v -> F v, where F is the Hessian of the KL, with these shares of the states."""
        return lambda vector: self._product(vector, states, masks, shares)

    def _gradient(self, steps: Steps) -> Tensor:
        """∇ mean[A log π(a|s)]."""
        with self.actor.twice_differentiable():
            new = self.head.distribution(self.actor(steps.states), steps.masks)
        gain = (steps.advantages * self.head.log_probability(new, steps.taken)).mean()
        return gradient_of(gain, self.actor.trained)

    def _fisher_product(
        self, vector: Tensor, states: Tensor, masks: Tensor, shares: Tensor
    ) -> Tensor:
        def mean_kl(outputs: Tensor) -> Tensor:
            new = self.head.distribution(outputs, masks)
            return shares.dot(self.head.kl(new.detach(), new))

        with self.actor.twice_differentiable():
            return fisher_product(vector, self.actor(states), self.actor.trained, mean_kl)
