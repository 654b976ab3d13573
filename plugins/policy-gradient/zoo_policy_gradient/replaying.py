"""What SAC, CrossQ and TD3 share: a replay, twin critics, the warm-up and `--init`."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

from zoo_approx import OptionalFeatures
from zoo_core import Critic, Learner, OnlineSource, Policy, Range, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import ContinuousCritic
from zoo_core.experience import Actor
from zoo_core.learner import Metrics
from zoo_core.policies import UniformPolicy
from zoo_core.schedules import Scheduled
from zoo_neural.advantages import RewardScale
from zoo_neural.inputs import Inputs
from zoo_neural.replay import Replay
from zoo_neural.settings import Hidden, ReluSettings, hidden_setting
from zoo_neural.tracing import Traced, traced
from zoo_neural.twins import TwinCritics, Twins


def batch_size_setting(default: int, least: int = 1) -> Any:
    """The field `batch_size`."""
    return setting(default, "Transitions in an update", ge=least, le=10**6, search=[64, 128, 256])


def n_step_setting(default: int) -> Any:
    """The field `n_step`."""
    return setting(default, "Rewards in a target", ge=1, le=1000)


def policy_delay_setting(default: int) -> Any:
    """The field `policy_delay`."""
    return setting(default, "Updates of the critics for one of the actor", ge=1)


def tau_setting(default: float) -> Any:
    """The field `tau`."""
    description = "How far target networks follow in an update"
    return setting(default, description, gt=0, le=1, search=Range(0.002, 0.05, log=True))


class ReplaySettings(OptionalFeatures, ReluSettings):
    """The networks, the replay and the schedule of updates."""

    hidden: Hidden = hidden_setting(256, 256)
    learning_rate: Scheduled = setting(
        1e-3, "Adam's step size, for every network", search=Range(1e-4, 3e-3, log=True)
    )
    batch_size: int = batch_size_setting(256)
    n_step: int = n_step_setting(1)
    n_envs: int = setting(1, "Environments side by side", ge=1)
    rollout_steps: int = setting(20, "Steps of each environment in an iteration", ge=1)
    updates: int | None = setting(None, "Updates in an iteration; by default one a step", ge=1)
    buffer_size: int = setting(1_000_000, "The latest transitions that are kept for replay", ge=1)
    warmup_steps: int = setting(
        1000, "Random steps before the first update; at most a quarter of the budget", ge=0
    )
    normalise_observations: bool = setting(True, "Standardise observations by running moments")
    normalise_rewards: bool = setting(True, "Divide rewards by their running root mean square")


SettingsT = TypeVar("SettingsT", bound=ReplaySettings)


class Replaying(Learner[SettingsT, OnlineSource]):
    """An iteration is some steps, and then as many updates."""

    remembers: ClassVar[tuple[str, ...]] = ("inputs", "rewards", "replay", "critics", "teacher")
    anneals: ClassVar[str | None] = None
    """The shape along which a plain step size falls to zero, if any."""
    critics: Twins
    update_critics: ClassVar[traced]
    """One step of the critics alone, from a batch, the rewards' unit and the step size."""

    def __init__(self, settings: SettingsT, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        source.open(settings.n_envs)
        self.inputs = Inputs(source.spaces.observations, settings.build_features(source, rng))
        self.rewards = RewardScale(discount=0.0)
        self.replay = Replay(source, settings.buffer_size)
        self.width = source.spaces.actions.width
        self.critics = self.make_critics()
        self.teacher: Policy | None = None
        """The starting policy, until the first iteration has adopted it."""
        self.teacher_critic: Critic | None = None

    def make_critics(self) -> Twins:
        """By default, with target networks."""
        return TwinCritics(self.settings, self.inputs, self.width, self.rng, self.source.device)

    @abstractmethod
    def explorer(self) -> Actor:
        """What acts in the next rollout."""

    @abstractmethod
    def learn(self, states: Array, updates: int) -> dict[str, float]:
        """So many updates, after steps in these states."""

    @abstractmethod
    def adopt(self, teacher: Policy, rows: Array) -> bool:
        """Take a starting policy's weights and say so, or else imitate it in these rows."""

    @property
    @abstractmethod
    def actor_policy(self) -> Policy:
        """The actor, frozen."""

    def train(self, update: Traced, count: int) -> dict[str, float]:
        """`update(batch, unit, learning_rate)` on `count` minibatches of the replay."""
        size, unit = self.settings.batch_size, float(self.rewards.unit)
        rate, n_step = self.scheduled("learning_rate", self.anneals), self.settings.n_step
        return self.replay.train(update, count, size, self.inputs, unit, rate, n_step=n_step)

    def train_delayed(
        self, update_actor: Traced, delay: int, done: int, count: int
    ) -> dict[str, float]:
        """`count` more updates of the critics, and one of the actor after every `delay` of them.

        Gives the latest metrics.
        """
        metrics, stop = dict[str, float](), done + count
        while run := min(stop - done, delay - done % delay):
            metrics |= self.train(self.update_critics, run)
            if (done := done + run) % delay == 0:
                metrics |= self.train(update_actor, 1)
        return metrics

    def step(self) -> Metrics:
        """The first iteration is the warm-up."""
        if self.source.steps == 0:
            return self._warm_up()
        batch = self._gather(self.explorer(), self.settings.rollout_steps)
        metrics = self.learn(self.inputs(batch.observations), self.settings.updates or len(batch))
        loss, variance = metrics["critic_loss"], metrics.pop("target_variance")
        return metrics | {"explained_variance": 1 - 2 * loss / variance if variance else 0.0}

    def _gather(self, actor: Actor, rounds: int) -> Transitions:
        batch = self.source.collect(actor, rounds)
        self.replay.add(batch)
        if self.settings.normalise_observations or not self.inputs.count:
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
            self.take_over(self.teacher)
            # The starting policy gets critics before they train it.
            self.train(self.update_critics, source.steps)
            self.teacher = None
        return {}

    def take_over(self, teacher: Policy) -> None:
        """Adopt the starting policy, and its critics if they fit."""
        adopted = self.adopt(teacher, self.replay.data.observations[: len(self.replay)])
        if adopted and isinstance(self.teacher_critic, ContinuousCritic):
            self.critics.adopt(self.teacher_critic, self.rewards.unit)

    @property
    def policy(self) -> Policy:
        """The actor, without its noise."""
        return self.teacher or self.actor_policy

    @property
    def critic(self) -> Critic:
        """The lesser Q."""
        return self.critics.frozen(self.policy, self.rewards.unit)

    def start_from(self, policy: Policy) -> None:
        """The policy acts in the warm-up, at whose end the actor adopts it."""
        self.teacher, self.teacher_critic = policy, policy.critic
