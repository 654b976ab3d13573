"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import numpy as np

from zoo_approx import OptionalFeatures
from zoo_core import Critic, Learner, OnlineSource, Policy, Range, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import ContinuousCritic
from zoo_core.experience import Actor
from zoo_core.learner import Metrics
from zoo_core.policies import GaussianPolicy, UniformPolicy
from zoo_neural.advantages import RewardScale
from zoo_neural.heads import Gaussian
from zoo_neural.imitation import imitate, teacher_distribution
from zoo_neural.inputs import Inputs
from zoo_neural.learner import margin_with_bonus
from zoo_neural.replay import Replay
from zoo_neural.settings import Hidden, ReluSettings, hidden_setting
from zoo_neural.soft_actor import SoftActor, squash
from zoo_neural.twins import TwinCritics

ALMOST_BOUND = 0.995
"""How close to a bound a teacher's action is imitated. tanh never reaches the bound itself."""


class SACSettings(OptionalFeatures, ReluSettings):
    """The networks, the replay and the schedule of updates."""

    hidden: Hidden = hidden_setting(256, 256)
    learning_rate: float = setting(
        1e-3,
        "Adam's step size, for the actor, the critics and the temperature",
        gt=0,
        search=Range(1e-4, 3e-3, log=True),
    )
    batch_size: int = setting(
        256, "Transitions in an update", ge=1, le=10**6, search=[64, 128, 256]
    )
    n_envs: int = setting(1, "Environments side by side", ge=1)
    rollout_steps: int = setting(20, "Steps of each environment in an iteration", ge=1)
    updates: int | None = setting(None, "Updates in an iteration; by default one a step", ge=1)
    buffer_size: int = setting(1_000_000, "The latest transitions that are kept for replay", ge=1)
    warmup_steps: int = setting(
        1000, "Random steps before the first update; at most a quarter of the budget", ge=0
    )
    tau: float = setting(
        0.005,
        "How far the target critics follow in an update",
        gt=0,
        le=1,
        search=Range(0.002, 0.05, log=True),
    )
    initial_temperature: float = setting(0.2, "The first entropy coefficient", gt=0)
    normalise_observations: bool = setting(True, "Standardise observations by running moments")
    normalise_rewards: bool = setting(True, "Divide rewards by their running root mean square")


def soft_targets(
    rewards: Array, discounts: Array, next_q: Array, next_log_density: Array, temperature: float
) -> Array:
    """y = r + γ (Q(s', a') - T log π(a'|s')), with a' drawn from π."""
    return np.asarray(rewards + discounts * (next_q - temperature * next_log_density))


class SAC(Learner[SACSettings, OnlineSource]):
    """Twin critics regress on soft targets; the actor maximises min Q(s, a) - T log π(a|s)."""

    settings_class = SACSettings
    remembers = ("inputs", "rewards", "replay", "actor", "critics", "teacher")

    def __init__(self, settings: SACSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        spaces, device = source.spaces, source.device
        source.open(settings.n_envs)
        self.inputs = Inputs(spaces.observations, settings.build_features(source, rng))
        self.rewards = RewardScale(discount=0.0)
        self.replay = Replay(source, settings.buffer_size)
        self.actor = SoftActor(
            settings, self.inputs, spaces, rng, device, settings.initial_temperature
        )
        self.critics = TwinCritics(settings, self.inputs, spaces.actions.width, rng, device)
        self.teacher: Policy | None = None
        """The starting policy, until the first iteration has adopted it."""
        self.teacher_critic: Critic | None = None

    def step(self) -> Metrics:
        """Some steps, and then as many updates."""
        if self.source.steps == 0:
            return self._warm_up()
        states = self.inputs(self._gather(self._act, self.settings.rollout_steps).observations)
        before = self.actor.distribution(states)
        results = [self._update() for _ in range(self.settings.updates or len(states))]
        critic_loss, variance, entropy = np.mean(results, axis=0)
        return {
            "critic_loss": critic_loss,
            "explained_variance": 1 - 2 * critic_loss / variance if variance else 0.0,
            "kl": Gaussian(self.source.spaces).kl(before, self.actor.distribution(states)).mean(),
            "entropy": entropy,
            "temperature": self.actor.temperature * self.rewards.unit,
        }

    def _update(self) -> tuple[float, float, float]:
        rate = self.settings.learning_rate
        states, critic_loss, variance = self._update_critics()
        return critic_loss, variance, self.actor.improve(self.critics, states, rate, rate)

    def _update_critics(self) -> tuple[Array, float, float]:
        """Gives the states, the loss and the variance of the targets."""
        settings, critics = self.settings, self.critics
        batch = self.replay.sample(settings.batch_size, self.rng).encoded(self.inputs)
        actions, log_density = self.actor.sample(batch.next_observations)
        next_q = critics.target_values(batch.next_observations, actions)
        rewards, temperature = batch.rewards / self.rewards.unit, self.actor.temperature
        targets = soft_targets(rewards, batch.discounts, next_q, log_density, temperature)
        loss = critics.fit(batch.observations, batch.actions, targets, settings.learning_rate)
        critics.target.track(critics.network, settings.tau)
        return batch.observations, loss, float(targets.var())

    def _act(self, observations: Array, masks: Array | None) -> Array:
        outputs = self.actor.network.act(observations)
        return squash(outputs, self.rng.standard_normal((len(outputs), self.actor.width)))[0]

    def _gather(self, actor: Actor, rounds: int) -> Transitions:
        batch = self.source.collect(actor, rounds)
        self.replay.add(batch)
        self.inputs.observe(batch.observations)
        if self.settings.normalise_observations:
            self.inputs.refresh()
        if self.settings.normalise_rewards:
            self.rewards.observe(batch, self.source.n_envs)
        return batch

    def _warm_up(self) -> Metrics:
        source, rng = self.source, self.rng
        steps = min(self.settings.warmup_steps, source.remaining // 4)
        behaviour = self.teacher.sampling() if self.teacher else UniformPolicy(source.spaces)
        self._gather(lambda rows, _: behaviour.act(rows, rng=rng), max(steps // source.n_envs, 1))
        if self.teacher:
            self._adopt(self.teacher)
            self.teacher = None
        return {}

    def _adopt(self, teacher: Policy) -> None:
        """Adopt or imitate the policy, and give it critics before they train it."""
        actor, critics = self.actor.network, self.critics
        saved = teacher.function if isinstance(teacher, GaussianPolicy) and teacher.squash else None
        if saved is None or not actor.adopt(saved):
            rows, head = self.replay.data.observations[: len(self.replay)], Gaussian(teacher.spaces)
            gaussian = teacher_distribution(teacher, head, rows, None, 1.0, self.rng)
            means, log_std = np.hsplit(gaussian, 2)
            targets = np.hstack([np.arctanh(means.clip(-ALMOST_BOUND, ALMOST_BOUND)), log_std])
            imitate(actor, head, self.inputs(rows), targets, self.rng)
        elif isinstance(self.teacher_critic, ContinuousCritic):
            for member, network in enumerate(self.teacher_critic.networks[:2]):
                critics.network.adopt(network, self.rewards.unit, member)
            critics.target.track(critics.network)
        for _ in range(self.source.steps):
            self._update_critics()

    @property
    def divergence_margin(self) -> float:  # type: ignore[override]
        """Soft values also hold the entropy bonus, which can far exceed the rewards."""
        bonus = self.settings.initial_temperature * self.actor.width * self.rewards.unit
        return margin_with_bonus(self.source, bonus)

    @property
    def policy(self) -> Policy:
        """The actor's mean."""
        return self.teacher or self.actor.policy

    @property
    def critic(self) -> Critic:
        """The lesser soft Q, which counts entropy as reward."""
        return self.critics.frozen(self.policy, self.rewards.unit)

    def start_from(self, policy: Policy) -> None:
        """The policy acts in the warm-up, at whose end the actor adopts it."""
        self.teacher, self.teacher_critic = policy, policy.critic
