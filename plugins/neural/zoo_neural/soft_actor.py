"""The actor of SAC (Haarnoja et al. 2018), with its temperature."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core import OnlineSource, Stateful
from zoo_core.arrays import Array, Rng
from zoo_core.experience import Actor
from zoo_core.policies import LOG_STD_RANGE, GaussianPolicy
from zoo_core.spaces import Spaces
from zoo_neural.acting import Sampler
from zoo_neural.adam import MEAN_DECAY, Adam
from zoo_neural.heads import HALF_LOG_TAU
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings
from zoo_neural.weights import Weights

__all__ = ["SoftActor"]


class SoftActor(Stateful):
    """A squashed Gaussian. Its temperature holds the entropy near -1 for each action number."""

    remembers = ("network", "adam", "log_temperature", "temperature_adam")

    def __init__(
        self,
        settings: NetworkSettings,
        inputs: Inputs,
        spaces: Spaces,
        rng: Rng,
        device: str,
        temperature: float = 1.0,
        *,
        build: Callable[..., Network] = Network,
        mean_decay: float = MEAN_DECAY,
    ) -> None:
        self.spaces, self.rng, self.width = spaces, rng, spaces.actions.width
        self.network = build(settings, inputs, 2 * self.width, rng, device, output_gain=0.01)
        self.adam = Adam(self.network, mean_decay=mean_decay)
        self._sampler = Sampler(self.network, self._choose)
        self.log_temperature = Weights(np.log([temperature]), device)
        self.temperature_adam = Adam(self.log_temperature)

    @property
    def temperature(self) -> Tensor:
        """The entropy coefficient, in the critics' units."""
        return self.log_temperature.flat.detach()[0].exp()

    def gaussian(self, states: Any) -> tuple[Any, Any]:
        """The means and log deviations before tanh, from an array or a tensor."""
        return self._moments(self.network(states))

    def _moments(self, outputs: Any) -> tuple[Any, Any]:
        return outputs[:, : self.width], outputs[:, self.width :].clip(*LOG_STD_RANGE)

    def draw(self, outputs: Array) -> Array:
        """Actions, from an array of the network's outputs."""
        noise = torch.tensor(self.rng.standard_normal((len(outputs), self.width)))
        return self._choose(torch.tensor(outputs), None, noise).numpy()

    def explorer(self, source: OnlineSource, rounds: int) -> Actor:
        """Draws actions for so many rounds of the source's environments."""
        shape = max(min(rounds, source.remaining // source.n_envs), 1), source.n_envs, self.width
        noise = self.rng.standard_normal(shape).astype(np.float32)
        return self._sampler.actor(source.observations, None, noise)[0]

    def _choose(self, outputs: Tensor, _: None, noise: Tensor) -> Tensor:
        mean, log_std = self._moments(outputs)
        return torch.tanh(mean + log_std.exp() * noise)

    def sample(self, states: Tensor, *draws: int) -> tuple[Tensor, Tensor]:
        """tanh(μ + σ ε), of shape `(*draws, n, width)`, and its log density."""
        mean, log_std = self.gaussian(states)
        noise = torch.randn(*draws, *mean.shape, device=mean.device)
        unbounded = mean + log_std.exp() * noise
        # log(1 - tanh²), in a form that does not round to minus infinity.
        log_jacobian = 2 * (math.log(2) - unbounded.logaddexp(-unbounded))
        return unbounded.tanh(), -(noise**2 / 2 + HALF_LOG_TAU + log_std + log_jacobian).sum(-1)

    def adapt_temperature(self, entropy: Tensor, learning_rate: float | Tensor) -> None:
        """One step of log T down log T · (entropy - target)."""
        loss = self.log_temperature.flat[0] * (entropy.detach() + self.width)
        self.temperature_adam.minimise(loss, learning_rate)

    @property
    def policy(self) -> GaussianPolicy:
        """A frozen copy that takes the mean."""
        return GaussianPolicy(self.spaces, self.network.function(), squash=True)
