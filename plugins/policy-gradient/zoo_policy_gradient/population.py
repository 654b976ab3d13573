"""What the black-box methods share: a deterministic policy, and a way to score its variants."""

import numpy as np

from zoo_approx import FeatureSettings
from zoo_core import OnlineSource, Policy, Settings, setting
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.errors import BudgetSpent
from zoo_core.functions import ACTIVATIONS, Function
from zoo_core.parts import Stateful
from zoo_core.policies import (
    GaussianPolicy,
    SoftmaxPolicy,
)
from zoo_neural.advantages import horizon
from zoo_neural.agent import Agent, AgentSettings
from zoo_neural.layout import Layout
from zoo_neural.network import Network
from zoo_neural.settings import (
    Activation,
    Hidden,
    activation_setting,
    hidden_setting,
)
from zoo_policy_gradient.episodes import episode_returns
from zoo_policy_gradient.settings import build_features, optional_features

LOOK_STEPS = 1000
"""Random steps that set the first normalisation, so that no score depends on the units."""


class SearchSettings(Settings):
    """The policy that is searched for, and how its variants are scored."""

    hidden: Hidden = hidden_setting()
    activation: Activation = activation_setting("tanh")
    features: FeatureSettings | None = optional_features()
    normalise_observations: bool = setting(
        True, "Standardise observations by their running moments"
    )
    rollout_steps: int = setting(
        100, "Candidates play whole episodes until they have averaged this many steps", ge=1
    )


class Lineup(Function):
    """Sends row i through the i-th of several sets of weights, all in one product a layer."""

    def __init__(self, network: Network, weights: Array) -> None:
        self.inputs, self.activation = network.inputs, ACTIVATIONS[network.layout.activation]
        matrices, biases = zip(*map(network.layout.views, weights), strict=True)
        self.matrices = [np.stack(layer) for layer in zip(*matrices, strict=True)]
        self.biases = [np.stack(layer)[:, None] for layer in zip(*biases, strict=True)]

    def __call__(self, observations: Array) -> Array:
        """The outputs of each candidate for its own row."""
        units = self.inputs(observations)[:, None]
        for matrix, bias in zip(self.matrices[:-1], self.biases, strict=False):
            units = self.activation(units @ matrix + bias)
        return np.asarray((units @ self.matrices[-1] + self.biases[-1])[:, 0])


def weight_units(layout: Layout, active_inputs: int) -> Array:
    """1 / √fan-in for each weight, and zero for a Gaussian's deviations, which a mode ignores."""
    units = np.zeros(layout.size)
    matrices, biases = layout.views(units)
    fan_ins = (active_inputs, *layout.widths[1:-1])
    for matrix, bias, fan_in in zip(matrices, biases, fan_ins, strict=True):
        varying = slice(layout.varying if matrix is matrices[-1] else None)
        matrix[:, varying] = bias[varying] = fan_in**-0.5
    return units


class Population(Stateful):
    """The weights of one policy, and an environment for each of `size` candidates around them.

    Offsets are in units that change a layer's outputs by about as much, whatever its fan-in.
    """

    remembers = ("agent",)

    def __init__(self, settings: SearchSettings, source: OnlineSource, rng: Rng, size: int) -> None:
        self.source, self.rollout_steps = source, settings.rollout_steps
        shared = settings.model_dump(include={"hidden", "activation", "normalise_observations"})
        features = build_features(settings.features, source, rng)
        self.agent = Agent(
            AgentSettings(network="mlp", **shared), source, rng, features, baseline=False
        )
        layout = self.agent.actor.layout
        require_memory(40 * size * layout.size, f"{size:,} candidates of {layout.size:,} weights")
        active = source.spaces.observations.width if features is None else features.active
        self.units = weight_units(layout, active)
        self.shape = (size, layout.size)
        """Of the offsets."""
        source.open(size)

    def scores(self, offsets: Array) -> Array:
        """The mean discounted return at each offset from the weights, all from the same starts."""
        source, agent = self.source, self.agent
        if source.remaining < len(offsets):
            raise BudgetSpent
        if agent.inputs.count == 0:
            steps = min(LOOK_STEPS, source.remaining // 10)
            agent.collect(max(steps // source.n_envs, 1), gae_lambda=1.0)
            source.finished_returns.clear()
        agent.prepare()
        lineup = Lineup(agent.actor, (agent.actor.values + offsets * self.units).astype(np.float32))
        mode = GaussianPolicy if source.spaces.actions.continuous else SoftmaxPolicy
        return self._play(mode(source.spaces, lineup))

    def _play(self, candidates: Policy) -> Array:
        source, returns = self.source, []
        enough = source.steps + self.rollout_steps * source.n_envs
        while source.steps < enough:
            batch = source.collect_episodes(candidates.act, True, horizon(source.discount))
            if source.remaining < source.n_envs:
                break  # The budget cut the longer episodes, so they would compare unfairly.
            self.agent.inputs.observe(batch.observations)
            returns.append(episode_returns(batch, source.discount))
        if not returns:
            raise BudgetSpent
        return np.asarray(np.mean(returns, axis=0))

    def move(self, offset: Array) -> None:
        """Shift the weights."""
        self.agent.actor.values = self.agent.actor.values + offset * self.units


def summarise(scores: Array) -> dict[str, float]:
    """The metrics of one generation."""
    return {"mean_score": float(scores.mean()), "best_score": float(scores.max())}
