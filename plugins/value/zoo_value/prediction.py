"""What td, gtd2 and tdc share: drawing steps, weighting them, and reporting the error."""

import math
from abc import abstractmethod
from typing import Any, TypeVar

import numpy as np

from zoo_approx import batch_ratios, survey
from zoo_core import (
    Critic,
    DatasetSource,
    InputError,
    Learner,
    OnlineSource,
    Policy,
    Transitions,
    setting,
)
from zoo_core.arrays import Array, Rng
from zoo_core.critic import VCritic
from zoo_core.experience import EpsilonGreedy
from zoo_core.learner import Metrics
from zoo_value.linear import Estimate, LinearSettings, weights_on
from zoo_value.traces import Steps

LOG_PIECE = 4096
MOST_PROJECTED = 200
"""Beyond this many features the projected Bellman error is too costly to report."""


class PredictionSettings(LinearSettings):
    """Whose values are learned, and from whose actions."""

    policy: Any = setting("uniform", "The policy to predict: uniform, one the MDP names, or a run")
    behaviour: Any | None = setting(
        None, "The policy that acts; by default the same one, or a log's own propensities"
    )
    initial_weights: tuple[float, ...] | None = setting(None, "One for each feature; by default 0")
    n_envs: int = setting(8, "Environments side by side", ge=1)
    rollout_steps: int = setting(250, "Steps of each environment in an iteration", ge=1)


PredictionSettingsT = TypeVar("PredictionSettingsT", bound=PredictionSettings)


def projected_bellman_error(features: Array, errors: Array) -> float:
    """The root mean square of the part of the weighted TD errors that the features can fit."""
    fitted = features @ np.linalg.lstsq(features, errors)[0]
    return float(np.sqrt(np.mean(fitted**2)))


class LinearPrediction(Learner[PredictionSettingsT, OnlineSource | DatasetSource]):
    """Learns V(s) = w·φ(s) of a fixed policy. An iteration is a rollout, or a pass over the log."""

    remembers = ("features", "estimate", "first_error")
    divergence_advice = "Try a smaller learning_rate, and a correction_rate above it."

    def __init__(
        self, settings: PredictionSettingsT, source: OnlineSource | DatasetSource, rng: Rng
    ) -> None:
        super().__init__(settings, source, rng)
        self.target = source.policy(settings.policy)
        self.behaviour = None if settings.behaviour is None else source.policy(settings.behaviour)
        self.features = settings.features.build(source.spaces.observations, rng, incremental=True)
        self.unscaled = True
        self.estimate = Estimate(self.features.size)
        self.first_error: float | None = None
        if (given := settings.initial_weights) is not None:
            if len(given) != self.features.size:
                raise InputError(
                    f"initial_weights has {len(given)} numbers, for {self.features.size} features. "
                    "Give one for each, or initial_weights=none."
                )
            self.estimate.weights[:] = given
        source.open(settings.n_envs)
        if source.log is not None:
            self.logged_ratios = batch_ratios(source.log, self.target, self.behaviour)
        else:  # Refuse now what would give no ratios.
            trial = Transitions.empty(source.n_envs, source.spaces)
            trial.observations, trial.masks = source.current_states()
            trial.actions = source.spaces.actions.sample(len(trial), rng, trial.masks)
            self._ratios(trial)

    @abstractmethod
    def learn(self, steps: Steps) -> None:
        """Update the weights, one step after another."""

    def step(self) -> Metrics:
        """Learn from each piece, and measure on the last."""
        source, settings, estimate = self.source, self.settings, self.estimate
        if source.iterations == 0 and self.unscaled:
            self.features = self.features.fitted(survey(self.features, source, self.rng))
        actor = EpsilonGreedy.of(self.behaviour or self.target, 0.0, self.rng)
        drawn = source.trajectories(actor, settings.rollout_steps * source.n_envs)
        estimate.take_rates(self)
        ratios = self.logged_ratios if source.fixed else self._ratios(drawn)
        pieces = math.ceil(len(drawn) / LOG_PIECE) if source.fixed else 1
        for at in np.array_split(np.arange(len(drawn)), pieces):
            batch = drawn[at]
            steps = Steps(
                self.features.sparse(batch.observations),
                self.features.sparse(batch.next_observations),
                batch.rewards.astype(np.float64),
                source.discount * ~batch.terminated,
                settings.trace_decay * ~(batch.ended | (at == at[-1])),
                ratios[at],
            )
            norms = (steps.here[1] ** 2).sum(axis=1)
            estimate.max_squared_norm = float(norms.max(initial=estimate.max_squared_norm))
            if self.first_error is None:
                self.first_error = self._measure(batch, steps).get("projected_bellman_error", 0.0)
            self.learn(steps)
            metrics = self._measure(batch, steps)
        if self.first_error and (error := metrics.get("projected_bellman_error")) is not None:
            self.remark = (
                f"The projected Bellman error went from {self.first_error:.2g} to {error:.2g}, "
                f"as estimated on {len(batch):,} steps."
            )
        return metrics

    def _measure(self, batch: Transitions, steps: Steps) -> dict[str, float]:
        weights = self.estimate.weights
        values, ahead = ((weights[at] * each).sum(axis=1) for at, each in (steps.here, steps.ahead))
        errors = steps.ratios * (steps.rewards + steps.discounts * ahead - values)
        metrics = {"td_error": abs(errors).mean(), "weight_norm": np.linalg.norm(weights)}
        if len(weights) <= min(MOST_PROJECTED, len(batch) / 10):
            dense = self.features(batch.observations)
            metrics["projected_bellman_error"] = projected_bellman_error(dense, errors)
        return metrics

    def _ratios(self, batch: Transitions) -> Array:
        if self.behaviour is None:
            return np.ones(len(batch))
        return batch_ratios(batch, self.target, self.behaviour)

    @property
    def policy(self) -> Policy:
        """The policy that is predicted."""
        return self.target

    @property
    def critic(self) -> Critic:
        """V."""
        return VCritic(self.features.linear(self.estimate.weights[:, None].copy()))

    def start_from(self, policy: Policy) -> None:
        """Begin with the weights of an earlier prediction."""
        critic = policy.critic
        found = weights_on(self.features, critic.function) if isinstance(critic, VCritic) else None
        if found is None:
            raise InputError(
                "Prediction can start only from state values with the same features, of the same "
                "columns in the same order. To predict the values of a run's policy, give it as "
                "--set policy=RUN."
            )
        self.features, self.unscaled = found[0], False
        self.estimate.weights = found[1].ravel()
