"""Fits a tree of rules to what each action would gain in each row (Zhou, Athey and Wager 2023)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo_core import Dataset, InputError, Policy
from zoo_core.arrays import Array, masked
from zoo_core.experience import action_slots, min_episodes
from zoo_core.policies import DeterministicPolicy, GreedyPolicy
from zoo_lab.rules.bins import binned
from zoo_lab.rules.search import Search, explained, screened
from zoo_lab.rules.tree import Rules

MOST_RULES = 8
LEAST_SHARE, LEAST_ROWS = 0.005, 5
"""What a rule must cover. Without noise, the rows are enough."""
TOLERANCE = 0.01
"""Each further rule must add this share of all that there is to gain."""
SIGNIFICANCE = 2.5
MOST_CELLS = 2 * 10**7


@dataclass(frozen=True)
class Goal:
    """What a tree is fitted for."""

    targets: Array
    objective: Callable[[Array], Array]
    """Of a leaf, from its count and its sums of the targets."""
    leaf: Callable[[Array], tuple[Array, Array]]
    """The outputs for some rows, and what each of those rows then earns."""


def fit_tree(
    data: Dataset, gains: Array, most_rules: int = MOST_RULES, significance: float = SIGNIFICANCE
) -> Policy:
    """The tree whose actions have the largest sum of `gains`, which are `(len(data), n_actions)`.

    The gains may be noisy, as doubly robust scores are: a branch stays only if it adds more than
    `significance` standard errors. Where a mask forbids a rule's action, its next choice is taken.
    """
    return GreedyPolicy(data.spaces, _fit(data, _gaining(data, gains), most_rules, significance))


def distil(
    policy: Policy, data: Dataset, most_rules: int = MOST_RULES, losses: Array | None = None
) -> Policy:
    """The tree that acts most like a policy in the rows of `data`.

    A disagreement counts by its entry of `losses`, which are the policy's `regrets` by default.
    """
    steps, decoder = data.transitions, data.spaces.actions
    if decoder.continuous:
        actions = policy.act(steps.observations, None, np.random.default_rng(0)).astype(np.float64)

        def leaf(rows: Array) -> tuple[Array, Array]:
            mean = actions[rows].mean(axis=0)
            return mean, -np.square(actions[rows] - mean).sum(axis=1)

        goal = Goal(actions - actions.mean(axis=0), explained, leaf)
        return DeterministicPolicy(data.spaces, _fit(data, goal, most_rules, 0))
    losses = regrets(policy, steps.observations, steps.masks) if losses is None else losses
    at_stake = np.take_along_axis(losses, action_slots(decoder, steps.actions), 1).sum(1).mean()
    return GreedyPolicy(data.spaces, _fit(data, _gaining(data, -losses), most_rules, 0, at_stake))


def regrets(policy: Policy, rows: Array, masks: Array | None) -> Array:
    """What each action loses against the policy's own: never nothing, unless it is the same."""
    chosen = policy.probabilities(rows, masks)
    values = policy.critic.action_values(rows) if policy.critic else None
    apart = chosen.max(axis=1, keepdims=True) - chosen
    if values is None or values.shape != chosen.shape or not np.isfinite(values).all():
        return np.asarray(apart)
    losses = ((chosen * values).sum(axis=1, keepdims=True) - values).clip(min=0)
    nearest = masked(-losses, (apart > 0) & (True if masks is None else masks)).max(axis=1)
    typical = -nearest[np.isfinite(nearest)].mean() if np.isfinite(nearest).any() else 0.0
    # A penalty for an untried action can be of any size, and must not decide the whole tree.
    return np.asarray(apart * (0.25 + (losses / (typical or 1.0)).clip(max=10)))


def _gaining(data: Dataset, gains: Array) -> Goal:
    decoder, masks = data.spaces.actions, data.transitions.masks
    if decoder.continuous:
        raise InputError("A tree is fitted to gains only for discrete actions.")
    allowed = np.ones((len(data), decoder.n_actions), bool) if masks is None else masks
    if gains.shape != allowed.shape or not np.isfinite(gains[allowed]).all():
        raise InputError(f"gains should be finite numbers of shape {allowed.shape}.")
    gains, blocks = np.where(allowed, gains, 0.0).astype(np.float64), decoder.blocks

    def leaf(rows: Array) -> tuple[Array, Array]:
        parts = [_ranking(gains[rows, at], allowed[rows, at]) for at in blocks]
        return np.concatenate([each for each, _ in parts]), np.sum([got for _, got in parts], 0)

    # In the search, a forbidden action earns what the best order for all rows would.
    targets = np.empty_like(gains)
    for at in blocks:
        usual = _ranking(gains[:, at], allowed[:, at])[1]
        targets[:, at] = np.where(allowed[:, at], gains[:, at], usual[:, None])
        targets[:, at] -= targets[:, at].mean(axis=1, keepdims=True)

    def objective(sums: Array) -> Array:
        return np.asarray(sum(sums[1:][at].max(axis=0) for at in blocks))

    return Goal(targets, objective, leaf)


def _ranking(gains: Array, allowed: Array) -> tuple[Array, Array]:
    """Scores that order the actions for some rows, and what each row then gains.

    From one score to the next is the mean gain that the better action has over the other.
    """
    best = masked(gains, allowed).max(axis=1, keepdims=True)
    usable = np.flatnonzero(allowed.any(axis=0))
    losses = ((gains - best) * allowed).sum(axis=0) / allowed.sum(axis=0).clip(min=1)
    order = usable[np.argsort(-losses[usable], kind="stable")].tolist()

    def lead(one: int, other: int) -> float:
        both = allowed[:, one] & allowed[:, other]
        return float((gains[both, one] - gains[both, other]).mean()) if both.any() else 0.0

    # Under masks the means are of different rows, so neighbours are compared on the same ones.
    for _ in range(len(order) * (not allowed[:, usable].all())):
        before = list(order)
        for at in range(len(order) - 1):
            if lead(*order[at : at + 2]) < 0:
                order[at : at + 2] = order[at + 1], order[at]
        if order == before:
            break
    gaps = np.array([lead(*order[at : at + 2]) for at in range(len(order) - 1)])
    gaps = gaps.clip(min=1e-6 * abs(gaps).max(initial=0) or 1e-6)
    scores = np.full(gains.shape[1], -2 * gaps.sum() - 1)
    scores[order] = -np.cumsum([0, *gaps])
    return scores, gains[np.arange(len(gains)), masked(scores + 0 * gains, allowed).argmax(axis=1)]


def _fit(
    data: Dataset, goal: Goal, most_rules: int, significance: float, at_stake: float = 0.0
) -> Rules:
    """`at_stake` is what the best actions gain over the logged ones in a row, if that is known."""
    if most_rules < 1:
        raise InputError(f"most_rules is {most_rules}: it should be at least 1.")
    observations, targets = data.transitions.observations, goal.targets
    every = 1 + len(data) * (targets.shape[1] + observations.shape[1]) // MOST_CELLS
    some = np.sort(np.random.default_rng(0).permutation(len(data))[::every])
    statistics, count = np.vstack([np.ones(len(data)), targets.T]), len(some)
    least = max(int(LEAST_SHARE * count) * (significance > 0), LEAST_ROWS, min_episodes(data))
    columns = screened(binned(data, least), some, statistics, least)
    search = Search(columns, statistics, goal.objective, least, most_rules)
    found = search.best(some, min(math.ceil(math.log2(most_rules)) + 1, 4))
    added = {size: found[size][0] - found[1][0] for size in sorted(found)}
    price = TOLERANCE * max(*added.values(), at_stake * count)
    # A rare action may be what keeps a policy safe, so most of what rules can add stays.
    sizes = [size for size, each in added.items() if each >= max(added.values()) / 2]
    size = max(sizes, key=lambda size: added[size] - price * size)
    episodes = data.group_numbers()

    def pruned(tree: Rules, rows: Array) -> tuple[Rules, Array]:
        outputs, earned = goal.leaf(rows)
        if tree.question is None or tree.branches is None:
            return Rules(outputs), earned
        answers = tree.question(observations[rows])
        if min(len(set(episodes[rows[s]])) for s in (answers, ~answers)) < min_episodes(data):
            return pruned(tree.branches[int(answers.mean() < 0.5)], rows)
        yes, no = pruned(tree.branches[0], rows[answers]), pruned(tree.branches[1], rows[~answers])
        split = np.empty(len(rows))
        split[answers], split[~answers] = yes[1], no[1]
        more = split - earned
        error = np.linalg.norm(np.bincount(episodes[rows], more - more.mean()))
        if more.sum() <= significance * error + 1e-9 * abs(earned).sum():
            return Rules(outputs), earned
        return Rules(outputs, tree.question, [yes[0], no[0]]), split

    return pruned(found[size][1], np.arange(len(data)))[0]
