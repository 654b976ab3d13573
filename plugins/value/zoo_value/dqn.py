"""Deep Q-learning (Mnih et al. 2015), with double Q, n-step returns and dueling heads.

Settings add prioritised replay (Schaul et al. 2016) and quantile values (Dabney et al. 2018).
"""

import math
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pydantic
import torch
from torch import Tensor

from zoo_approx import step_weights
from zoo_core import Critic, InputError, Learner, Policy, Range, Source, Transitions, setting
from zoo_core.arrays import Array, Rng, masked, require_memory
from zoo_core.critic import QCritic
from zoo_core.envs import TranslatedPolicy
from zoo_core.experience import EpsilonGreedy
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_core.schedules import Scheduled
from zoo_core.spaces import Spaces
from zoo_core.storage import renamed
from zoo_neural.adam import Adam
from zoo_neural.advantages import RewardScale
from zoo_neural.inputs import Inputs
from zoo_neural.losses import ActionValueError, SquaredError, greedy_actions, greedy_values
from zoo_neural.network import Network
from zoo_neural.replay import Replay, Sample
from zoo_neural.settings import ReluSettings
from zoo_neural.tracing import traced
from zoo_value.exploration import (
    epsilon_setting,
    exploration_share_setting,
    min_rewards_setting,
    waiting_epsilon,
)
from zoo_value.priorities import PrioritisedReplay
from zoo_value.quantile_critic import QuantileCritic
from zoo_value.quantiles import QuantileNetwork, by_action, cvar, of_actions, quantile_losses
from zoo_value.starting import GUIDED_EPSILON, GUIDED_REMARK, guiding, saved_q

IMITATION_UPDATES, IMITATION_RATE = 2000, 5e-3
AVERSE = "The policy avoids risk, and may give up some of the mean return that is shown here."


class DQNSettings(ReluSettings):
    """The network, the replay and the schedule of steps and updates."""

    learning_rate: Scheduled = setting(1e-3, "Adam's step size", search=Range(1e-4, 5e-3, log=True))
    anneal: bool = setting(True, "Lower a step size that has no schedule linearly, to zero")
    batch_size: int = setting(64, "Transitions in an update", ge=1, search=(32, 64, 128))
    rollout_steps: int = setting(256, "Steps of each environment in an iteration", ge=1)
    updates: int = setting(128, "Updates in an iteration", ge=1)
    n_envs: int = setting(1, "Environments side by side", ge=1)
    buffer_size: int = setting(100_000, "The latest transitions that are kept for replay", ge=1)
    warmup_steps: int = setting(
        1000, "Steps before the first update, and at most a tenth of the budget", ge=0
    )
    target_interval: int = setting(
        128, "Updates between copies to the target network", ge=1, search=(32, 128, 512)
    )
    double: bool = setting(True, "Let the network choose the action that the target network values")
    dueling: bool = setting(True, "Give Q as a state value plus advantages")
    n_step: int | None = setting(
        None,
        "Rewards in a target; by default 3, and always 1 on a log",
        ge=1,
        le=1000,
        search=(1, 3, 5),
    )
    epsilon: float = epsilon_setting(0.02)
    exploration_share: float = exploration_share_setting(0.15)
    min_rewards: int = min_rewards_setting()
    huber_threshold: float | None = setting(
        None, "Errors beyond this many typical rewards count linearly; by default none do", gt=0
    )
    max_grad_norm: float | None = setting(10.0, "The gradient's norm is clipped to this", gt=0)
    prioritised: bool = setting(False, "Replay a transition more often, the larger its last error")
    priority_exponent: float = setting(
        0.6, "prioritised: α, where 0 is uniform and 1 in proportion to the error", ge=0, le=1
    )
    importance_exponent: float = setting(
        0.4, "prioritised: β at the start. It rises to 1, which undoes all the bias", ge=0, le=1
    )
    quantiles: int | None = setting(
        None, "Learn this many quantiles of the return, such as 32, in place of its mean", ge=2
    )
    cvar_level: float = setting(
        1.0, "quantiles: act on the mean of this worst share of returns; 1 is neutral", gt=0, le=1
    )

    @pydantic.model_validator(mode="after")
    def _has_what_its_settings_need(self) -> Self:
        least = math.ceil(1 / self.cvar_level - 1e-9)
        if (self.quantiles or 1) < least:
            raise ValueError(f"cvar_level={self.cvar_level:g} needs quantiles={least} or more")
        for name in ("priority_exponent", "importance_exponent"):
            if (
                getattr(self, name) != DQNSettings.model_fields[name].default
                and not self.prioritised
            ):
                raise ValueError(f"{name} needs prioritised=true")
        return self

    @property
    def maximises_mean(self) -> bool:
        """Unless it avoids risk."""
        return self.cvar_level == 1

    def as_first_released(self, spaces: Spaces) -> Self:
        """ε fell whatever had been found."""
        return super().as_first_released(spaces).model_copy(update={"min_rewards": 0})


class DQN(Learner[DQNSettings, Source]):
    """An iteration is a rollout into the replay, and then some updates."""

    settings_class = DQNSettings
    remembers = ("inputs", "q", "target", "adam", "replay", "scale", "count")
    migrations: ClassVar = {
        "reward-scale": renamed(unit="scale"),
        "replay-of-a-log": lambda old: old | {"replay": old["replay"] or {"data": {}}},
        "count": lambda old: old | {"count": old["adam"]["count"]},
    }
    divergence_advice = "Try a smaller learning_rate; on a log, cql or iql."

    def __init__(self, settings: DQNSettings, source: Source, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.inputs = Inputs(source.spaces.observations)
        n_actions = source.spaces.actions.n_actions
        count = self.n_quantiles = settings.quantiles or 0
        require_memory(32 * settings.batch_size * count**2, f"The loss of {count:,} quantiles")
        shape = settings, self.inputs, n_actions, rng, source.device
        kind = partial(QuantileNetwork, count=count) if count else Network
        self.q: Network = kind(*shape, dueling=settings.dueling)
        self.target, self.adam = self.q.clone(), Adam(self.q, settings.max_grad_norm)
        self.error, self.count = ActionValueError(settings.huber_threshold or math.inf), 0
        self.scale = RewardScale(discount=0.0, nonzero=True, slack=2.0)
        self.scale.rescaled += [self.q, self.target]
        self.exploration_share = settings.exploration_share
        self.guide: Policy | None = None
        batch_numbers = settings.batch_size * (self.inputs.size + sum(settings.hidden))
        require_memory(32 * batch_numbers, f"A minibatch of {settings.batch_size:,}")
        source.open(settings.n_envs)
        stored = source, settings.buffer_size, step_weights(source)
        self.replay = (
            PrioritisedReplay(*stored, settings.priority_exponent)
            if settings.prioritised
            else Replay(*stored)
        )
        source.notes += [] if settings.maximises_mean else [AVERSE]
        self.n_step = settings.n_step or (3 if source.interactive else 1)
        if self.n_step > 1 and not source.interactive:
            raise InputError(
                "On a log, n_step must be 1: longer returns would value the logged policy's "
                "actions, and not the learner's."
            )

    def step(self) -> Metrics:
        """Act, and learn once the warm-up is over."""
        source, settings, metrics = self.source, self.settings, {}
        rate = self.scheduled("learning_rate", "linear")
        if source.interactive:
            metrics["epsilon"] = self._explore()
            if source.steps < min(settings.warmup_steps, (source.budget.steps or math.inf) / 10):
                return metrics
        elif source.iterations == 0:
            self._observe(self.replay.data)
        if isinstance(self.replay, PrioritisedReplay):
            first = settings.importance_exponent
            self.replay.importance_exponent = first + (1 - first) * source.progress
        update = self.update_quantiles if settings.quantiles else self.update
        left, means = settings.updates, {"loss": 0.0, "q_mean": 0.0}
        while left:
            count = min(left, settings.target_interval - self.count % settings.target_interval)
            batches = (count, settings.batch_size, self.inputs, rate, float(self.scale.unit))
            for name, mean in self.replay.train(update, *batches, n_step=self.n_step).items():
                means[name] += mean * count / settings.updates
            left, self.count = left - count, self.count + count
            if self.count % settings.target_interval == 0:
                self.target.track(self.q)
        return metrics | means

    @traced
    def update(
        self, batch: Sample, learning_rate: Tensor, unit: Tensor, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Regress Q(s, a) on r + γⁿ Q⁻(s', b), where the online Q chooses b if `double`."""
        with torch.no_grad():
            target_q = self.target(batch.next_observations)
            choosing_q = self.q(batch.next_observations) if self.settings.double else target_q
            next_values = greedy_values(target_q, choosing_q, batch.next_masks)
            targets = batch.rewards / unit + batch.discounts * next_values
        errors = self.q(batch.observations).gather(1, batch.actions[:, None])[:, 0] - targets
        metrics = self._descend(self.error.each(errors), errors, weights, learning_rate)
        return metrics | {"q_mean": target_q.amax(1).mean() * unit}

    @traced
    def update_quantiles(
        self, batch: Sample, learning_rate: Tensor, unit: Tensor, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Move the quantiles Z(s, a) towards r + γⁿ Z⁻(s', b), where b has the best CVaR."""
        settings, after, count = self.settings, batch.next_observations, self.n_quantiles
        with torch.no_grad():
            target_z = by_action(self.target(after), count)
            choosing_z = by_action(self.q(after), count) if settings.double else target_z
            best = greedy_actions(cvar(choosing_z, settings.cvar_level), batch.next_masks)
            rewards, discounts = batch.rewards[:, None] / unit, batch.discounts[:, None]
            targets = rewards + discounts * of_actions(target_z, best)
        z = of_actions(by_action(self.q(batch.observations), count), batch.actions)
        losses = quantile_losses(z, targets, settings.huber_threshold)
        metrics = self._descend(losses, losses, weights, learning_rate)
        return metrics | {"q_mean": target_z.mean(2).amax(1).mean() * unit}

    def _descend(
        self, losses: Tensor, errors: Tensor, weights: Tensor | None, learning_rate: Tensor
    ) -> dict[str, Tensor]:
        """One step. A prioritised replay gives importance `weights`, and takes the `errors`."""
        loss = (losses if weights is None else weights * losses).mean()
        self.adam.minimise(loss, learning_rate)
        return {"loss": loss} | ({} if weights is None else {"errors": errors.detach()})

    def _explore(self) -> float:
        source, settings = self.source, self.settings
        schedule = settings.epsilon, self.exploration_share, source.progress
        epsilon = waiting_epsilon(*schedule, self.scale.count, settings.min_rewards)
        if guide := guiding(self.guide, source):
            epsilon = max(epsilon, GUIDED_EPSILON)
        choices, act, count = list[Array](), self.q.acting(source.n_envs), self.n_quantiles

        def greedy(observations: Array, masks: Array | None) -> Array:
            if guide is None:
                q = act(observations)
                scores = cvar(by_action(q, count), settings.cvar_level) if count else q
                choices.append(masked(scores, masks).argmax(axis=1))
            else:
                choices.append(guide.act(observations, masks, self.rng))
            return choices[-1]

        actor = EpsilonGreedy(greedy, source.spaces.actions, epsilon, self.rng)
        batch = source.draw(actor, settings.rollout_steps * source.n_envs)
        untrained = self.count == 0 and guide is None
        self.replay.add(batch, exploratory=untrained | (batch.actions != np.concatenate(choices)))
        self._observe(batch)
        return epsilon

    def _observe(self, batch: Transitions) -> None:
        """Keep the scales of observations and rewards up to date."""
        self.inputs.observe(batch.observations)
        self.inputs.refresh()
        self.scale.observe(batch)

    @property
    def policy(self) -> Policy:
        """Greedy for Q, or for the CVaR."""
        return guiding(self.guide, self.source) or self._greedy()

    def _greedy(self) -> GreedyPolicy:
        q, unit = self.q, self.scale.unit
        if isinstance(q, QuantileNetwork):
            return GreedyPolicy(self.source.spaces, q.frozen(unit, self.settings.cvar_level))
        return GreedyPolicy(self.source.spaces, q.function(unit))

    @property
    def critic(self) -> Critic:
        """Q, with any quantiles."""
        q, unit = self.q, self.scale.unit
        if not isinstance(q, QuantileNetwork):
            return QCritic(q.function(unit))
        averse = None if self.settings.maximises_mean else self._greedy()
        return QuantileCritic(q.frozen(unit, 1), averse, distribution=q.frozen(unit), count=q.count)

    def start_from(self, policy: Policy) -> None:
        """Take over its action values if they have this shape, and else follow it at first."""
        self.exploration_share = 0.0
        saved, critic = saved_q(policy), policy.critic
        if saved and isinstance(critic, QuantileCritic) and critic.count == self.settings.quantiles:
            saved = critic.distribution
        if saved is not None and self.q.adopt(saved):
            self.target.track(self.q)
            self.scale.calibrated = True
        elif self.source.interactive:
            self.guide, self.remark = policy, GUIDED_REMARK
        elif not (isinstance(policy, TranslatedPolicy) and self._imitate(policy)):
            raise InputError(
                "On a log, dqn can start only from action values in a network with the same "
                "hidden layers and activation."
            )

    def _imitate(self, policy: Policy) -> bool:
        """Regress Q on the policy's action values, if it has any. Its weights read other rows."""
        rows = self.replay.data.observations
        self._observe(self.replay.data)
        adam, loss = Adam(self.q), SquaredError()
        for done in range(IMITATION_UPDATES):
            drawn = rows[self.rng.integers(len(rows), size=self.settings.batch_size)]
            if policy.critic is None or (values := policy.critic.action_values(drawn)) is None:
                return False
            targets = np.repeat(values / self.scale.unit, self.settings.quantiles or 1, 1).astype(
                np.float32
            )
            rate = IMITATION_RATE * (1 - done / IMITATION_UPDATES)
            adam.descend(loss, self.inputs(drawn), targets, learning_rate=rate)
        self.target.track(self.q)
        self.scale.calibrated = True
        return True
