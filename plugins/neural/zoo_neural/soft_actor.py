"""The actor of SAC (Haarnoja et al. 2018), with its temperature, on either path."""

import math
from collections.abc import Callable

import numpy as np

from zoo_core import Stateful
from zoo_core.arrays import Array, Rng
from zoo_core.policies import LOG_STD_RANGE, GaussianPolicy
from zoo_core.spaces import Spaces
from zoo_neural.adam import Adam
from zoo_neural.heads import HALF_LOG_TAU
from zoo_neural.inputs import Inputs
from zoo_neural.losses import Loss, Tensor
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings
from zoo_neural.twins import TwinCritics
from zoo_neural.weights import Weights

__all__ = ["SoftActor", "SoftActorLoss", "squash"]


def squash(outputs: Array, noise: Array) -> tuple[Array, Array]:
    """tanh(μ + σ ε) and its log density, from means and then log deviations.

    The noise may have more leading axes, for several draws in each state.
    """
    mean, log_std = _moments(outputs)
    unbounded = mean + np.exp(log_std) * noise
    # log(1 - tanh²), in a form that does not round to minus infinity.
    log_jacobian = 2 * (math.log(2) - abs(unbounded) - np.log1p(np.exp(-2 * abs(unbounded))))
    return np.tanh(unbounded), -(noise**2 / 2 + HALF_LOG_TAU + log_std + log_jacobian).sum(-1)


def _moments(outputs: Array) -> tuple[Array, Array]:
    width = outputs.shape[1] // 2
    return outputs[:, :width], outputs[:, width:].clip(*LOG_STD_RANGE)


class SoftActorLoss(Loss):
    """mean[T log π(a) - gradients · a] at a = tanh(μ + σ ε).

    With ∂Q/∂a for the `gradients`, it has the gradient of mean[T log π(a) - Q(s, a)].
    """

    def __init__(self, temperature: float) -> None:
        self.temperature = temperature

    def definition(self, outputs: Tensor, noise: Tensor, gradients: Tensor) -> Tensor:
        """The loss."""
        mean, log_std = outputs.chunk(2, dim=1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        unbounded = mean + log_std.exp() * noise
        log_jacobian = 2 * (math.log(2) - unbounded.logaddexp(-unbounded))
        log_density = -(noise.square() / 2 + HALF_LOG_TAU + log_std + log_jacobian)
        return (self.temperature * log_density - gradients * unbounded.tanh()).sum(1).mean()

    def derivative(self, outputs: Array, noise: Array, gradients: Array) -> tuple[float, Array]:
        """Through the draw, and not through a log deviation that is clipped."""
        actions, log_density = squash(outputs, noise)
        log_std, count = _moments(outputs)[1], len(outputs)
        of_mean = 2 * self.temperature * actions - gradients * (1 - actions**2)
        of_log_std = of_mean * np.exp(log_std) * noise - self.temperature
        of_log_std *= log_std == outputs[:, noise.shape[1] :]
        value = self.temperature * log_density.sum() - np.vdot(gradients, actions)
        return float(value) / count, np.hstack([of_mean, of_log_std]) / count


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
    ) -> None:
        self.spaces, self.rng, self.width = spaces, rng, spaces.actions.width
        self.network = Network(settings, inputs, 2 * self.width, rng, device, output_gain=0.01)
        self.adam = Adam(self.network)
        self.log_temperature = Weights(np.log([temperature]), compiled=self.network.compiled)
        self.temperature_adam = Adam(self.log_temperature)

    @property
    def temperature(self) -> float:
        """The entropy coefficient, in the critics' units."""
        return math.exp(self.log_temperature.values[0])

    def distribution(self, states: Array) -> Array:
        """The Gaussian before tanh, which has the same KL to another as the one after."""
        return np.hstack(_moments(self.network(states)))

    def sample(self, states: Array, *draws: int) -> tuple[Array, Array]:
        """Actions of shape `(*draws, n, width)`, and their log densities."""
        return squash(self.network(states), self._noise(*draws, len(states)))

    def improve(
        self,
        critics: TwinCritics,
        states: Array,
        learning_rate: float,
        temperature_rate: float,
        adjust: Callable[[Array, Array], Array] = lambda actions, gradients: gradients,
    ) -> float:
        """One step of the actor, and one of the temperature. Gives the entropy.

        `adjust` takes the drawn actions and ∂Q/∂a there, and gives what the actor follows.
        """
        noise = self._noise(len(states))
        actions, log_density = squash(self.network(states), noise)
        gradients = adjust(actions, critics.action_gradients(states, actions))
        loss = SoftActorLoss(self.temperature)
        self.adam.descend(loss, states, noise, gradients, learning_rate=learning_rate)
        entropy = -float(log_density.mean())
        self.temperature_adam.step(np.array([entropy + self.width], np.float32), temperature_rate)
        return entropy

    @property
    def policy(self) -> GaussianPolicy:
        """A frozen copy that takes the mean."""
        return GaussianPolicy(self.spaces, self.network.function(), squash=True)

    def _noise(self, *shape: int) -> Array:
        return self.rng.standard_normal((*shape, self.width), np.float32)
