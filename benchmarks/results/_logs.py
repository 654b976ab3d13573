"""The logs that the pessimistic family is measured on, made by scripted controllers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import zoo_core
from zoo_core import Dataset, Transitions
from zoo_core.arrays import Array
from zoo_core.functions import Function
from zoo_core.policies import DeterministicPolicy, GreedyPolicy
from zoo_data import collect

CARTPOLE, PENDULUM, SEPSIS = "CartPole-v1", "Pendulum-v1", "icu-sepsis"
EXPERT_GAINS, NOVICE_GAINS = (0.1, 0.5, 10, 2), (0, 0, 1, 0)


@dataclass
class Script(Function):
    """A controller that is written out."""

    rule: Callable[[Array], Array]

    def __call__(self, observations: Array) -> Array:
        """Apply the rule."""
        return self.rule(observations)


def swing_up(observations: Array) -> Array:
    """Pump energy in until the pendulum is near the top, and then hold it there."""
    cosine, sine, speed = observations.T
    holding = -5 * np.arctan2(sine, cosine) - speed
    pumping = np.where(speed < 0, -1, 1) * (15 - 15 * cosine - speed**2 / 2) / 2
    return np.where(cosine > 0.85, holding, pumping).clip(-1, 1)[:, None]


def pushing(gains: tuple[float, ...], episodes: int, epsilon: float, seed: int) -> Dataset:
    """CartPole, pushed right whenever a weighted sum of the state is positive."""
    scores = Script(lambda rows: np.outer(rows @ gains, [-1, 1]))
    policy = GreedyPolicy(zoo_core.load_mdp(CARTPOLE).spaces, scores)
    return collect(CARTPOLE, episodes=episodes, policy=policy, epsilon=epsilon, seed=seed)


def joined(*logs: Dataset) -> Dataset:
    """One log after another. They had different behaviours, so propensities are dropped."""
    parts = [Transitions(**log.transitions.arrays() | {"propensities": None}) for log in logs]
    return Dataset(Transitions.concatenate(parts), logs[0].spaces)


def narrow_cartpole(seed: int) -> Dataset:
    """An expert who never lets the pole fall."""
    return pushing(EXPERT_GAINS, 10, 0.05, seed)


def mixed_cartpole(seed: int) -> Dataset:
    """Mostly a novice."""
    return joined(pushing(NOVICE_GAINS, 245, 0.3, seed), pushing(EXPERT_GAINS, 5, 0.3, seed + 1000))


def mixed_pendulum(seed: int) -> Dataset:
    """Mostly random torques."""
    expert = DeterministicPolicy(zoo_core.load_mdp(PENDULUM).spaces, Script(swing_up))
    skilled = collect(PENDULUM, episodes=20, policy=expert, noise=0.15, seed=seed + 1000)
    return joined(collect(PENDULUM, episodes=60, seed=seed), skilled)


def clinicians(episodes: int, seed: int) -> Dataset:
    """Patients drawn from the model, treated as the clinicians in its records did."""
    return collect(SEPSIS, episodes=episodes, policy="clinicians", seed=seed)
