"""What the black-box methods share: a deterministic policy, and a way to score its variants."""

import itertools
import math
from typing import Any, ClassVar

import numpy as np

from zoo_approx import OptionalFeatures
from zoo_core import OnlineSource, Policy, Stateful, setting
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.errors import BudgetSpent
from zoo_core.experience import Actor, steps_to_forget
from zoo_core.functions import ACTIVATIONS, Function
from zoo_core.policies import GaussianPolicy, MixedPolicy, SoftmaxPolicy
from zoo_core.storage import added, renamed
from zoo_neural.advantages import horizon
from zoo_neural.agent import Agent, AgentSettings
from zoo_neural.episodes import episode_returns, episode_times
from zoo_neural.layout import Layout
from zoo_neural.network import Network
from zoo_neural.settings import Activation, Hidden, activation_setting, hidden_setting

WARMUP_STEPS = 1000
"""Random steps that set the first normalisation, so that no score depends on the units."""
LEAST_WEIGHT = 0.05
"""Steps that the discount weighs less than this hardly count in a score from the start."""
LATE_COST = 2
"""The most steps spent on getting to late starts, on average, for each step from the start."""
FEWEST_PLAYS = 8
"""A budget that pays for fewer plays from the start is all needed for the early steps."""


class SearchSettings(OptionalFeatures):
    """The policy that is searched for, and how its variants are scored."""

    hidden: Hidden = hidden_setting()
    activation: Activation = activation_setting("tanh")
    normalise_observations: bool = setting(True, "Standardise observations by running moments")
    rollout_steps: int = setting(
        100, "Candidates play whole episodes until they have averaged this many steps", ge=1
    )


class StackedCandidates(Function):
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


def switching(first: Policy, second: Policy, step: int) -> Actor:
    """For one episode: acts as `first`, and from this step on as `second`."""
    clock = itertools.count()
    return lambda rows, masks: (first if next(clock) < step else second).act(rows, masks)


class Population(Stateful):
    """The weights of one policy, and an environment for each of `size` candidates around them.

    Offsets are in units that change a layer's outputs by about as much, whatever its fan-in.
    """

    remembers = ("agent", "length", "length_is_guess")
    migrations: ClassVar = {
        "late-starts": added(length=0, guessed=True),
        "length-is-guess": renamed(guessed="length_is_guess"),
    }

    def __init__(self, settings: SearchSettings, source: OnlineSource, rng: Rng, size: int) -> None:
        self.source, self.rollout_steps = source, settings.rollout_steps
        shared = settings.model_dump(include={"hidden", "activation", "normalise_observations"})
        features = settings.build_features(source, rng)
        self.agent = Agent(
            AgentSettings(network="mlp", **shared), source, rng, features, baseline=False
        )
        layout = self.agent.actor.layout
        require_memory(40 * size * layout.size, f"{size:,} candidates of {layout.size:,} weights")
        active = source.spaces.observations.width if features is None else features.active
        self.units = weight_units(layout, active)
        self.shape = (size, layout.size)
        """Of the offsets."""
        self.length, self.length_is_guess = 0, True
        """About how long episodes are, and whether none was played to its end."""
        source.open(size, same_starts=True)

    def scores(self, offsets: Array) -> Array:
        """The mean discounted return at each offset from the weights, all from the same starts.

        Where episodes outlast the discount, it adds the return from a random late step. The best
        policy is the best from every state, so this changes what is measured and not what is best.
        """
        source, agent = self.source, self.agent
        if source.remaining < len(offsets):
            raise BudgetSpent
        if agent.inputs.count == 0:
            steps = min(WARMUP_STEPS, source.remaining // 10)
            agent.collect(max(steps // source.n_envs, 1), gae_lambda=1.0)
            source.finished_returns.clear()
        agent.prepare()
        weights = (agent.actor.values + offsets * self.units).astype(np.float32)
        mode: Any = GaussianPolicy if source.spaces.actions.continuous else SoftmaxPolicy
        mode = MixedPolicy if source.spaces.actions.sort == "mixed" else mode
        candidates = mode(source.spaces, StackedCandidates(agent.actor, weights))
        before = source.steps
        scores = self._play(candidates, start=0)
        if scores is None:
            raise BudgetSpent
        if start := self._late_start((source.steps - before) / source.n_envs):
            late = self._play(candidates, start)
            return scores if late is None else scores + late
        return scores

    def _late_start(self, spent: float) -> int:
        """A random step among those that the discount hides, or 0. Far ones are rarer."""
        source, rng = self.source, self.agent.rng
        plays = (source.budget.steps or math.inf) / (spent * source.n_envs)
        first = steps_to_forget(source.discount, LEAST_WEIGHT)
        last = min(self.length, source.remaining // source.n_envs)
        if first is None or last <= first or plays < FEWEST_PLAYS:
            return 0
        start = int(rng.integers(first, last))
        return start if rng.random() * start < LATE_COST * spent else 0

    def _play(self, candidates: Policy, start: int) -> Array | None:
        """The mean discounted return from step `start`, up to which the present weights act."""
        source, returns = self.source, []
        limit = horizon(source.discount)
        limit = limit and start + limit
        enough = source.steps + self.rollout_steps * source.n_envs
        while source.steps < enough and source.remaining >= source.n_envs:
            actor = switching(self.agent.policy, candidates, start) if start else candidates.act
            batch = source.collect_episodes(actor, True, limit)
            if source.remaining < source.n_envs:
                break  # The budget cut the longer episodes, so they would compare unfairly.
            self.agent.inputs.observe(batch.observations)
            returns.append(episode_returns(batch, source.discount, start))
            length = int(np.median(episode_times(batch.ended)[batch.ended])) + 1
            if length != limit:
                self.length, self.length_is_guess = length, False
            elif self.length_is_guess or length > self.length:
                self.length, self.length_is_guess = max(self.length, 2 * length), True
        return np.asarray(np.mean(returns, axis=0)) if returns else None

    def move(self, offset: Array) -> None:
        """Shift the weights."""
        self.agent.actor.values = self.agent.actor.values + offset * self.units


def summarise(scores: Array) -> dict[str, float]:
    """The metrics of one generation."""
    return {"mean_score": float(scores.mean()), "best_score": float(scores.max())}
