"""The policy-gradient loss in all its forms, and the curvature of the policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.heads import FORBIDDEN, Categorical, Head
from zoo_neural.losses import Loss, Tensor
from zoo_neural.network import Network

__all__ = ["Product", "Surrogate", "fisher_product"]

Product = Callable[[Array], Array]
"""A matrix, known only by what it does to a vector."""


@dataclass(frozen=True)
class Surrogate(Loss):
    """-mean[min(ρ A, clip(ρ) A) - kl_penalty · KL(old ‖ π) + entropy_bonus · H(π)], ρ = π / old.

    At π = old, the defaults give the plain policy gradient. The data are the old distribution,
    which also tells the masks, the encoded actions and the advantages.
    """

    head: Head
    clip: float = math.inf
    kl_penalty: float = 0.0
    entropy_bonus: float = 0.0

    def definition(self, outputs: Tensor, old: Tensor, taken: Tensor, advantages: Tensor) -> Tensor:
        """The loss."""
        head = self.head
        new = head.distribution(outputs, old > FORBIDDEN / 2)
        ratio = (head.log_probability(new, taken) - head.log_probability(old, taken)).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        gain = (ratio * advantages).minimum(clipped * advantages)
        gain = gain - self.kl_penalty * head.kl(old, new) + self.entropy_bonus * head.entropy(new)
        loss: Tensor = -gain.mean()
        return loss

    def derivative(
        self, outputs: Array, old: Array, taken: Array, advantages: Array
    ) -> tuple[float, Array]:
        """From the head's kernel."""
        from zoo_neural.kernels import policy

        gradient = np.empty(outputs.shape, np.float32)
        data = (outputs, old, taken, np.ascontiguousarray(advantages, np.float32))
        terms = (float(self.clip), float(self.kl_penalty), float(self.entropy_bonus))
        if isinstance(self.head, Categorical):
            return policy.categorical(*data, *terms, self.head.edges, FORBIDDEN, gradient), gradient
        return policy.gaussian(*data, *terms, gradient), gradient


def fisher_product(
    actor: Network,
    head: Head,
    inputs: Array,
    masks: Array | None = None,
    shares: Array | None = None,
) -> Product:
    """The function v -> F v, where F is the Hessian of the mean KL from the actor as it is now.

    `shares` weigh the states, and sum to one. It holds only until the actor's weights change.
    """
    weights = np.full(len(inputs), 1 / len(inputs), "f4") if shares is None else shares.astype("f4")
    if actor.compiled:
        outputs, record = actor.forward(inputs)
        current = head.distribution(outputs, masks)
        return lambda vector: actor.backward(
            record, head.fisher(current, actor.tangent(record, vector)) * weights[:, None]
        )
    from torch.autograd import grad

    allowed = None if masks is None else actor.put(masks)
    new = head.distribution(actor.twice_differentiable(inputs), allowed)
    mean_kl = head.kl(new.detach(), new) @ actor.put(weights)
    [gradient] = grad(mean_kl, actor.flat, create_graph=True)
    return lambda vector: (
        grad(gradient @ actor.put(vector), actor.flat, retain_graph=True)[0].cpu().numpy()
    )
