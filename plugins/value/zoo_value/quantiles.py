"""Quantiles of the return (Dabney et al. 2018): their network, their loss and their CVaR."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function
from zoo_neural.functions import last_layer, with_last_layer
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings

Numbers = TypeVar("Numbers", Array, Tensor)


def cvar(quantiles: Numbers, level: float) -> Numbers:
    """The mean of the lowest share `level` of equally likely quantiles, along the last axis."""
    count = level * quantiles.shape[-1]
    whole = int(count)
    total = quantiles[..., :whole].sum(-1)
    if whole < count:
        total = total + (count - whole) * quantiles[..., whole]
    mean: Numbers = total / count
    return mean


def by_action(outputs: Numbers, count: int) -> Numbers:
    """Flat rows as `(n, actions, count)`."""
    return outputs.reshape(len(outputs), -1, count)


def of_actions(quantiles: Tensor, actions: Tensor) -> Tensor:
    """From `(n, actions, count)`, those of one action in each row."""
    return quantiles.gather(1, actions[:, None, None].expand(-1, 1, quantiles.shape[2]))[:, 0]


def quantile_losses(quantiles: Tensor, targets: Tensor, threshold: float | None) -> Tensor:
    """For each row, the mean over pairs of |τ_i - [u < 0]| |u|, where u = target_j - quantile_i.

    With a `threshold`, |u| is rounded within it, as in the Huber loss.
    """
    count = quantiles.shape[1]
    levels = (torch.arange(count, dtype=torch.float32, device=quantiles.device) + 0.5) / count
    if threshold is None:
        # The same as τ u + max(-u, 0), in which only the second term needs every pair.
        above = (quantiles[:, None] - targets[:, :, None]).relu().mean(1)
        return (levels * (targets.mean(1, keepdim=True) - quantiles) + above).mean(1)
    errors = targets[:, :, None] - quantiles[:, None]
    clipped = errors.detach().clamp(-threshold, threshold)
    weights = torch.where(clipped < 0, 1 - levels, levels)
    return (weights * clipped * (errors - clipped / 2)).mean((1, 2)) / threshold


class QuantileNetwork(Network):
    """Gives `count` quantiles for each action in turn, at the levels (i + ½) / count.

    A mean or a CVaR is linear in them, so its frozen form is an ordinary network of action values.
    """

    def __init__(
        self,
        settings: NetworkSettings,
        inputs: Inputs,
        n_actions: int,
        rng: Rng,
        device: str,
        *,
        count: int,
        dueling: bool,
    ) -> None:
        super().__init__(settings, inputs, (dueling + n_actions) * count, rng, device)
        self.n_actions, self.count, self.dueling = n_actions, count, dueling

    def forward(self, *arguments: Any, **named: Any) -> Tensor:
        """A flat row for each input."""
        quantiles: Tensor = self._quantiles(super().forward(*arguments, **named))
        return quantiles.flatten(1)

    def _quantiles(self, outputs: Any) -> Any:
        """With `dueling`, each quantile is a state's value plus advantages less their mean."""
        blocks = by_action(outputs, self.count)
        if not self.dueling:
            return blocks
        return blocks[:, 1:] + (blocks[:, 0] - blocks[:, 1:].mean(1))[:, None]

    def frozen(self, scale: float, level: float | None = None) -> Function:
        """The CVaR of each action at this `level`; or else every quantile, action by action."""
        function = self.function(scale)
        last = self._quantiles(last_layer(function))
        last = last.reshape(len(last), -1) if level is None else cvar(last, level)
        frozen: Function = with_last_layer(function, last)
        return frozen

    def adopt(self, saved: Function, scale: float = 1.0, member: int = 0) -> bool:
        """From as many quantiles, or from action values, which every quantile then equals."""
        last = last_layer(saved)
        if last is None or last.shape[1] not in (self.n_actions, self.n_actions * self.count):
            return False
        blocks = last.reshape(len(last), self.n_actions, -1) * np.ones(self.count, np.float32)
        if self.dueling:
            blocks = np.hstack([blocks.mean(axis=1, keepdims=True), blocks])
        return super().adopt(with_last_layer(saved, blocks.reshape(len(last), -1)), scale, member)
