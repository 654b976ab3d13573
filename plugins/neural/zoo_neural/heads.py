"""Distributions over actions. The formulas take NumPy arrays or torch tensors alike.

A *distribution* is a row of numbers for each state: log-probabilities for discrete choices, and
means followed by log standard deviations for continuous ones.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch

from zoo_core import Policy
from zoo_core.arrays import Array, Rng, log_softmax, masked
from zoo_core.policies import GaussianPolicy, SoftmaxPolicy
from zoo_core.spaces import Spaces
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings

__all__ = ["Categorical", "Gaussian", "Head", "head_for"]

FORBIDDEN = -1e9
"""The logit of a masked action. Finite, so that it can be multiplied by its zero probability."""
HALF_LOG_TAU = math.log(math.tau) / 2


def _library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else torch


class Head(ABC):
    """Reads an actor's outputs as a distribution over the actions of `spaces`."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self.decoder = spaces.actions

    @abstractmethod
    def actor(
        self, settings: NetworkSettings, inputs: Inputs, rng: Rng, device: str, std: float = 1.0
    ) -> Network:
        """A network that starts nearly uniform, or at zero with a standard deviation of `std`."""

    @abstractmethod
    def policy(self, actor: Network) -> Policy:
        """A frozen copy that takes the mode."""

    @abstractmethod
    def adopt(self, actor: Network, policy: Policy) -> bool:
        """The inverse of `policy`, if the saved policy has the actor's shape."""

    @abstractmethod
    def noise(self, count: int, rng: Rng) -> Array:
        """The random numbers for `count` actions, a row each."""

    @abstractmethod
    def choose(self, outputs: Array, masks: Array | None, noise: Array) -> Array:
        """The learner actions that this noise gives."""

    def sample(self, outputs: Array, masks: Array | None, rng: Rng) -> Array:
        """Learner actions, drawn straight from the outputs."""
        return self.choose(outputs, masks, self.noise(len(outputs), rng))

    @abstractmethod
    def encode(self, actions: Any) -> Any:
        """Learner actions as the float32 rows that `log_probability` takes."""

    @abstractmethod
    def distribution(self, outputs: Any, masks: Any = None) -> Any:
        """The distribution that the outputs stand for."""

    @abstractmethod
    def log_probability(self, distribution: Any, taken: Any) -> Any:
        """Of each encoded action."""

    @abstractmethod
    def entropy(self, distribution: Any) -> Any:
        """In each state."""

    @abstractmethod
    def kl(self, old: Any, new: Any) -> Any:
        """KL(old ‖ new) in each state."""


class Categorical(Head):
    """An independent softmax for each choice: Discrete, MultiDiscrete and MultiBinary."""

    def actor(
        self, settings: NetworkSettings, inputs: Inputs, rng: Rng, device: str, std: float = 1.0
    ) -> Network:
        """A logit for each action."""
        return Network(settings, inputs, self.decoder.n_actions, rng, device, output_gain=0.01)

    def policy(self, actor: Network) -> Policy:
        """A softmax policy."""
        return SoftmaxPolicy(self.spaces, actor.function())

    def adopt(self, actor: Network, policy: Policy) -> bool:
        """Only a softmax policy has logits: another's scores may have any scale."""
        return isinstance(policy, SoftmaxPolicy) and actor.adopt(policy.logits)

    def noise(self, count: int, rng: Rng) -> Array:
        """Gumbel noise for each logit."""
        return rng.gumbel(size=(count, self.decoder.n_actions)).astype(np.float32)

    def choose(self, outputs: Array, masks: Array | None, noise: Array) -> Array:
        """The largest logit after the noise is a draw from the softmax."""
        noisy = masked(outputs + noise, masks)
        if self.decoder.sort == "discrete":
            return np.asarray(noisy.argmax(1))
        return np.stack([noisy[:, block].argmax(1) for block in self.decoder.blocks], axis=1)

    def encode(self, actions: Any) -> Any:
        """A one at each choice."""
        xp, choices = _library(actions), actions.reshape(len(actions), -1)
        options = (xp.arange(size, device=actions.device) for size in self.decoder.sizes)
        taken = xp.hstack([choices[:, at, None] == each for at, each in enumerate(options)])
        return xp.asarray(taken, dtype=xp.float32)

    def distribution(self, outputs: Any, masks: Any = None) -> Any:
        """The log-softmax of each choice."""
        xp = _library(outputs)
        logits = outputs if masks is None else xp.where(masks, outputs, FORBIDDEN)
        normalised: Any = log_softmax if xp is np else lambda block: block.log_softmax(1)
        if len(self.decoder.blocks) == 1:
            return normalised(logits)
        return xp.hstack([normalised(logits[:, block]) for block in self.decoder.blocks])

    def log_probability(self, distribution: Any, taken: Any) -> Any:
        """Summed over the choices."""
        return (distribution * taken).sum(1)

    def entropy(self, distribution: Any) -> Any:
        """-Σ p log p."""
        return -(_library(distribution).exp(distribution) * distribution).sum(1)

    def kl(self, old: Any, new: Any) -> Any:
        """Σ p (log p - log q)."""
        return (_library(old).exp(old) * (old - new)).sum(1)


class Gaussian(Head):
    """Independent normal actions, whose deviations do not depend on the state."""

    def actor(
        self, settings: NetworkSettings, inputs: Inputs, rng: Rng, device: str, std: float = 1.0
    ) -> Network:
        """The log deviations are constant outputs."""
        width = self.decoder.width
        actor = Network(settings, inputs, 2 * width, rng, device, output_gain=0.01, constants=width)
        actor.output_bias = np.repeat([0, math.log(std)], width)
        return actor

    def policy(self, actor: Network) -> Policy:
        """A Gaussian policy."""
        log_std = actor.output_bias[self.decoder.width :]
        return GaussianPolicy(self.spaces, actor.function(), log_std)

    def adopt(self, actor: Network, policy: Policy) -> bool:
        """Its means and its deviations."""
        if not isinstance(policy, GaussianPolicy) or policy.log_std is None or policy.squash:
            return False
        if adopted := actor.adopt(policy.function):
            actor.output_bias = np.hstack([actor.output_bias[: self.decoder.width], policy.log_std])
        return adopted

    def noise(self, count: int, rng: Rng) -> Array:
        """Standard normal."""
        return rng.standard_normal((count, self.decoder.width), np.float32)

    def choose(self, outputs: Array, masks: Array | None, noise: Array) -> Array:
        """The decoder clips them; their probability is that before clipping."""
        mean, log_std = self._moments(outputs)
        return np.asarray(mean + np.exp(log_std) * noise)

    def encode(self, actions: Any) -> Any:
        """The actions themselves."""
        return _library(actions).asarray(actions, dtype=_library(actions).float32)

    def distribution(self, outputs: Any, masks: Any = None) -> Any:
        """The outputs themselves."""
        return outputs

    def log_probability(self, distribution: Any, taken: Any) -> Any:
        """The log density."""
        mean, log_std = self._moments(distribution)
        distance = (taken - mean) * _library(mean).exp(-log_std)
        return -(distance**2 / 2 + log_std + HALF_LOG_TAU).sum(1)

    def entropy(self, distribution: Any) -> Any:
        """Σ log σ, and a constant."""
        return (self._moments(distribution)[1] + HALF_LOG_TAU + 0.5).sum(1)

    def kl(self, old: Any, new: Any) -> Any:
        """Σ log(σ'/σ) + (σ² + (μ - μ')²) / 2σ'² - 1/2."""
        xp = _library(old)
        (old_mean, old_log_std), (mean, log_std) = self._moments(old), self._moments(new)
        log_ratio, distance = log_std - old_log_std, (old_mean - mean) * xp.exp(-log_std)
        return (log_ratio + (xp.expm1(-2 * log_ratio) + distance**2) / 2).sum(1)

    def _moments(self, distribution: Any) -> tuple[Any, Any]:
        return distribution[:, : self.decoder.width], distribution[:, self.decoder.width :]


def head_for(spaces: Spaces) -> Head:
    """The head that suits the actions."""
    return Gaussian(spaces) if spaces.actions.continuous else Categorical(spaces)
