"""Finds how much an action must gain, for it to stay within its share of the decisions."""

import copy
import functools
import math

import numpy as np

from zoo_core import Dataset, InputError, Policy
from zoo_core.arrays import Array
from zoo_core.critic import QCritic
from zoo_core.functions import Function
from zoo_lab.limits.occupancy import Occupancy
from zoo_lab.limits.parsing import Limits, action_names, parse_limits
from zoo_lab.limits.policy import Cap, Limited, gains_over_free, refuse, without
from zoo_lab.rules.tree import tree_of

SURE = 2.0
"""The standard errors by which the log's share stays below a limit, for the sake of new rows."""
SPARE = 0.05
"""The part of a limit that may go unused to spare a lottery among rows that gain alike."""
TIED = 1e-6
ROUNDS = 8
LARGEST = float(np.finfo(np.float64).max)


def limit_policy(
    policy: Policy, data: Dataset, limits: Limits, values: Function | None = None
) -> Limited:
    """The policy, with each limited action kept for the rows that gain most from it.

    A limit holds for rows like those of `data`, and for the states that the new policy is
    estimated to lead to. `values` ranks the rows; by default the policy's own action values do.
    """
    decoder = data.spaces.actions
    names, asked = action_names(decoder), parse_limits(limits, decoder)
    shares = np.array([asked.get(name, 1.0) for name in names])
    inner = copy.copy(policy)
    values = values or _action_values(policy)
    steps, episodes = data.transitions, data.group_numbers()
    allowed = np.ones((len(data), len(names)), bool) if steps.masks is None else steps.masks
    table = None if values is None else values(steps.observations)

    @functools.cache
    def choices(*forbidden: int) -> Array:
        return policy.probabilities(steps.observations, without(allowed, list(forbidden))) * 1.0

    def capped(targets: Array) -> tuple[list[Cap], Array]:
        """The action that most exceeds its target gets the next cap, until none does."""
        order: list[int] = []
        while True:
            caps, chosen = [], choices()
            gains = gains_over_free(table, allowed, order)
            for at, action in enumerate(order):
                caps.append(
                    _cap(action, gains[:, at], chosen[:, action], targets[action], episodes)
                )
                chosen = refuse(chosen, caps[-1], gains[:, at], choices(*order[: at + 1]))
            excess = np.array([_upper(each, episodes) for each in chosen.T]) - targets
            # A limit of nothing has to hold in rows unlike the log's too.
            excess[targets == 0] += 1
            excess[order] = excess[shares == 1] = 0
            if excess.max() <= 0:
                return caps, chosen
            order.append(int(excess.argmax()))

    targets, occupancy = shares.copy(), Occupancy(data)
    caps, chosen = capped(targets)
    for action in np.flatnonzero(chosen.mean(axis=0) > shares + 1e-9):
        raise InputError(
            f"--limit {names[action]}={100 * shares[action]:g}% cannot be kept: in "
            f"{chosen[:, action].mean():.1%} of the rows the masks allow nothing else that is free."
        )
    for _ in range(ROUNDS):
        own = occupancy.upper_shares(chosen)
        if not (over := (own > shares + 1e-9) & (shares < 1)).any():
            break
        lower = np.minimum(targets, [_upper(each, episodes) for each in chosen.T])
        targets[over] = lower[over] * np.minimum(shares[over] / own[over], 0.99)
        caps, chosen = capped(targets)
    limited = Limited(policy.spaces, inner, values, caps, shares.tolist())
    limited.attach(policy)
    return limited


def _action_values(policy: Policy) -> Function | None:
    """Greedy scores know what a critic may not, such as a log's edge. Logits are a last resort."""
    scores, logits = (getattr(policy, name, None) for name in ("scores", "logits"))
    believed = policy.critic.function if isinstance(policy.critic, QCritic) else None
    found = [believed, scores] if tree_of(policy) else [scores, believed, logits]
    row, count = policy.spaces.observations.some_row(), policy.spaces.actions.n_actions
    return next((f for f in found if isinstance(f, Function) and f(row).shape[1] == count), None)


def _upper(chosen: Array, episodes: Array) -> float:
    """A share that the population's hardly exceeds. The rows of one episode go together."""
    error = np.linalg.norm(np.bincount(episodes, chosen - chosen.mean())) / len(chosen)
    return float(chosen.mean() + SURE * error)


def _cap(action: int, gains: Array, wanted: Array, target: float, episodes: Array) -> Cap:
    """The most generous one whose share is within `target`."""
    levels = np.unique(gains[(wanted > 0) & np.isfinite(gains)])[::-1]
    if target == 0 or len(levels) == 0:
        return Cap(action, LARGEST, LARGEST)
    # Edges lie between gains, so that rounding moves no row across one.
    slack = TIED * float(np.median(abs(levels))) or TIED
    middles = ((levels[:-1] + levels[1:]) / 2)[-np.diff(levels) > slack]
    edges = [levels[0] + slack, *middles.tolist(), levels[-1] - slack]

    def at(position: float) -> Cap:
        whole = min(math.floor(position), len(edges) - 2)
        return Cap(action, float(edges[whole + 1]), float(edges[whole]), position - whole)

    low, high = 0.0, len(edges) - 1.0
    if _upper(wanted, episodes) <= target:
        return Cap(action, float(edges[-1]), float(edges[-1]))
    for _ in range(14 + len(edges).bit_length()):
        middle = (low + high) / 2
        fits = _upper(wanted * at(middle).kept(gains), episodes) <= target
        low, high = (middle, high) if fits else (low, middle)
    cap, certain = at(low), at(math.floor(low))
    unused = np.mean(wanted * (cap.kept(gains) - certain.kept(gains)))
    return cap if unused > SPARE * target else certain
