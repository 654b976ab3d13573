"""Distributions over actions. The formulas take NumPy arrays or torch tensors alike.

A *distribution* is a row of numbers for each state: log-probabilities for discrete choices, and
means followed by log standard deviations for continuous ones. Mixed actions have both.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch

from zoo_core import Policy
from zoo_core.arrays import Array, Rng, log_softmax
from zoo_core.functions import Function
from zoo_core.policies import GaussianPolicy, MixedPolicy, SoftmaxPolicy
from zoo_core.spaces import Decoder, Spaces
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings

__all__ = ["Categorical", "Gaussian", "Head", "Mixed", "head_for"]

FORBIDDEN = -1e9
"""The logit of a masked action. Finite, so that it can be multiplied by its zero probability."""
HALF_LOG_TAU = math.log(math.tau) / 2


def _library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else torch


def _by_columns(rows: Any) -> Any:
    """NumPy reduces short rows many times faster if they lie so, and adds in the same order."""
    return np.asfortranarray(rows) if isinstance(rows, np.ndarray) and rows.shape[1] < 8 else rows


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
    def choose(self, outputs: Any, masks: Any, noise: Any) -> Any:
        """The learner actions that this noise gives."""

    def sample(self, outputs: Array, masks: Array | None, rng: Rng) -> Array:
        """Learner actions, drawn straight from the outputs."""
        return np.asarray(self.choose(outputs, masks, self.noise(len(outputs), rng)))

    def widen(self, actor: Network, new: Array, entropy: float, std: float) -> None:
        """Raise deviations to `std`, and the choices in `new` to a share of the most `entropy`.

        The mode stays.
        """
        count, bias = self.decoder.n_actions, actor.output_bias
        if (width := len(self.decoder.amount_columns)) and std:
            bias[-width:] = np.maximum(bias[-width:], math.log(std))
            actor.output_bias = bias
        if count:
            choices = Categorical(self.spaces)
            logits, factor = new[:, :count], 1.0

            def mean_entropy(factor: float) -> float:
                flat = choices.distribution(logits * factor, logits > FORBIDDEN / 2)
                return float(choices.entropy(flat).mean())

            least = entropy * mean_entropy(0.0)
            while mean_entropy(factor) < least:
                factor *= 0.9
            actor.scale_outputs(np.where(np.arange(len(bias)) < count, factor, 1.0))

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

    def choose(self, outputs: Any, masks: Any, noise: Any) -> Any:
        """The largest logit after the noise is a draw from the softmax."""
        xp = _library(outputs)
        noisy = outputs + noise if masks is None else xp.where(masks, outputs + noise, -math.inf)
        if self.decoder.sort == "discrete":
            return noisy.argmax(1)
        return xp.stack([noisy[:, block].argmax(1) for block in self.decoder.blocks], 1)

    def encode(self, actions: Any) -> Any:
        """A one at each choice."""
        xp, choices = _library(actions), actions.reshape(len(actions), -1)
        options = (xp.arange(size, device=actions.device) for size in self.decoder.sizes)
        taken = xp.hstack([choices[:, at, None] == each for at, each in enumerate(options)])
        return _by_columns(xp.asarray(taken, dtype=xp.float32))

    def distribution(self, outputs: Any, masks: Any = None) -> Any:
        """The log-softmax of each choice."""
        xp = _library(outputs)
        logits = _by_columns(outputs if masks is None else xp.where(masks, outputs, FORBIDDEN))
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
        return _with_deviations(self.decoder, settings, inputs, rng, device, std)

    def policy(self, actor: Network) -> Policy:
        """A Gaussian policy."""
        log_std = actor.output_bias[self.decoder.width :]
        return GaussianPolicy(self.spaces, actor.function(), log_std)

    def adopt(self, actor: Network, policy: Policy) -> bool:
        """Its means and its deviations."""
        if not isinstance(policy, GaussianPolicy) or policy.log_std is None or policy.squash:
            return False
        return _adopt_with_deviations(actor, policy.function, policy.log_std)

    def noise(self, count: int, rng: Rng) -> Array:
        """Standard normal."""
        return rng.standard_normal((count, self.decoder.width), np.float32)

    def choose(self, outputs: Any, masks: Any, noise: Any) -> Any:
        """The decoder clips them; their probability is that before clipping."""
        mean, log_std = self._moments(outputs)
        return mean + _library(mean).exp(log_std) * noise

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


class Mixed(Head):
    """`Categorical` choices beside `Gaussian` amounts. They are independent, so terms add up."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.choices, self.amounts = Categorical(spaces.halves[0]), Gaussian(spaces.halves[1])
        columns = np.r_[self.decoder.choice_columns, self.decoder.amount_columns]
        self._order: list[int] = np.argsort(columns).tolist()

    def actor(
        self, settings: NetworkSettings, inputs: Inputs, rng: Rng, device: str, std: float = 1.0
    ) -> Network:
        """The logits, the means and the log deviations."""
        return _with_deviations(self.decoder, settings, inputs, rng, device, std)

    def policy(self, actor: Network) -> Policy:
        """A mixed policy."""
        log_std = actor.output_bias[-self.amounts.decoder.width :]
        return MixedPolicy(self.spaces, actor.function(), log_std)

    def adopt(self, actor: Network, policy: Policy) -> bool:
        """Its logits, its means and its deviations."""
        if not isinstance(policy, MixedPolicy) or policy.log_std is None:
            return False
        return _adopt_with_deviations(actor, policy.function, policy.log_std)

    def noise(self, count: int, rng: Rng) -> Array:
        """Of each half."""
        return np.hstack([self.choices.noise(count, rng), self.amounts.noise(count, rng)])

    def choose(self, outputs: Any, masks: Any, noise: Any) -> Any:
        """Each half chooses its own columns."""
        xp, halves = _library(outputs), self._halves(outputs, noise)
        chosen = (head.choose(own, masks, its) for head, own, its in halves)
        return xp.hstack([xp.asarray(each, dtype=xp.float32) for each in chosen])[:, self._order]

    def encode(self, actions: Any) -> Any:
        """A one at each choice, and then the amounts."""
        decoder = self.decoder
        choices, amounts = actions[:, decoder.choice_columns], actions[:, decoder.amount_columns]
        return _library(actions).hstack(
            [self.choices.encode(choices), self.amounts.encode(amounts)]
        )

    def distribution(self, outputs: Any, masks: Any = None) -> Any:
        """Of each half."""
        halves = [head.distribution(own, masks) for head, own in self._halves(outputs)]
        return _library(outputs).hstack(halves)

    def log_probability(self, distribution: Any, taken: Any) -> Any:
        """Of the choices, plus the log density of the amounts."""
        return sum(head.log_probability(*own) for head, *own in self._halves(distribution, taken))

    def entropy(self, distribution: Any) -> Any:
        """The sum."""
        return sum(head.entropy(own) for head, own in self._halves(distribution))

    def kl(self, old: Any, new: Any) -> Any:
        """The sum."""
        return sum(head.kl(*own) for head, *own in self._halves(old, new))

    def _halves(self, *arrays: Any) -> list[tuple[Any, ...]]:
        edge = self.decoder.n_actions
        return [
            (self.choices, *(each[:, :edge] for each in arrays)),
            (self.amounts, *(each[:, edge:] for each in arrays)),
        ]


def _with_deviations(
    decoder: Decoder, settings: NetworkSettings, inputs: Inputs, rng: Rng, device: str, std: float
) -> Network:
    width = len(decoder.amount_columns)
    outputs = decoder.n_actions + 2 * width
    actor = Network(settings, inputs, outputs, rng, device, output_gain=0.01, constants=width)
    actor.output_bias = np.repeat([0, math.log(std)], [outputs - width, width])
    return actor


def _adopt_with_deviations(actor: Network, function: Function, log_std: Array) -> bool:
    if adopted := actor.adopt(function):
        actor.output_bias = np.hstack([actor.output_bias[: -len(log_std)], log_std])
    return adopted


def head_for(spaces: Spaces) -> Head:
    """The head that suits the actions."""
    if spaces.actions.sort == "mixed":
        return Mixed(spaces)
    return Gaussian(spaces) if spaces.actions.continuous else Categorical(spaces)
