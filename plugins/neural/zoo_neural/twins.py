"""Stacked critics Q(s, a) of continuous actions, with or without target networks."""

from collections.abc import Callable
from typing import ClassVar, cast

import torch
from torch import Tensor

from zoo_core import Policy, Stateful
from zoo_core.arrays import Rng
from zoo_core.critic import ContinuousCritic
from zoo_core.functions import MLP
from zoo_neural.adam import MEAN_DECAY, Adam
from zoo_neural.inputs import Inputs
from zoo_neural.losses import SquaredError
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings

__all__ = ["TwinCritics", "Twins"]


class Twins(Stateful):
    """Two estimates, of which the lesser counts (Fujimoto et al. 2018). States are inputs."""

    remembers: ClassVar[tuple[str, ...]] = ("network", "adam")

    def __init__(
        self,
        settings: NetworkSettings,
        inputs: Inputs,
        width: int,
        rng: Rng,
        device: str,
        *,
        build: Callable[..., Network] = Network,
        mean_decay: float = MEAN_DECAY,
    ) -> None:
        self.network = build(
            settings, inputs, 1, rng, device, output_gain=0.1, actions=width, members=2
        )
        self.adam = Adam(self.network, mean_decay=mean_decay)

    def values(self, states: Tensor, actions: Tensor) -> Tensor:
        """The lesser of the two values."""
        return torch.minimum(*self.network(states, actions)[..., 0])

    def fit(
        self, states: Tensor, actions: Tensor, targets: Tensor, learning_rate: float | Tensor
    ) -> Tensor:
        """One step of both critics towards the `targets`. Gives half their mean squared error."""
        loss = SquaredError()(self.network(states, actions), targets)
        self.adam.minimise(loss, learning_rate)
        return loss

    def frozen(self, policy: Policy, scale: float = 1.0, shift: float = 0.0) -> ContinuousCritic:
        """A copy for the policy file. `scale` and `shift` turn the outputs into reward."""
        members = [self.network.function(scale, shift, member) for member in range(2)]
        # `LayersOver` has the two methods of an MLP that this critic calls.
        return ContinuousCritic(cast(list[MLP], members), policy)

    def adopt(self, saved: ContinuousCritic, scale: float) -> None:
        """Become `saved / scale`, if it has this shape."""
        for member, network in enumerate(saved.networks[:2]):
            self.network.adopt(network, scale, member)


class TwinCritics(Twins):
    """With target networks."""

    remembers = ("target",)

    def __init__(
        self, settings: NetworkSettings, inputs: Inputs, width: int, rng: Rng, device: str
    ) -> None:
        super().__init__(settings, inputs, width, rng, device)
        self.target = self.network.clone()

    @torch.no_grad()
    def target_values(self, states: Tensor, actions: Tensor) -> Tensor:
        """The lesser of the targets' values, with no gradient."""
        return torch.minimum(*self.target(states, actions)[..., 0])

    def adopt(self, saved: ContinuousCritic, scale: float) -> None:
        """So do the targets."""
        super().adopt(saved, scale)
        self.target.track(self.network)
