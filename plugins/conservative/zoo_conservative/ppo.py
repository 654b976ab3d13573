"""Proximal policy optimisation (Schulman et al. 2017), clipped or with a penalty on the KL."""

from typing import Any, ClassVar, Literal, Self

import pydantic
import torch
from torch import Tensor

from zoo_conservative.settings import OnPolicySettings
from zoo_conservative.state_weights import sampled_weights, weighted_advantages
from zoo_core import OnlineSource, Range, setting
from zoo_core.arrays import Rng
from zoo_core.learner import Metrics
from zoo_core.schedules import Scheduled
from zoo_core.spaces import Spaces
from zoo_neural.adam import Adam
from zoo_neural.agent import Agent, Steps
from zoo_neural.learner import AgentLearner
from zoo_neural.losses import SquaredError
from zoo_neural.recurrent import MemorySettings, RecurrentAgent
from zoo_neural.sharing import SharedCritic
from zoo_neural.tracing import side_by_side, traced

PENALTY_RANGE = (1e-4, 1e6)
ADAM_EPSILON = 1e-5
"""With Adam's usual 1e-8 in the critic, runs lose a good policy again far more often."""


class PPOSettings(MemorySettings, OnPolicySettings):
    """The objective and its optimiser."""

    with_memory: ClassVar = {"n_envs": 32, "rollout_steps": 128, "batch_size": 256, "epochs": 8}

    objective: Literal["clip", "kl-penalty"] = setting("clip", "What keeps the policy near the old")
    clip: Scheduled = setting(0.2, "clip: how far from 1 a ratio of probabilities still gains")
    kl_radius: Scheduled = setting(0.01, "kl-penalty: the mean KL that the penalty steers to")
    kl_penalty: float | None = setting(None, "kl-penalty: hold β at this, and do not steer", ge=0)
    entropy_bonus: float = setting(0.0, "The entropy coefficient", ge=0)
    learning_rate: Scheduled = setting(1e-3, "Adam's step size", search=Range(5e-5, 3e-3, log=True))
    anneal: bool = setting(True, "Lower a step size that has no schedule linearly, to zero")
    epochs: int = setting(10, "Passes over each rollout; 4 on pictures", ge=1, search=[4, 10, 20])
    batch_size: int = setting(128, "The most samples in a gradient step", ge=1)
    max_grad_norm: float | None = setting(0.5, "Each gradient's norm is clipped to this", gt=0)
    share_convolutions: bool = setting(
        True, "Pictures: the critic uses the actor's convolutions and first hidden layer"
    )

    @pydantic.model_validator(mode="after")
    def _penalty_has_its_objective(self) -> Self:
        if self.kl_penalty is not None and self.objective != "kl-penalty":
            raise ValueError("kl_penalty needs objective=kl-penalty")
        return self

    @classmethod
    def defaults_for(cls, spaces: Spaces) -> dict[str, Any]:
        """On pictures these learn as much from each step, in half the time."""
        return {"epochs": 4, "activation": "relu"} if spaces.observations.pictures else {}

    def as_first_released(self, spaces: Spaces) -> Self:
        """The critic had its own."""
        return super().as_first_released(spaces).model_copy(update={"share_convolutions": False})


def adapted_penalty(penalty: float, kl: float, radius: float) -> float:
    """Double β after a step that went too far, and halve it after one that fell short."""
    factor = 2.0 if kl > 1.5 * radius else 0.5 if kl < radius / 1.5 else 1.0
    return min(max(factor * penalty, PENALTY_RANGE[0]), PENALTY_RANGE[1])


class PPO(AgentLearner[PPOSettings, OnlineSource, Agent]):
    """Maximises min(ρ A, clip(ρ, 1 ± ε) A), or ρ A - β KL, for some epochs of each rollout."""

    settings_class = PPOSettings
    remembers = ("adam", "penalty")

    def __init__(self, settings: PPOSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        agent = self.agent = settings.build_agent(
            source, rng, RecurrentAgent if settings.memory else Agent
        )
        if settings.share_convolutions and SharedCritic.suits(agent.actor):
            agent.value = SharedCritic(settings, agent.actor, rng)
            agent.together = torch.nn.ModuleList([agent.actor, agent.value])
        self.adam = Adam(agent.together or agent.actor, settings.max_grad_norm, ADAM_EPSILON)
        agent.value_adam = Adam(agent.value, settings.max_grad_norm, ADAM_EPSILON)
        self.penalty = 1.0 if settings.kl_penalty is None else settings.kl_penalty

    def loss(self, steps: Steps, penalty: Tensor, clip: Tensor) -> Tensor:
        """The objective, negated. ρ = π(a|s) / π_old(a|s)."""
        settings, head, advantages = self.settings, self.agent.head, steps.advantages
        new, old = self.agent.distribution(steps.states, steps.masks), steps.old
        ratio = (
            head.log_probability(new, steps.taken) - head.log_probability(old, steps.taken)
        ).exp()
        if settings.objective == "clip":
            clipped = ratio.clamp(1 - clip, 1 + clip)
            gain = torch.minimum(ratio * advantages, clipped * advantages)
        else:
            gain = ratio * advantages - penalty * head.kl(old, new)
        if settings.entropy_bonus:
            gain = gain + settings.entropy_bonus * head.entropy(new)
        return -gain.mean()

    @traced
    def update(self, steps: Steps, penalty: Tensor, clip: Tensor, learning_rate: Tensor) -> None:
        """One step of the actor, on a minibatch."""
        self.adam.minimise(self.loss(steps, penalty, clip), learning_rate)

    @traced
    def update_both(self, batch: Any, returns: Tensor, *numbers: Tensor) -> None:
        """One step of the actor and of a critic that shares its convolutions or its memory."""
        penalty, clip, learning_rate = numbers
        steps = self.agent.through_shared(batch)
        error = SquaredError()(self.agent.value(steps.states), returns.flatten())
        self.adam.minimise(self.loss(steps, penalty, clip) + error, learning_rate)

    def step(self) -> Metrics:
        """A rollout, and the epochs on it."""
        settings, agent = self.settings, self.agent
        rate, clipping = self.scheduled("learning_rate", "linear"), settings.objective == "clip"
        limit = self.scheduled("clip" if clipping else "kl_radius")
        rollout = agent.collect(settings.rollout_steps, settings.gae_lambda)
        weights = sampled_weights(rollout.batch, self.source.discount)
        steps = rollout.steps(weighted_advantages(rollout, weights))
        passes, numbers = (settings.epochs, settings.batch_size), (self.penalty, limit, rate)
        if isinstance(agent, RecurrentAgent):
            count, sequences, returns = agent.sequences(rollout, steps, settings.batch_size)
            self.update_both.epochs(settings.epochs, count, sequences, returns, *numbers)
        elif agent.together:
            self.update_both.epochs(*passes, steps, rollout.returns, *numbers)
        else:
            with side_by_side():
                self.update.epochs(*passes, steps, *numbers)
                agent.fit_critic(rollout, *passes, rate)

        metrics = agent.diagnostics(rollout)
        if not clipping:
            metrics["kl_penalty"] = self.penalty
            if settings.kl_penalty is None:
                self.penalty = adapted_penalty(self.penalty, metrics["kl"], limit)
        return metrics
