"""Any policy as a tree of rules, under the same limits."""

from zoo_core import Dataset, Policy
from zoo_lab.limits.fitting import limit_policy
from zoo_lab.limits.parsing import action_names
from zoo_lab.limits.policy import Limited
from zoo_lab.rules.fitting import distil
from zoo_lab.rules.tree import tree_of


def unlimited(policy: Policy) -> Policy:
    """The policy without its limits, if it has any."""
    return policy.policy if isinstance(policy, Limited) else policy


def simplified(policy: Policy, data: Dataset) -> Policy:
    """The policy itself if it is a tree. Where a rule would exceed a limit, lots are drawn."""
    if tree_of(unlimited(policy)):
        return policy
    tree = distil(policy, data)
    if not isinstance(policy, Limited):
        return tree
    limits = zip(action_names(data.spaces.actions), policy.limits, strict=True)
    return limit_policy(tree, data, {name: share for name, share in limits if share < 1})
