"""Everything that is said of a policy from the rows of its log."""

from typing import Any

import numpy as np

from zoo_core import Dataset, Policy
from zoo_core.arrays import Array
from zoo_core.experience import min_episodes
from zoo_lab.explanation.columns import influences
from zoo_lab.explanation.decisions import Decisions, decided
from zoo_lab.limits.occupancy import own_shares
from zoo_lab.limits.policy import Limited
from zoo_lab.rules.bins import Binned, binned
from zoo_lab.rules.search import Search
from zoo_lab.rules.simplifying import unlimited
from zoo_lab.rules.tree import tree_of
from zoo_lab.rules.wording import conditions, describe

MOSTLY = 0.6
"""The share of a change that a description of its rows has to cover."""
NARROWER = 0.9
"""The most of the other rows that it may cover too."""
PRICE = 0.07
"""The part of its worth that a description loses with each condition."""
MOST_ROWS, MOST_COLUMNS = 20_000, 5


def contents(decisions: Decisions, simple: Policy) -> dict[str, Any]:
    """`simple` is the policy as a tree."""
    data, policy, tree = decisions.data, decisions.policy, tree_of(unlimited(simple))
    assert tree is not None
    rows, masks = data.transitions.observations, data.transitions.masks
    own = decided(simple, rows, masks)
    rules = describe(unlimited(simple), data)
    for rule, (_, _, reached) in zip(rules, tree.leaves(rows), strict=True):
        rule |= decisions.among(reached) | {"capped": []}
        if isinstance(simple, Limited):
            rule["capped"] = _capped(decisions, simple, reached, own)
    followed = own_shares(policy, data) if decisions.discrete else None
    differences = decisions.distance(own, decisions.advised)
    columns = influences(decisions, tree)
    used = [at for at, about in columns.items() if about["influence"]][:MOST_COLUMNS]
    bins = binned(data, min_episodes(data), used)
    return {
        "followed": None if followed is None else followed.tolist(),
        "changes": [
            about | _for_whom(data, bins, *chosen) for about, *chosen in decisions.changes()
        ],
        "columns": list(columns.values()),
        "tree": {
            "rules": rules,
            "is_the_policy": simple is policy,
            "agreement": 1 - float(differences.mean()),
            "lottery": isinstance(simple, Limited) and simple.values is tree,
        },
    }


def _capped(
    decisions: Decisions, simple: Limited, reached: Array, own: Array
) -> list[dict[str, Any]]:
    """The actions that a limit takes from some of a rule's rows, and what those get instead."""
    steps = decisions.data.transitions[reached]
    wanted = decided(simple.policy, steps.observations, steps.masks).mean(axis=0)
    given, names = own[reached].mean(axis=0), decisions.names
    return [
        {
            "action": names[cap.action],
            "kept": float(given[cap.action] / wanted[cap.action]),
            "instead": names[np.argmax(given - wanted)],
        }
        for cap in simple.caps
        if given[cap.action] < wanted[cap.action] - 1e-9
    ]


def _for_whom(data: Dataset, columns: list[Binned], among: Array, weights: Array) -> dict[str, Any]:
    """Up to two conditions that tell the rows with a change from the others `among` them."""
    rows = np.flatnonzero(among)
    rows = rows[:: 1 + len(rows) // MOST_ROWS]
    if not (rate := weights[rows].mean()):
        return {"when": [], "covered": None}
    statistics = np.vstack([np.ones(len(data)), weights - rate])
    search = Search(columns, statistics, lambda sums: sums[1].clip(min=0), min_episodes(data), 3)
    found = search.best(rows, 2)
    _, tree = found[max(found, key=lambda size: found[size][0] * (1 - PRICE * size))]
    leaves = tree.leaves(data.transitions.observations)
    _, path, reached = max(leaves, key=lambda leaf: (weights - rate)[leaf[2] & among].sum())
    covered = float(weights[reached].sum() / weights.sum())
    telling = covered >= MOSTLY and reached[among].mean() <= NARROWER * covered
    if not (telling and len(set(data.group_numbers()[reached])) >= min_episodes(data)):
        return {"when": [], "covered": None}
    return {"when": conditions(path, data), "covered": covered}
