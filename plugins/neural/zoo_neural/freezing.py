"""A policy's function from an `nn.Sequential` of one's own."""

from dataclasses import replace

import numpy as np
from torch import nn

from zoo_core import InputError
from zoo_core.functions import MLP
from zoo_neural.inputs import Inputs

__all__ = ["frozen"]

ACTIVATIONS = {nn.Tanh: "tanh", nn.ReLU: "relu"}


def frozen(module: nn.Module, inputs: Inputs) -> MLP:
    """A copy of linear layers with Tanh or ReLU between them, which needs no torch.

    The `module` reads what `inputs` gives. Dropout is left out, as in evaluation mode.
    """
    skipped = (nn.Sequential, nn.Dropout, nn.Identity)
    parts = [m for _, m in module.named_modules(remove_duplicate=False) if type(m) not in skipped]
    linear, between = parts[::2], {ACTIVATIONS.get(type(each)) for each in parts[1::2]}
    plain = len(parts) % 2 == 1 and all(type(each) is nn.Linear for each in linear)
    if not plain or None in between or len(between) > 1 or inputs.features is not None:
        raise InputError(
            "Only an nn.Sequential of Linear layers, with Tanh or with ReLU between them, can be "
            "stored without its code. Give any other module to a Network, as its `network` setting."
        )
    weights = [each.weight.detach().cpu().numpy().T.copy() for each in linear]
    biases = [
        np.zeros(len(weight.T), np.float32)
        if each.bias is None
        else each.bias.detach().cpu().numpy().copy()
        for each, weight in zip(linear, weights, strict=True)
    ]
    return replace(
        inputs.reader,
        weights=weights,
        biases=biases,
        activation=next(iter(between), None) or "tanh",
    )
