"""Gradients, directional derivatives and Fisher products, all from torch's autograd."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import grad

from zoo_neural.weights import flattened, shaped_like

__all__ = ["derivative_along", "fisher_product", "gradient_of"]


def gradient_of(scalar: Tensor, weights: list[Tensor]) -> Tensor:
    """As one vector, which is zero for weights that the scalar does not depend on."""
    if scalar.ndim and scalar.numel() > 1:
        raise ValueError(f"a loss is one number, and this has shape {tuple(scalar.shape)}")
    gradients = grad(
        scalar.sum() if scalar.ndim else scalar, weights, retain_graph=True, allow_unused=True
    )
    if all(each is None for each in gradients):
        raise ValueError("the loss does not depend on the weights that are being trained")
    pairs = zip(gradients, weights, strict=True)
    return flattened(torch.zeros_like(own) if each is None else each for each, own in pairs)


def derivative_along(direction: Tensor, outputs: Tensor, weights: list[Tensor]) -> Tensor:
    """J v: how fast the `outputs` change as the `weights` move along a flat `direction`."""
    # The gradient is Jᵀu for an upstream gradient u, so its derivative in u gives J v.
    upstream = torch.zeros_like(outputs, requires_grad=True)
    gradients = grad(outputs, weights, upstream, create_graph=True, allow_unused=True)
    pairs = zip(gradients, shaped_like(direction, weights), strict=True)
    used, along = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
    return grad(used, upstream, along)[0]


def fisher_product(
    vector: Tensor, outputs: Tensor, weights: list[Tensor], divergence: Callable[[Tensor], Tensor]
) -> Tensor:
    """F v = Jᵀ H J v, where H is the Hessian of a `divergence` from the `outputs` as they are."""
    moved = outputs.detach().requires_grad_()
    [gradient] = grad(divergence(moved), moved, create_graph=True)
    [curved] = grad(gradient, moved, derivative_along(vector, outputs, weights))
    return gradient_of((outputs * curved).sum(), weights)
