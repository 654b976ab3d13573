"""Stacked critics Q(s, a) of continuous actions, with their targets, on either path."""

from typing import cast

import numpy as np

from zoo_core import Policy, Stateful
from zoo_core.arrays import Array, Rng
from zoo_core.critic import ContinuousCritic
from zoo_core.functions import MLP
from zoo_neural.adam import Adam
from zoo_neural.inputs import Inputs
from zoo_neural.losses import SquaredError
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings

__all__ = ["TwinCritics"]


class TwinCritics(Stateful):
    """Two estimates, of which the lesser counts (Fujimoto et al. 2018). States are inputs."""

    remembers = ("network", "target", "adam")

    def __init__(
        self, settings: NetworkSettings, inputs: Inputs, width: int, rng: Rng, device: str
    ) -> None:
        self.network = Network(
            settings, inputs, 1, rng, device, output_gain=0.1, actions=width, members=2
        )
        self.target = self.network.clone()
        self.adam = Adam(self.network)

    def target_values(self, states: Array, actions: Array) -> Array:
        """The lesser of the target networks' values."""
        return np.asarray(self.target(states, actions).min(axis=0)[:, 0])

    def fit(self, states: Array, actions: Array, targets: Array, learning_rate: float) -> float:
        """One step of both critics towards the `targets`. Gives half their mean squared error."""
        data = (SquaredError(), states, targets)
        return self.adam.descend(*data, actions=actions, learning_rate=learning_rate)

    def action_gradients(self, states: Array, actions: Array, first: bool = False) -> Array:
        """∂Q/∂a for each pair: of the lesser critic, or with `first` always of the first."""
        network = self.network
        if network.compiled:
            outputs, record = network.forward(states, actions)
            chosen = np.arange(2)[:, None, None] == outputs.argmin(axis=0) * (not first)
            return network.input_gradients(record, chosen)[:, -actions.shape[1] :]
        import torch

        leaf = network.put(actions).requires_grad_()
        both = network.tensor(network.put(states), leaf, frozen=True)
        values = both[0] if first else both.min(dim=0).values
        return torch.autograd.grad(values.sum(), leaf)[0].cpu().numpy()

    def frozen(self, policy: Policy, scale: float = 1.0, shift: float = 0.0) -> ContinuousCritic:
        """A copy for the policy file. `scale` and `shift` turn the outputs into reward."""
        members = [self.network.function(scale, shift, member) for member in range(2)]
        # `LayersOver` has the two methods of an MLP that this critic calls.
        return ContinuousCritic(cast(list[MLP], members), policy)
