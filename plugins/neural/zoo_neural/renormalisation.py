"""Batch renormalisation (Ioffe 2017), and a network that has it before every layer."""

import contextlib
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn

from zoo_core.arrays import Array
from zoo_core.functions import Function
from zoo_neural.layout import Layers
from zoo_neural.network import Network

__all__ = ["Renormalised"]

EPSILON, MOMENTUM = 1e-3, 0.99
MOST_RATIO, MOST_SHIFT = 3.0, 5.0
"""The limits of the corrections r and d. All four numbers are those of Bhatt et al. (2024)."""
ROUNDING = 1e-10
"""A variance below this share of the squared mean is that of equal numbers, in float32."""


class BatchRenorm(nn.Module):
    """weight · (r (x - μ) / σ + d) + bias, with each column's μ and σ over the batch.

    r and d have no gradient. Within their limits, they give the result of evaluation mode, which
    uses the running moments. For the first `warmup` batches they are 1 and 0.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, size: int, warmup: int = 0) -> None:
        super().__init__()
        self.warmup = warmup
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        # A trace can both read and change a count only if it is a float.
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, units: Tensor) -> Tensor:
        """`(n, size)`. In training mode, the running moments follow those of the batch."""
        if not self.training:
            scale, shift = self.line()
            return torch.addcmul(shift, units, scale)
        with torch.no_grad():
            mean = units.mean(0)
            centred = units - mean
            variance = torch.linalg.vector_norm(centred, dim=0).square() / len(units)
            std, running_std = (variance + EPSILON).sqrt(), (self.variance + EPSILON).sqrt()
            warm = self.batches >= self.warmup
            r = (std / running_std).clamp(1 / MOST_RATIO, MOST_RATIO).where(warm, 1.0)
            d = ((mean - self.mean) / running_std).clamp(-MOST_SHIFT, MOST_SHIFT).where(warm, 0.0)
            self.batches += 1
            # At first a plain average, so that the moments owe nothing to their initial values.
            rate = (1 / self.batches).clamp_min(1 - MOMENTUM)
            self.mean.lerp_(mean, rate)
            self.variance.lerp_(variance, rate)
        scale, shift = self.weight * r, self.weight * d + self.bias
        varies = variance > ROUNDING * mean * mean
        return cast(Tensor, _Standardise.apply(units, scale, shift, centred, std, varies))  # type: ignore[no-untyped-call]

    def line(self) -> tuple[Tensor, Tensor]:
        """The scale and the shift of evaluation mode."""
        scale = self.weight / (self.variance + EPSILON).sqrt()
        return scale, self.bias - self.mean * scale

    @torch.no_grad()
    def become(self, scale: Tensor | float, shift: Tensor | float) -> None:
        """Have this `line`, with the running moments as they are."""
        self.weight.copy_(scale * (self.variance + EPSILON).sqrt())
        self.bias.copy_(scale * self.mean + shift)

    @torch.no_grad()
    def calibrate(self, units: Tensor) -> None:
        """Take the moments of these units and keep the `line`, so that the two modes agree."""
        line = self.line()
        self.mean.copy_(units.mean(0))
        self.variance.copy_(units.var(0, correction=0))
        self.become(*line)


class _Standardise(torch.autograd.Function):
    """scale · centred / std + shift, with the gradient through the moments of the units.

    Autograd would make twice as many passes over the batch. A column that does not vary passes
    nothing back: its gradient would sum to mere rounding, which Adam would follow at full speed.
    """

    @staticmethod
    def forward(ctx: Any, _: Tensor, scale: Tensor, shift: Tensor, *batch: Tensor) -> Tensor:
        centred, std, varies = batch
        ctx.save_for_backward(centred, std, (slope := scale / std) * varies)
        return torch.addcmul(shift, centred, slope)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        centred, std, slope = ctx.saved_tensors
        of_scale, of_shift = (upstream * centred).sum(0) / std, upstream.sum(0)
        share = -slope / len(centred)
        through_moments = torch.addcmul(share * of_shift, centred, share * of_scale / std)
        return torch.addcmul(through_moments, upstream, slope), of_scale, of_shift, None, None, None


class Renormalised(Network):
    """Each member has a `BatchRenorm` before each layer. A frozen copy folds it into that layer."""

    def __init__(self, *arguments: Any, warmup: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.norms = nn.ModuleList(
            nn.ModuleList(BatchRenorm(size, warmup) for size in self.layout.widths[:-1])
            for _ in self.members
        ).to(self.device)
        self._adopted: list[BatchRenorm] = []

    def _norms(self, member: int) -> list[BatchRenorm]:
        return cast(list[BatchRenorm], list(cast(nn.ModuleList, self.norms[member])))

    def _through(self, member: int, units: Tensor) -> Tensor:
        layers = cast(Layers, self.members[member])
        weights = list(layers.parameters())
        for at, norm in enumerate(self._norms(member)):
            units = norm(layers.activation(units) if at else units)
            units = torch.addmm(weights[2 * at + 1], units, weights[2 * at])
        return units

    def _modal(self) -> Iterator[nn.Module]:
        yield from super()._modal()
        yield from self.norms.modules()

    def _plain(self, scale: float, shift: float, member: int) -> tuple[list[Array], list[Array]]:
        matrices, biases = super()._plain(scale, shift, member)
        for at, norm in enumerate(self._norms(member)):
            slope, offset = (each.numpy(force=True) for each in norm.line())
            biases[at] = biases[at] + offset @ matrices[at]
            matrices[at] = slope[:, None] * matrices[at]
        return matrices, biases

    def adopt(self, saved: Function, scale: float = 1.0, member: int = 0) -> bool:
        """The saved layers hold their normalisation. Call `calibrate` before training."""
        if adopted := super().adopt(saved, scale, member):
            for norm in self._norms(member):
                norm.become(1.0, 0.0)
                self._adopted.append(norm)
        return adopted

    def calibrate(self, *batch: Array) -> None:
        """Measure the moments of what was adopted, on these inputs and actions. No output moves."""
        with contextlib.ExitStack() as hooks:
            for norm in self._adopted:
                hooks.enter_context(
                    norm.register_forward_pre_hook(lambda own, given: own.calibrate(*given))
                )
            self._evaluate.once(*batch)
        self._adopted.clear()
