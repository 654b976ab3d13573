"""An actor and a state-value critic that gather their own rollouts."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pydantic
from torch import Tensor, nn

from zoo_core import Critic, OnlineSource, Policy, Range, Stateful, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import VCritic
from zoo_core.errors import BudgetSpent
from zoo_core.experience import Actor
from zoo_core.functions import Function
from zoo_core.storage import added, renamed
from zoo_neural.acting import Sampler
from zoo_neural.adam import Adam
from zoo_neural.advantages import RewardScale, gae, horizon
from zoo_neural.heads import head_for
from zoo_neural.imitation import imitate, teacher_distribution
from zoo_neural.inputs import Inputs
from zoo_neural.losses import SquaredError
from zoo_neural.network import Network
from zoo_neural.rare_rewards import RareRewards
from zoo_neural.rollouts import Rollout, Steps
from zoo_neural.search import Search
from zoo_neural.settings import NetworkSettings
from zoo_neural.sharing import SharedCritic
from zoo_neural.tracing import traced

__all__ = ["Agent", "AgentSettings", "Rollout", "RolloutSettings", "Steps"]

IMITATION_STEPS = 8192
"""The transitions spent on learning to act like a policy whose weights do not fit."""
MOST_LOG_RATIO = 30.0
"""Keeps a measure of a huge step finite, where it would otherwise stop the run as diverged."""
NOISE_ROUNDS = 64
SPREAD = (
    "Some rewards were huge and rare, so the learner used their expected value. A few episodes may "
    "miss them, and misjudge the return: `zoo eval --episodes N` plays more."
)
SEARCH_ENTROPY, RARE_WIDTH = 0.9, 0.7
"""The share of the most entropy that a search keeps; and the share of that for rare rewards."""
SCALING_LIMIT = 1000
"""The longest of the random episodes that features are scaled to."""


class AgentSettings(NetworkSettings):
    """What every on-policy method with a network has."""

    initial_std: float = setting(
        1.0, "The first deviation of continuous actions, whose bounds are -1 and 1", gt=0
    )
    normalise_observations: bool = setting(True, "Standardise observations by running moments")
    normalise_rewards: bool = setting(True, "Let the critic learn in units of a typical return")
    search: bool = setting(
        True, "Until a state has affected a reward, hold noise for several steps and stay wide"
    )
    spread_rare_rewards: bool = setting(
        True, "Learn from the expected value of a huge, rare reward, so that it counts in full"
    )

    def as_first_released(self, spaces: Any) -> Self:
        """It had neither."""
        without = {"search": False, "spread_rare_rewards": False}
        return super().as_first_released(spaces).model_copy(update=without)


class RolloutSettings(AgentSettings):
    """Also the size of a rollout whose advantages are standardised, and their estimator."""

    n_envs: int = setting(8, "Environments side by side", ge=1)
    rollout_steps: int = setting(
        256, "Steps of each environment in an iteration", ge=1, search=[32, 128, 256, 1024]
    )
    gae_lambda: float = setting(
        0.95, "GAE's λ: 0 trusts the critic, 1 the rewards", ge=0, le=1, search=Range(0.8, 1.0)
    )

    @pydantic.model_validator(mode="after")
    def _has_steps_to_compare(self) -> Self:
        if self.n_envs * self.rollout_steps == 1:
            raise ValueError(
                "a rollout of one step has no other to compare it with, so nothing would be "
                "learned. Raise n_envs or rollout_steps"
            )
        return self


class Agent(Stateful):
    """All of an on-policy learner but its update. Open the source first.

    An iteration is `collect`, an update of `actor`, `fit_critic` and `diagnostics`. Normalisation
    moves only between iterations, so the policy that is updated is exactly the one that acted.
    With `baseline=False` there is no critic, and every value is zero.
    """

    remembers: ClassVar[tuple[str, ...]] = (
        *("inputs", "actor", "value", "value_adam", "rewards", "teacher"),
        *("last_return", "predicted_gain", "unmeasured_steps", "search", "rare"),
    )
    migrations: ClassVar = {
        "predicted-gain": renamed(promised="predicted_gain"),
        "search-and-rare-rewards": added(search=Search().state(), rare=RareRewards().state()),
    }

    def __init__(
        self,
        settings: AgentSettings,
        source: OnlineSource,
        rng: Rng,
        features: Function | None = None,
        baseline: bool = True,
    ) -> None:
        self.settings, self.source, self.rng, self.baseline = settings, source, rng, baseline
        self.head = head_for(source.spaces)
        self.inputs = Inputs(source.spaces.observations, features)
        shape, inputs = self._head_inputs()
        self.actor = self.head.actor(shape, inputs, rng, source.device, settings.initial_std)
        self._sampler: Sampler | None = None
        self.value = Network(shape, inputs, 1, rng, source.device, output_gain=0.1)
        self.value_adam = Adam(self.value)
        self.together: nn.Module | None = None
        """All that learns, if the actor and the critic share a part: see `through_shared`."""
        self.rewards = RewardScale(source.discount, longest=source.episode_limit or 1)
        self.search, self.rare = Search(), RareRewards(source.spaces.actions.n_actions)
        self.teacher: Policy | None = None
        """A starting policy that the actor has yet to imitate."""
        self.last_return: float | None = None
        self.predicted_gain = 0.0
        self.unmeasured_steps = 0

    def _head_inputs(self) -> tuple[NetworkSettings, Inputs]:
        return self.settings, self.inputs

    def outputs(self, observations: Array) -> Array:
        """The actor's, for the environments as they are now."""
        return self.actor.act(observations)

    def _acting(self, noise: Array) -> tuple[Actor, Array]:
        shared, sampler = (
            self.value if isinstance(self.value, SharedCritic) else None,
            self._sampler,
        )
        if sampler is None or sampler.network is not self.actor or sampler.critic is not shared:
            sampler = self._sampler = Sampler(self.actor, self.head.choose, shared)
        return sampler.actor(*self.source.current_states(), noise)

    def states(self, batch: Transitions) -> Array:
        """What the actor and the critic read at each step."""
        return self.inputs(batch.observations)

    def next_states(self, observations: Array, states: Array) -> Array:
        """What they read at these observations, which follow these `states`."""
        return self.inputs(observations)

    def act(self, observations: Array, masks: Array | None) -> Array:
        """Draw actions from the actor."""
        return self.head.sample(self.outputs(observations), masks, self.rng)

    def collect(self, rounds: int, gae_lambda: float) -> Rollout:
        """Step every environment `rounds` times."""
        self.prepare()
        source, (actor, outputs) = self.source, self._acting(self._noise(rounds))
        batch = source.collect(actor, rounds)
        return self.assess(batch, gae_lambda, source.n_envs, outputs.reshape(len(batch), -1))

    def collect_episodes(self, at_least: int) -> Rollout:
        """Whole episodes, each cut at the horizon, until there are `at_least` steps."""
        self.prepare()
        source = self.source
        enough, batches = source.steps + at_least, list[Transitions]()
        while not batches or (source.steps < enough and source.remaining >= source.n_envs):
            batches.append(source.collect_episodes(self.act, limit=horizon(source.discount)))
        return self.assess(Transitions.concatenate(batches), gae_lambda=1.0, stride=1)

    def distribution(self, states: Any, masks: Any) -> Any:
        """The actor's present distribution, from arrays or from tensors."""
        return self.head.distribution(self.actor(states), masks)

    def through_shared(self, batch: Any) -> Steps:
        """Within `traced`: the steps, with what the shared part gives as their states."""
        return batch._replace(states=self.actor.body(batch.states))  # type: ignore[no-any-return]

    def ratios(self, rollout: Rollout, new: Array) -> Array:
        """How much likelier each action is under `new` than when it was taken."""
        after, before = (self.head.log_probability(d, rollout.taken) for d in (new, rollout.old))
        return np.asarray(np.exp(np.minimum(after - before, MOST_LOG_RATIO)))

    def fit_critic(
        self, rollout: Rollout, epochs: int, batch_size: int, learning_rate: float
    ) -> None:
        """Regress the values on the returns."""
        data = (rollout.inputs, rollout.returns, learning_rate)
        self._update_critic.epochs(epochs * self.baseline, batch_size, *data)

    @traced
    def _update_critic(self, states: Tensor, returns: Tensor, learning_rate: Tensor) -> None:
        self.value_adam.minimise(SquaredError()(self.value(states), returns), learning_rate)

    def diagnostics(self, rollout: Rollout) -> dict[str, float]:
        """What the update did. Call it once, at the end of an iteration.

        Whenever episodes have ended, `realised_improvement` is the change in their mean return,
        and `predicted_improvement` is what the surrogates of the updates in between predicted.
        """
        new = self.distribution(rollout.inputs, rollout.batch.masks)
        metrics = {
            "kl": float(self.head.kl(rollout.old, new).mean()),
            "entropy": float(self.head.entropy(new).mean()),
        }
        if self.baseline and (variance := float(rollout.returns.var())) > 1e-12:
            metrics["explained_variance"] = 1 - float(rollout.advantages.var()) / variance
        self.unmeasured_steps += len(rollout)
        if returns := self.source.finished_returns:
            mean = math.fsum(returns) / len(returns)
            if self.last_return is not None:
                episode_length = self.unmeasured_steps / len(returns)
                metrics["predicted_improvement"] = self.predicted_gain * episode_length
                metrics["realised_improvement"] = mean - self.last_return
            self.last_return, self.predicted_gain, self.unmeasured_steps = mean, 0.0, 0
        centred = rollout.advantages - rollout.advantages.mean()
        gain = float(self.ratios(rollout, new) @ centred) / len(new)
        self.predicted_gain += gain * self.rewards.unit
        self._keep_exploring(new)
        if self.rare.matter and SPREAD not in self.source.notes:
            self.source.notes.append(SPREAD)
        return metrics

    def _keep_exploring(self, new: Array) -> None:
        """During a search; and beside rare rewards, whose rates only more tries can correct."""
        least = max(
            self.search.strength, self.rare.matter * RARE_WIDTH * (1 - self.source.progress)
        )
        if least:
            self.head.widen(
                self.actor, new, SEARCH_ENTROPY * least, self.settings.initial_std * least
            )

    @property
    def policy(self) -> Policy:
        """The actor's mode, frozen."""
        return self.teacher or self.head.policy(self.actor)

    @property
    def critic(self) -> Critic | None:
        """The values in the MDP's own units, frozen."""
        return VCritic(self.value.function(self.rewards.unit)) if self.baseline else None

    def start_from(self, policy: Policy) -> None:
        """Take the policy's weights if they fit; otherwise the first iteration imitates it."""
        self.teacher = None if self.head.adopt(self.actor, policy) else policy

    def prepare(self) -> None:
        """What comes before gathering: scale features, imitate a starting policy, and normalise."""
        if self.inputs.features_unscaled:
            self._scale_features()
        if self.teacher is not None:
            self._imitate(self.teacher)
            self.teacher = None
        if self.settings.normalise_observations:
            self.inputs.refresh()

    def assess(
        self, batch: Transitions, gae_lambda: float, stride: int, outputs: Array | None = None
    ) -> Rollout:
        """What comes after it: values and advantages. Row `i + stride` follows row `i`.

        The actor's `outputs` for the batch save a pass through it, and a further column one
        through the critic.
        """
        source, taken, first = self.source, self.head.encode(batch.actions), self.inputs.count == 0
        if self.settings.search:
            self.search.observe(batch, taken, source.steps, source.progress)
        if self.settings.spread_rare_rewards:
            batch = replace(batch, rewards=self.rare.spread(batch, taken, source.progress))
        if first or self.settings.normalise_observations:
            self.inputs.observe(batch.observations)
        if first and self.settings.normalise_observations:
            self.inputs.refresh()  # The actor all but ignores its input yet, so it stays the same.
        if self.settings.normalise_rewards:
            self.rewards.observe(batch, stride)
        inputs, unit = self.states(batch), self.rewards.unit
        values, next_values = np.zeros(len(batch)), np.zeros(len(batch))
        if first or outputs is None:
            outputs = self.actor(inputs)
        outputs, known = np.hsplit(outputs, [self.actor.layout.widths[-1]])
        if self.baseline:
            values[:] = (known if known.size else self.value(inputs))[:, 0]
            # Most successors are also in the batch, a stride further on.
            next_values[:-stride], missing = values[stride:], batch.truncated.copy()
            missing[-stride:] = True
            following = self.next_states(batch.next_observations[missing], inputs[missing])
            next_values[missing] = self.value(following)[:, 0]
        discount = self.source.discount
        advantages = gae(batch, values * unit, next_values * unit, discount, gae_lambda, stride)
        advantages /= unit
        old = self.head.distribution(outputs, batch.masks)
        estimates = (
            array.astype(np.float32) for array in (values, advantages, values + advantages)
        )
        return Rollout(batch, inputs, old, taken, *estimates)

    def _noise(self, rounds: int) -> Array:
        """For each round that the budget allows, and each environment."""
        n_envs, pieces = self.source.n_envs, list[Array]()
        if not (allowed := min(rounds, self.source.remaining // n_envs)):
            raise BudgetSpent
        for start in range(0, allowed, NOISE_ROUNDS):
            count = min(NOISE_ROUNDS, rounds - start)
            noise = self.head.noise(count * n_envs, self.rng).reshape(count, n_envs, -1)
            pieces.append(self.search.hold(noise, self.rng))
        return np.concatenate(pieces)[:allowed]

    def _scale_features(self) -> None:
        """A first rollout may show only the start of each episode, so play whole ones."""
        source, sample = self.source, self.source.spaces.actions.sample
        if limit := min(SCALING_LIMIT, source.remaining // 10 // source.n_envs):
            batch = source.collect_episodes(
                lambda rows, masks: sample(len(rows), self.rng, masks), limit=limit
            )
            self.inputs.observe(batch.observations)
            source.restart()

    def _imitate(self, teacher: Policy) -> None:
        """Fit the actor to the teacher where that goes, and the critic to its returns."""
        source, head, rng, std = self.source, self.head, self.rng, self.settings.initial_std

        def targets(observations: Array, masks: Array | None) -> Array:
            return teacher_distribution(teacher, head, observations, masks, std, rng)

        rounds = max(min(IMITATION_STEPS, source.remaining // 2) // source.n_envs, 1)
        batch = source.collect(lambda o, masks: head.sample(targets(o, masks), masks, rng), rounds)
        rollout = self.assess(batch, 1.0, source.n_envs)
        self._fit_to(rollout, targets(batch.observations, batch.masks))

    def _fit_to(self, rollout: Rollout, targets: Array) -> None:
        imitate(self.actor, self.head, rollout.inputs, targets, self.rng)
        self.fit_critic(rollout, epochs=10, batch_size=128, learning_rate=1e-3)
