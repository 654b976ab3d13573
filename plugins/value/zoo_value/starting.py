"""How a learner of action values takes up a saved policy."""

from zoo_core import Policy, Source
from zoo_core.critic import QCritic
from zoo_core.functions import Function
from zoo_core.policies import GreedyPolicy

GUIDED_STEPS, GUIDED_SHARE = 10_000, 1 / 3
"""A guide leaves after the sooner of these, so that the learner has time on its own."""
GUIDED_EPSILON = 0.2
"""At least this much exploring shows the actions that the guide never takes."""
GUIDED_REMARK = (
    "The initial policy has no action values of this form to copy, so it only chose the first "
    "actions. The result was learned anew, and may be worse: compare the two with zoo eval."
)


def saved_q(policy: Policy) -> Function | None:
    """The action values that the policy is greedy for, if it is."""
    critic = policy.critic
    greedy = isinstance(policy, GreedyPolicy)
    return critic.function if greedy and isinstance(critic, QCritic) else None


def guiding(guide: Policy | None, source: Source) -> Policy | None:
    """A policy that cannot be copied stands in for the greedy one, while its values are learned."""
    if guide is None or source.steps >= GUIDED_STEPS or source.progress >= GUIDED_SHARE:
        return None
    return guide
