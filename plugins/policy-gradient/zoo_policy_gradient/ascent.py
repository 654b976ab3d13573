"""What REINFORCE and the actor-critics share: an agent, and a step up the policy gradient."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import pydantic

from zoo_approx import FeatureSettings
from zoo_core import OnlineSource, setting
from zoo_core.arrays import Array, Rng
from zoo_neural.adam import Adam
from zoo_neural.agent import Agent, AgentSettings
from zoo_neural.learner import AgentLearner
from zoo_neural.settings import Activation, activation_setting
from zoo_neural.surrogate import Surrogate
from zoo_policy_gradient.level import ValueLevel
from zoo_policy_gradient.settings import (
    LINEAR_BOOST,
    build_features,
    entropy_setting,
    n_envs_setting,
    optional_features,
    rate_setting,
)


class AscentSettings(AgentSettings):
    """The step of the actor."""

    activation: Activation = activation_setting("relu")
    features: FeatureSettings | None = optional_features()
    n_envs: int = n_envs_setting(16)
    learning_rate: float = rate_setting(3e-3)
    critic_learning_rate: float = rate_setting(3e-3, "critic")
    anneal: bool = setting(True, "Let the actor's learning rate fall to zero with the budget")
    entropy_bonus: float = entropy_setting(0.01)
    max_grad_norm: float | None = setting(1.0, "Longer gradients are shortened to this", gt=0)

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

    remembers: ClassVar[tuple[str, ...]] = ("agent", "adam")

    def __init__(self, settings: SettingsT, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        source.open(settings.n_envs)
        self.agent = Agent(settings, source, rng, build_features(settings.features, source, rng))
        self.agent.rewards = self.level = ValueLevel(source)
        self.level.critics.append((self.agent.value, 1.0))
        self.adam = Adam(self.agent.actor, settings.max_grad_norm)
        self.surrogate = Surrogate(self.agent.head, entropy_bonus=settings.entropy_bonus)

    @property
    def rate(self) -> float:
        """The actor's learning rate, now."""
        return self.settings.learning_rate * (1 - self.settings.anneal * self.source.progress)

    def ascend(self, inputs: Array, distribution: Array, taken: Array, weights: Array) -> None:
        """One step up the mean of weight · ∇log π(a|s), and of the entropy."""
        data = (inputs, distribution, taken, weights)
        self.adam.descend(self.surrogate, *data, learning_rate=self.rate)
