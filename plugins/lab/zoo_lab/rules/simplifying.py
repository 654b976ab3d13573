"""Any policy as a tree of rules, under the same limits."""

import numpy as np

from zoo_core import Dataset, Policy
from zoo_lab.limits.fitting import limit_policy
from zoo_lab.limits.parsing import action_names
from zoo_lab.limits.policy import Limited
from zoo_lab.rules.fitting import distil, regrets
from zoo_lab.rules.tree import tree_of

PRICES = (0.3, 1.0)
"""What a tree pays for an action that it gives too often, in the units of `regrets`."""
SLIGHT = 0.05
"""The part of an action's rows that may lose it by lot, before a narrower rule is looked for."""


def unlimited(policy: Policy) -> Policy:
    """The policy without its limits, if it has any."""
    return policy.policy if isinstance(policy, Limited) else policy


def simplified(policy: Policy, data: Dataset) -> Policy:
    """The policy itself if it is a tree. Where no narrower rule keeps a limit well, lots do."""
    if tree_of(unlimited(policy)):
        return policy
    if not isinstance(policy, Limited):
        return distil(policy, data)
    pairs = zip(action_names(data.spaces.actions), policy.limits, strict=True)
    limits = {name: share for name, share in pairs if share < 1}
    rows, masks = data.transitions.observations, data.transitions.masks
    losses, prices, tried = regrets(policy, rows, masks), np.zeros(len(policy.limits)), []
    for price in (*PRICES, 0.0):
        tree = limit_policy(distil(policy, data, losses=losses + prices), data, limits)
        given, wanted = (each.probabilities(rows, masks) for each in (tree, tree.policy))
        tried.append((float((given * losses).sum()), tree))
        if not (over := given.sum(axis=0) < (1 - SLIGHT) * wanted.sum(axis=0)).any():
            break
        prices[over] = price
    return min(tried, key=lambda each: each[0])[1]
