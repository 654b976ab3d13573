"""Parts that neural learners share."""

from typing import ClassVar, Generic, Protocol, TypeVar

from zoo_core import Critic, Learner, Policy, Source
from zoo_core.learner import SettingsT, SourceT

__all__ = ["AgentLearner", "margin_with_bonus"]


def margin_with_bonus(source: Source, bonus: float) -> float:
    """A `divergence_margin` for values that also earn a `bonus` at each step, as for entropy."""
    return Learner.divergence_margin * (1 + bonus * source.horizon / source.largest_value)


class Acting(Protocol):
    """`Agent`, or whatever else holds a policy and a critic."""

    @property
    def policy(self) -> Policy:
        """Frozen."""

    @property
    def critic(self) -> Critic | None:
        """Frozen."""

    def start_from(self, policy: Policy) -> None:
        """Begin with a saved policy."""


AgentT = TypeVar("AgentT", bound=Acting)


class AgentLearner(Learner[SettingsT, SourceT], Generic[SettingsT, SourceT, AgentT]):
    """Set `agent` in the constructor, and write `step`."""

    remembers: ClassVar[tuple[str, ...]] = ("agent",)
    agent: AgentT

    @property
    def policy(self) -> Policy:
        """The agent's."""
        return self.agent.policy

    @property
    def critic(self) -> Critic | None:
        """The agent's."""
        return self.agent.critic

    def start_from(self, policy: Policy) -> None:
        """Leave it to the agent."""
        self.agent.start_from(policy)
