"""Makes an actor act like a policy of another shape, or from another family."""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from zoo_core import Policy
from zoo_core.arrays import Array, Rng
from zoo_neural.adam import Adam
from zoo_neural.heads import FORBIDDEN, Head
from zoo_neural.network import Network

__all__ = ["imitate", "regress", "teacher_distribution"]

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
    decoder, outputs = head.decoder, []
    if decoder.n_actions:
        probabilities = teacher.probabilities(observations, masks)
        floor = EXPLORATION / decoder.n_actions
        outputs.append(np.log(np.where(probabilities > 0, probabilities, floor)))
    if len(decoder.amount_columns):
        means = decoder.split(teacher.act(observations, masks, rng))[1]
        outputs += [means, np.full_like(means, math.log(NARROWING * std))]
    return np.asarray(head.distribution(np.hstack(outputs, dtype=np.float32), masks))


def imitate(actor: Network, head: Head, inputs: Array, targets: Array, rng: Rng) -> None:
    """Minimise KL(target ‖ actor) over these inputs, for `targets` from `teacher_distribution`."""

    def divergence(outputs: Tensor, wanted: Tensor) -> Tensor:
        masks = wanted[:, : head.decoder.n_actions or None] > FORBIDDEN / 2
        return head.kl(wanted, head.distribution(outputs, masks)).mean()  # type: ignore[no-any-return]

    regress(actor, divergence, inputs, targets, rng)


def regress(
    actor: Network, loss: Callable[..., Tensor], inputs: Array, targets: Array, rng: Rng
) -> None:
    """Minimise `loss(actor(inputs), targets)`."""
    adam = Adam(actor, max_norm=1.0)
    first_rate = 0.1 if len(actor.layout.widths) == 2 and actor.trunk is None else 0.005
    updates = min(UPDATES, 200 + 4 * len(inputs))
    for done in range(updates):
        rows = rng.integers(len(inputs), size=BATCH_SIZE)
        rate = first_rate * (1 - done / updates)
        adam.descend(loss, inputs[rows], targets[rows], learning_rate=rate)
