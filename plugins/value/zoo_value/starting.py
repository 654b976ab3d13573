"""How a learner of action values takes up a saved policy."""

from zoo_core import Policy
from zoo_core.critic import QCritic
from zoo_core.functions import Function
from zoo_core.policies import GreedyPolicy
from zoo_core.sources import Source

GUIDED_STEPS = 10_000


def saved_q(policy: Policy) -> Function | None:
    """The action values that the policy is greedy for, if it is."""
    critic = policy.critic
    greedy = isinstance(policy, GreedyPolicy)
    return critic.function if greedy and isinstance(critic, QCritic) else None


def guiding(guide: Policy | None, source: Source) -> Policy | None:
    """A policy that cannot be copied stands in for the greedy one, while its values are learned."""
    return guide if source.steps < GUIDED_STEPS else None
