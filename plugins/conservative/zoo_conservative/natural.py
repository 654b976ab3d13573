"""The natural gradient, scaled to a KL radius: the direction that NPG and TRPO share."""

import math
from typing import Annotated

import numpy as np

from zoo_conservative.settings import OnPolicySettings
from zoo_core import Range, setting
from zoo_core.arrays import Array
from zoo_neural.advantages import standardised
from zoo_neural.agent import Agent, Rollout
from zoo_neural.surrogate import Product, Surrogate, fisher_product

SAMPLED_DAMPING, EXACT_DAMPING = 0.1, 0.01
"""Samples need more, or their noise decides the step wherever the policy is nearly certain."""


class NaturalSettings(OnPolicySettings):
    """The size of a step, how its direction is solved for, and how the critic is fitted."""

    # A step is as long as the radius however noisy its direction, so variance matters more here.
    n_envs: Annotated[int, OnPolicySettings.model_fields["n_envs"]] = 16
    rollout_steps: Annotated[int, OnPolicySettings.model_fields["rollout_steps"]] = 128
    gae_lambda: Annotated[float, OnPolicySettings.model_fields["gae_lambda"]] = 0.9
    kl_radius: float = setting(
        0.02, "The mean KL divergence of a step", gt=0, search=Range(0.002, 0.1, log=True)
    )
    damping: float | None = setting(
        None,
        f"Added to the Fisher matrix's diagonal; by default {SAMPLED_DAMPING}, "
        f"or {EXACT_DAMPING} on a model",
        ge=0,
        search=Range(1e-3, 0.3, log=True),
    )
    cg_iterations: int = setting(15, "The most iterations of conjugate gradient", ge=1)
    learning_rate: float = setting(1e-3, "Adam's step size, for the critic", gt=0)
    epochs: int = setting(10, "The critic's passes over each rollout", ge=1)
    batch_size: int = setting(128, "The most samples in a gradient step of the critic", ge=1)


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
    gradient: Array, fisher: Product, settings: NaturalSettings, exact: bool = False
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
    return direction * (math.sqrt(2 * settings.kl_radius / curvature) if curvature > 0 else 0)


def sampled_step(agent: Agent, rollout: Rollout, settings: NaturalSettings) -> Array:
    """`natural_step`, with the gradient and the Fisher matrix of a rollout."""
    data = (rollout.inputs, rollout.old, rollout.taken, standardised(rollout.advantages))
    _, loss_gradient = agent.actor.gradient(Surrogate(agent.head), *data)
    fisher = fisher_product(agent.actor, agent.head, rollout.inputs, rollout.batch.masks)
    return natural_step(-loss_gradient, fisher, settings)
