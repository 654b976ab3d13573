"""The policies that every family shares. Each turns the outputs of a function into actions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from zoo_core.arrays import Array, Rng, log_softmax, masked, one_hot
from zoo_core.functions import Function
from zoo_core.policy import DiscretePolicy, Policy
from zoo_core.spaces.decoder import Decoder
from zoo_core.spaces.pair import Spaces

__all__ = [
    "LOG_STD_RANGE",
    "DeterministicPolicy",
    "GaussianPolicy",
    "GreedyPolicy",
    "MixedPolicy",
    "ProbabilityPolicy",
    "SoftmaxPolicy",
    "UniformPolicy",
]

LOG_STD_RANGE = (-20.0, 2.0)


@dataclass(eq=False)
class GreedyPolicy(DiscretePolicy):
    """Takes the allowed action with the highest score; the first, if several tie."""

    kind = "greedy"

    spaces: Spaces
    scores: Function

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The best action."""
        return _best(masked(self.scores(observations), masks), self.spaces.actions)

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """One for the best action."""
        return certain(self.act(observations, masks), self.spaces.actions)


@dataclass(eq=False)
class SoftmaxPolicy(DiscretePolicy):
    """A softmax over logits for each choice. It takes the mode unless it is `stochastic`."""

    kind = "softmax"

    spaces: Spaces
    logits: Function
    stochastic: bool = False

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The mode, or a draw."""
        if self.stochastic:
            return super().act(observations, masks, rng)
        return _best(masked(self.logits(observations), masks), self.spaces.actions)

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """The softmax if stochastic, and otherwise one for its mode."""
        if not self.stochastic:
            return certain(self.act(observations, masks), self.spaces.actions)
        logits = masked(self.logits(observations), masks).astype(np.float64)
        blocks = [log_softmax(logits[:, block]) for block in self.spaces.actions.blocks]
        probabilities: Array = np.exp(np.concatenate(blocks, axis=1))
        return probabilities

    def sampling(self) -> Self:
        """The same logits, drawn from."""
        sampler = replace(self, stochastic=True)
        sampler.attach(self)
        return sampler


@dataclass(eq=False)
class ProbabilityPolicy(DiscretePolicy):
    """Draws a discrete action in proportion to the outputs of a function."""

    kind = "probabilities"

    spaces: Spaces
    weights: Function

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """The allowed weights, normalised; uniform where they are all zero."""
        allowed = 1.0 if masks is None else masks
        weights = self.weights(observations).astype(np.float64) * allowed
        weights = np.where(weights.any(axis=1, keepdims=True), weights, allowed)
        probabilities: Array = weights / weights.sum(axis=1, keepdims=True)
        return probabilities


@dataclass(eq=False)
class GaussianPolicy(Policy):
    """Continuous actions. It takes the mean unless it is `stochastic`.

    With no `log_std`, the function gives the means and then the log standard deviations.
    `squash` passes the action through tanh.
    """

    kind = "gaussian"

    spaces: Spaces
    function: Function
    log_std: Array | None = None
    squash: bool = False
    stochastic: bool = False

    def moments(self, observations: Array) -> tuple[Array, Array]:
        """The mean and the log standard deviation, before any squashing."""
        outputs = self.function(observations)
        if self.log_std is not None:
            return outputs, np.broadcast_to(self.log_std, outputs.shape)
        width = outputs.shape[1] // 2
        return outputs[:, :width], outputs[:, width:].clip(*LOG_STD_RANGE)

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The mean, or a draw."""
        if self.stochastic:
            mean, log_std = self.moments(observations)
            actions = mean + np.exp(log_std) * (rng or self.rng).standard_normal(mean.shape)
        else:
            actions = self.function(observations)[:, : self.spaces.actions.width]
        return (np.tanh(actions) if self.squash else actions).astype(np.float32)

    def log_likelihood(
        self, observations: Array, actions: Array, masks: Array | None = None
    ) -> Array:
        """The log density, over learner actions before clipping."""
        if not self.stochastic:
            return super().log_likelihood(observations, actions, masks)
        mean, log_std = self.moments(observations)
        log_stretch: Array | float = 0.0
        if self.squash:
            inside = actions.astype(np.float64).clip(-1 + 1e-7, 1 - 1e-7)
            log_stretch = np.where(abs(actions) <= 1, np.log1p(-(inside**2)), np.inf)
            actions = np.arctanh(inside)
        distance = (actions - mean) / np.exp(log_std)
        each = -0.5 * (distance**2 + np.log(2 * np.pi)) - log_std - log_stretch
        total: Array = each.sum(axis=1)
        return total

    def sampling(self) -> Self:
        """The same Gaussian, drawn from."""
        sampler = replace(self, stochastic=True)
        sampler.attach(self)
        return sampler


class _Unchanged(Function):
    def __call__(self, observations: Array) -> Array:
        return observations


@dataclass(eq=False)
class MixedPolicy(Policy):
    """A softmax for each choice beside a Gaussian for the amounts, drawn independently.

    The function gives the logits, and then what that of a `GaussianPolicy` gives.
    """

    kind = "softmax-gaussian"

    spaces: Spaces
    function: Function
    log_std: Array | None = None
    stochastic: bool = False

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The mode, or a draw."""
        rng = rng or self.rng
        halves = (half.act(outputs, masks, rng) for half, outputs in self._halves(observations))
        return self.spaces.actions.join(*halves)

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Of the choices."""
        softmax, logits = self._halves(observations)[0]
        return softmax.probabilities(logits, masks)

    def log_likelihood(
        self, observations: Array, actions: Array, masks: Array | None = None
    ) -> Array:
        """The log-probability of the choices plus the log density of the amounts."""
        if not self.stochastic:
            return super().log_likelihood(observations, actions, masks)
        halves = zip(self._halves(observations), self.spaces.actions.split(actions), strict=True)
        return np.asarray(sum(half.log_likelihood(out, own, masks) for (half, out), own in halves))

    def sampling(self) -> Self:
        """The same distribution, drawn from."""
        sampler = replace(self, stochastic=True)
        sampler.attach(self)
        return sampler

    def _halves(self, observations: Array) -> list[tuple[Policy, Array]]:
        """Two policies, each with its outputs, which it takes in place of observations."""
        decoder, outputs = self.spaces.actions, self.function(observations)
        choices, amounts = self.spaces.halves
        softmax = SoftmaxPolicy(choices, _Unchanged(), self.stochastic)
        gaussian = GaussianPolicy(amounts, _Unchanged(), self.log_std, stochastic=self.stochastic)
        logits, moments = np.split(outputs, [decoder.n_actions], axis=1)
        return [(softmax, logits), (gaussian, moments)]


@dataclass(eq=False)
class DeterministicPolicy(Policy):
    """Continuous actions straight from a function, through tanh if `squash`."""

    kind = "deterministic"

    spaces: Spaces
    function: Function
    squash: bool = False

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The outputs."""
        outputs = self.function(observations)
        return (np.tanh(outputs) if self.squash else outputs).astype(np.float32)


@dataclass(eq=False)
class UniformPolicy(Policy):
    """Any allowed action, with equal probability."""

    kind = "uniform"

    spaces: Spaces

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """A random action."""
        return self.spaces.actions.sample(len(observations), rng or self.rng, masks)

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Equal shares."""
        decoder = self.spaces.actions
        if decoder.continuous:
            return super().probabilities(observations, masks)
        allowed = np.ones((len(observations), decoder.n_actions)) if masks is None else masks
        blocks = [allowed[:, block] for block in decoder.blocks]
        return np.concatenate([block / block.sum(1, keepdims=True) for block in blocks], axis=1)

    def log_likelihood(
        self, observations: Array, actions: Array, masks: Array | None = None
    ) -> Array:
        """For continuous actions, the density over -1 to 1."""
        if self.spaces.actions.sort == "mixed":
            halves = zip(self.spaces.halves, self.spaces.actions.split(actions), strict=True)
            each = (
                UniformPolicy(half).log_likelihood(observations, a, masks) for half, a in halves
            )
            return np.asarray(sum(each))
        if self.spaces.actions.continuous:
            total: Array = np.where(abs(actions) <= 1, -np.log(2), -np.inf).sum(axis=1)
            return total
        return super().log_likelihood(observations, actions, masks)


def _best(scores: Array, decoder: Decoder) -> Array:
    if decoder.sort == "discrete":
        best: Array = scores.argmax(1)
        return best
    return np.stack([scores[:, block].argmax(axis=1) for block in decoder.blocks], axis=1)


def certain(actions: Array, decoder: Decoder) -> Array:
    """The probabilities of a policy that always takes these actions."""
    choices = decoder.split(actions)[0].T
    blocks = [one_hot(choice, size) for choice, size in zip(choices, decoder.sizes, strict=True)]
    return np.concatenate(blocks, axis=1)
