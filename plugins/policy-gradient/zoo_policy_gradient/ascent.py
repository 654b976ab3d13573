"""What REINFORCE and the actor-critics share: an agent, and a step up the policy gradient."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import pydantic
from torch import Tensor

from zoo_approx import OptionalFeatures
from zoo_core import OnlineSource, Range, setting
from zoo_core.arrays import Rng
from zoo_core.schedules import Scheduled
from zoo_neural.adam import Adam
from zoo_neural.agent import Agent, AgentSettings, Steps
from zoo_neural.learner import AgentLearner
from zoo_neural.settings import Activation, activation_setting
from zoo_neural.tracing import traced

LINEAR_BOOST = 10
"""Adam moves each weight by about its step size, and a linear model has few that add up."""


def rate_setting(default: float, whose: str = "actor", boost: int = LINEAR_BOOST) -> Any:
    """A learning rate of Adam."""
    meaning = f"The {whose}'s step size; with hidden=[], the default is {boost} times this"
    return setting(default, meaning, search=Range(3e-5, 3e-2, log=True))


class AscentSettings(OptionalFeatures, AgentSettings):
    """The step of the actor."""

    activation: Activation = activation_setting("relu")
    n_envs: int = setting(16, "Environments side by side", ge=1)
    learning_rate: Scheduled = rate_setting(3e-3)
    critic_learning_rate: Scheduled = rate_setting(3e-3, "critic")
    anneal: bool = setting(True, "Lower an unscheduled learning_rate linearly, to zero")
    entropy_bonus: float = setting(0.01, "The entropy coefficient, for advantages of size 1", ge=0)
    max_grad_norm: float | None = setting(1.0, "The gradient's norm is clipped to this", gt=0)

    linear_factors: ClassVar[Mapping[str, float]] = dict.fromkeys(
        ("learning_rate", "critic_learning_rate"), LINEAR_BOOST
    )
    """What the defaults are multiplied by where there are no hidden layers."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suit_linear_models(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or values.get("network", "auto") not in ("auto", "mlp"):
            return values
        if not isinstance(hidden := values.get("hidden"), list | tuple) or hidden:
            return values
        factors = cls.linear_factors.items()
        return {**{name: by * cls.model_fields[name].default for name, by in factors}, **values}


SettingsT = TypeVar("SettingsT", bound=AscentSettings)


class Ascent(AgentLearner[SettingsT, OnlineSource, Agent]):
    """All of such a learner but `step`, which finds a weight for each action taken."""

    remembers: ClassVar[tuple[str, ...]] = ("adam",)

    def __init__(self, settings: SettingsT, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        source.open(settings.n_envs)
        self.agent = Agent(settings, source, rng, settings.build_features(source, rng))
        # A critic that climbs from zero errs more in some states than in others, and an actor
        # that follows those errors stops exploring before it has seen a reward.
        self.agent.rewards.centred.append((self.agent.value, 1.0))
        self.adam = Adam(self.agent.actor, settings.max_grad_norm)

    @property
    def rate(self) -> float:
        """The actor's learning rate, now."""
        return self.scheduled("learning_rate", "linear")

    @property
    def critic_rate(self) -> float:
        """The critic's."""
        return self.scheduled("critic_learning_rate")

    def loss(self, steps: Steps) -> Tensor:
        """-mean[weight · log π(a|s) + entropy_bonus · H(π)]."""
        head, policy = self.agent.head, self.agent.distribution(steps.states, steps.masks)
        gain: Tensor = steps.advantages * head.log_probability(policy, steps.taken)
        return -(gain + self.settings.entropy_bonus * head.entropy(policy)).mean()  # type: ignore[no-any-return]

    @traced
    def ascend(self, steps: Steps, learning_rate: Tensor) -> None:
        """One step up the policy gradient."""
        self.adam.minimise(self.loss(steps), learning_rate)
