"""Makes an actor act like a policy of another shape, or from another family."""

import math

import numpy as np

from zoo_core import Policy
from zoo_core.arrays import Array, Rng
from zoo_neural.adam import Adam
from zoo_neural.heads import Head
from zoo_neural.network import Network
from zoo_neural.surrogate import Surrogate

__all__ = ["imitate", "teacher_distribution"]

UPDATES = 2000
BATCH_SIZE = 128
EXPLORATION = 0.05
"""The most probability, in total, for the actions that a teacher never takes."""
NARROWING = 0.25
"""The deviation around a teacher's continuous action, as a share of the usual first one."""


def teacher_distribution(
    teacher: Policy, head: Head, observations: Array, masks: Array | None, std: float, rng: Rng
) -> Array:
    """The `teacher` policy as a distribution of the head, with enough noise left to explore.

    `std` is the usual first deviation of a continuous action.
    """
    if head.decoder.continuous:
        means = teacher.act(observations, masks, rng)
        return np.hstack([means, np.full_like(means, math.log(NARROWING * std))], dtype=np.float32)
    probabilities = teacher.probabilities(observations, masks)
    probabilities = np.where(probabilities > 0, probabilities, EXPLORATION / head.decoder.n_actions)
    return np.asarray(head.distribution(np.log(probabilities).astype(np.float32), masks))


def imitate(actor: Network, head: Head, inputs: Array, targets: Array, rng: Rng) -> None:
    """Minimise KL(target ‖ actor) over these inputs, for `targets` from `teacher_distribution`."""
    adam, divergence = Adam(actor, max_norm=1.0), Surrogate(head, kl_penalty=1.0)
    # With no advantages, the surrogate is its penalty alone.
    taken = np.zeros((BATCH_SIZE, head.decoder.n_actions or head.decoder.width), np.float32)
    advantages = np.zeros(BATCH_SIZE, np.float32)
    first_rate = 0.1 if len(actor.layout.widths) == 2 and actor.trunk is None else 0.005
    updates = min(UPDATES, 200 + 4 * len(inputs))
    for done in range(updates):
        rows = rng.integers(len(inputs), size=BATCH_SIZE)
        rate = first_rate * (1 - done / updates)
        adam.descend(divergence, inputs[rows], targets[rows], taken, advantages, learning_rate=rate)
