"""The frame of linear prediction: whose steps are seen, how they are weighted, what is reported."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from zoo_approx import survey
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
        self.estimate = Estimate(self.features.size, source, settings.anneal)
        self.first_error: float | None = None
        if (given := settings.initial_weights) is not None:
            if len(given) != self.features.size:
                raise InputError(
                    f"initial_weights has {len(given)} numbers, for {self.features.size} features. "
                    "Give one for each, or initial_weights=none."
                )
            self.estimate.begin_with(np.array(given))
        if isinstance(source, DatasetSource):
            self.logged_ratios = self._logged_ratios(source.data.transitions)
        else:
            source.open(settings.n_envs)
            any_actions = source.spaces.actions.sample(source.n_envs, rng, source.masks)
            self._check_coverage(source.observations, source.masks)
            self._ratios(source.observations, any_actions, source.masks)

    @abstractmethod
    def learn(self, steps: Steps) -> None:
        """Update the weights, one step after another."""

    def step(self) -> Metrics:
        """Learn from each piece, and measure on the last."""
        if self.source.iterations == 0 and self.unscaled:
            self.features = self.features.fitted(survey(self.features, self.source, self.rng))
        for batch, ratios, cuts in self._pieces():
            steps = Steps(
                self.features.sparse(batch.observations),
                self.features.sparse(batch.next_observations),
                batch.rewards.astype(np.float64),
                self.source.discount * ~batch.terminated,
                self.settings.trace_decay * ~cuts,
                ratios,
            )
            longest = float((steps.here[1] ** 2).sum(axis=1).max())
            self.estimate.longest = max(self.estimate.longest, longest)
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

    def _pieces(self) -> Iterator[tuple[Transitions, Array, Array]]:
        """Steps in the order of time, their importance weights, and where traces are cut."""
        source = self.source
        if isinstance(source, DatasetSource):
            for at in np.array_split(
                np.arange(len(source.data)), -(-len(source.data) // LOG_PIECE)
            ):
                batch = source.data.transitions[at]
                yield batch, self.logged_ratios[at], batch.ended | (at == at[-1])
            return
        actor = EpsilonGreedy.of(self.behaviour or self.target, 0.0, self.rng)
        batch = source.collect(actor, self.settings.rollout_steps)
        at = np.arange(len(batch)).reshape(-1, source.n_envs).T.ravel()
        batch = batch[at]
        self._check_coverage(batch.observations, batch.masks)
        ratios = self._ratios(batch.observations, batch.actions, batch.masks)
        yield batch, ratios, batch.ended | (at >= len(batch) - source.n_envs)

    def _measure(self, batch: Transitions, steps: Steps) -> dict[str, float]:
        weights = self.estimate.weights
        values, ahead = ((weights[at] * each).sum(axis=1) for at, each in (steps.here, steps.ahead))
        errors = steps.ratios * (steps.rewards + steps.discounts * ahead - values)
        metrics = {"td_error": abs(errors).mean(), "weight_norm": np.linalg.norm(weights)}
        if len(weights) <= min(MOST_PROJECTED, len(batch) / 10):
            dense = self.features(batch.observations)
            metrics["projected_bellman_error"] = projected_bellman_error(dense, errors)
        return metrics

    def _ratios(self, observations: Array, actions: Array, masks: Array | None) -> Array:
        """ρ = π(a | s) / μ(a | s)."""
        if self.behaviour is None:
            return np.ones(len(observations))
        wanted = self.target.log_likelihood(observations, actions, masks).astype(np.float64)
        with np.errstate(invalid="ignore"):
            return np.asarray(
                np.exp(wanted - self.behaviour.log_likelihood(observations, actions, masks))
            )

    def _logged_ratios(self, log: Transitions) -> Array:
        if self.behaviour is not None:
            self._check_coverage(log.observations, log.masks)
            ratios = self._ratios(log.observations, log.actions, log.masks)
        elif log.propensities is not None:
            wanted = self.target.log_likelihood(log.observations, log.actions, log.masks)
            ratios = np.exp(wanted.astype(np.float64)) / log.propensities
        else:
            raise InputError(
                "Importance weights need the chance of each logged action. Name its column with "
                "--propensity, or the policy that acted with --set behaviour=RUN."
            )
        if not np.isfinite(ratios).all():
            raise InputError(
                "The log has an action that the behaviour never takes. Name the policy that acted."
            )
        return ratios

    def _check_coverage(self, observations: Array, masks: Array | None) -> None:
        if self.behaviour is not None and not self.source.spaces.actions.continuous:
            wanted = self.target.probabilities(observations, masks)
            if (wanted * (self.behaviour.probabilities(observations, masks) == 0)).max() > 1e-9:
                raise InputError(
                    "The behaviour never takes some actions of the policy, so its steps cannot "
                    "tell that policy's values. Give one that does, such as behaviour=uniform."
                )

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
        self.estimate.begin_with(found[1])
