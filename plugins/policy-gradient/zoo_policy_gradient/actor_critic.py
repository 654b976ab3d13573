"""The one-step actor-critic, with a choice of critic, on or off its own policy."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pydantic

from zoo_core import Critic, OnlineSource, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_core.learner import Metrics
from zoo_core.schedules import Scheduled, ScheduledShare
from zoo_neural.agent import Steps
from zoo_neural.network import Network
from zoo_policy_gradient.ascent import Ascent, AscentSettings, rate_setting
from zoo_policy_gradient.behaviour import Behaviour
from zoo_policy_gradient.critics import (
    ActionValues,
    CompatibleAdvantage,
    RunningMean,
    weighted_error,
)

ROUNDS = 32
"""Updates in an iteration. Normalisation moves, and metrics are logged, between iterations."""
ACTOR_BOOST = 100
"""A deep actor must be much slower than its critic, or it collapses. A linear one need not."""
NATURAL_RATE = 1e-3


class ActorCriticSettings(AscentSettings):
    """The critic, and the policy that acts."""

    critic: Literal["td-error", "q", "advantage", "compatible", "natural"] = setting(
        "td-error",
        "What weighs an action: the TD error of V; Q; Q - V; compatible features; "
        "or natural, which steps along the compatible weights",
    )
    learning_rate: Scheduled = rate_setting(1e-4, boost=ACTOR_BOOST)
    critic_learning_rate: Scheduled = rate_setting(1e-3, "critic")
    compatible_rate: ScheduledShare = setting(
        0.5,
        "compatible, natural: the step of their weights; 1 is about the largest stable one",
    )
    damping: float = setting(
        0.1,
        "compatible, natural: their ridge; with hidden=[], the default is a hundredth of this",
        gt=0,
    )
    behaviour: Any | None = setting(
        None, "A policy that acts in the actor's place: uniform, one of the MDP's own, or a run"
    )
    own_share: float = setting(
        0.1, "With a behaviour, the share of actions that the actor still chooses", gt=0, le=1
    )

    linear_factors: ClassVar[Mapping[str, float]] = {
        **AscentSettings.linear_factors,
        "learning_rate": ACTOR_BOOST,
        "damping": 0.01,
    }

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suit_natural_steps(cls, values: Any) -> Any:
        """Their rate is a length in the Fisher metric, and not Adam's step for each weight."""
        natural = isinstance(values, Mapping) and values.get("critic") == "natural"
        deep = natural and values.get("hidden") not in ([], ())
        return {"learning_rate": NATURAL_RATE, **values} if deep else values


class ActorCritic(Ascent[ActorCriticSettings]):
    """After every step of the environments, θ ← θ + α · mean[ρ · critic(s, a) · ∇log π(a|s)]."""

    settings_class = ActorCriticSettings
    remembers = ("q", "compatible", "behaviour", "size")

    def __init__(self, settings: ActorCriticSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        agent, head = self.agent, self.agent.head
        self.q = self.compatible = self.behaviour = None
        if settings.critic in ("q", "advantage"):
            outputs = ActionValues.outputs(head)
            network = Network(settings, agent.inputs, outputs, rng, source.device, output_gain=0.1)
            self.q = ActionValues(network, head)
            agent.rewards.centred.append((network, self.q.bias_direction))
        if settings.critic in ("compatible", "natural"):
            self.compatible = CompatibleAdvantage(agent.actor, head, settings.damping, rng)
        if settings.behaviour is not None:
            self.behaviour = Behaviour(settings.behaviour, settings.own_share, source, rng)
        self.size, self.before = RunningMean(), agent.actor.clone()

    def step(self) -> Metrics:
        """Some rounds, each with its update. The first iteration only measures the scales."""
        agent, source = self.agent, self.source
        agent.prepare()
        self.before.track(agent.actor)
        batch = source.collect(self._act, ROUNDS, on_round=self._learn if source.steps else None)
        rollout = agent.assess(batch, 1.0, source.n_envs)
        rollout.old = agent.head.distribution(self.before(rollout.inputs), batch.masks)
        metrics = self.agent.diagnostics(rollout)
        # The other diagnostics rest on returns, which are the behaviour's.
        return {name: metrics[name] for name in ("kl", "entropy")} if self.behaviour else metrics

    def _act(self, observations: Array, masks: Array | None) -> Array:
        actions = self.agent.act(observations, masks)
        return self.behaviour.mix(actions, observations, masks) if self.behaviour else actions

    def _learn(self, rollout: Transitions, start: int) -> None:
        steps = rollout[start : start + self.source.n_envs]
        agent, head = self.agent, self.agent.head
        states, taken = agent.inputs(steps.observations), head.encode(steps.actions)
        batch = Steps(states, steps.masks, None, taken, None)
        ratios: Array = np.ones(len(steps), np.float32)
        if self.behaviour:
            ratios = self.behaviour.ratios(self._log_probabilities(batch), steps)
        weights = self._update_critics(steps, batch, ratios)
        if self.compatible and self.settings.critic == "natural":
            # θ ← θ + α w. The entropy bonus joins the errors, since ∇H = E[-log π · ∇log π].
            bonus = self.settings.entropy_bonus * self._root_mean_square(weights)
            weights = weights - bonus * self._log_probabilities(batch)
            self.compatible.learn(batch, ratios, weights, self.scheduled("compatible_rate"))
            step = self.compatible.natural_step(batch, ratios)
            agent.actor.values = agent.actor.values + self.rate * step
            return
        if self.compatible:
            self.compatible.learn(batch, ratios, weights, self.scheduled("compatible_rate"))
            weights = self.compatible.of(batch)
        weights = ratios * weights
        self.ascend(batch._replace(advantages=weights / self._root_mean_square(weights)), self.rate)

    def _root_mean_square(self, weights: Array) -> float:
        return math.sqrt(self.size.add(np.square(weights).mean())) or 1.0

    def _log_probabilities(self, batch: Steps) -> Array:
        policy = self.agent.distribution(batch.states, batch.masks)
        return np.asarray(self.agent.head.log_probability(policy, batch.taken))

    def _update_critics(self, steps: Transitions, batch: Steps, ratios: Array) -> Array:
        """Update V, and Q if there is one. Gives the TD error of V, Q - V, or Q."""
        settings, agent, rate = self.settings, self.agent, self.critic_rate
        next_inputs = agent.inputs(steps.next_observations)
        rewards = steps.rewards / agent.rewards.unit
        discounts = self.source.discount * ~steps.terminated
        values = agent.value(batch.states)[:, 0]
        targets = rewards + discounts * agent.value(next_inputs)[:, 0]
        data = (np.ones((len(steps), 1), np.float32), targets, ratios)
        agent.value_adam.descend(weighted_error, batch.states, *data, learning_rate=rate)
        if self.q is None:
            return np.asarray(targets - values)
        if settings.critic == "advantage":
            self.q.learn(batch, targets, rate)
            return np.asarray(self.q.of(batch) - values)
        distribution = agent.distribution(next_inputs, steps.next_masks)
        self.q.learn(batch, rewards + discounts * self.q.expected(next_inputs, distribution), rate)
        return self.q.of(batch)

    @property
    def critic(self) -> Critic | None:
        """Q where there is one for each action, and otherwise V."""
        if self.q is None or self.source.spaces.actions.sort != "discrete":
            return self.agent.critic
        return QCritic(self.q.network.function(self.agent.rewards.unit), self.policy.sampling())
