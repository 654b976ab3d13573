"""Lets a loss that is written in torch run its MLPs through the compiled passes."""

from typing import Any

import torch
from torch import Tensor

from zoo_neural.passes import Passes


class CompiledLayers(torch.autograd.Function):
    """`Layout.definition` as one node of autograd's graph. It has first derivatives only."""

    @staticmethod
    def forward(context: Any, weights: Tensor, inputs: Tensor, passes: Passes) -> Tensor:
        """`weights` share their memory with `passes`."""
        outputs, context.record = passes.forward(inputs.detach().numpy())
        context.passes = passes
        return torch.from_numpy(outputs.copy())

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        """For the weights, the inputs or both."""
        wanted = context.needs_input_grad[:2]
        found = context.passes.backward(context.record, slopes[0].numpy(), *wanted)
        pairs = zip(found, wanted, strict=True)
        return (*(torch.from_numpy(array) if asked else None for array, asked in pairs), None)
