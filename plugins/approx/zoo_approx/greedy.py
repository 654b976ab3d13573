"""What the learners share that refit Q and then act greedily."""

from typing import ClassVar

from zoo_core import Critic, Learner, Policy
from zoo_core.critic import QCritic
from zoo_core.functions import Function
from zoo_core.learner import SettingsT, SourceT
from zoo_core.policies import GreedyPolicy, UniformPolicy


class GreedyLearner(Learner[SettingsT, SourceT]):
    """Write a `step` that assigns a new function to `q`, with an output for each action."""

    remembers: ClassVar[tuple[str, ...]] = ("q",)
    q: Function | None = None
    initial: Policy | None = None

    @property
    def acting_q(self) -> Function | None:
        """What the policy and the critic are made of: `q`, unless you override it."""
        return self.q

    @property
    def policy(self) -> Policy:
        """Greedy for Q. Before the first fit, the initial policy or else the uniform one."""
        if (q := self.acting_q) is None:
            return self.initial or UniformPolicy(self.source.spaces)
        return GreedyPolicy(self.source.spaces, q)

    @property
    def critic(self) -> Critic | None:
        """Q, as it was last fitted."""
        return None if (q := self.acting_q) is None else QCritic(q)

    def start_from(self, policy: Policy) -> None:
        """Make it the policy until the first fit, so that it is evaluated and explores first."""
        self.initial = policy
