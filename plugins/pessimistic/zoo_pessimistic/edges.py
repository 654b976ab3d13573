"""Keeps a policy inside its log, where a column such as an odometer would carry it out.

A fit takes the edge of its data for a steady state. If rewards fall as the column grows, that is
optimistic, and no penalty for noise makes up for it. So beyond the edge only an action that turns
the column back counts, in the backups and in the policy.
"""

from dataclasses import dataclass, replace

import numpy as np

from zoo_approx import Clock, Stack, Staged
from zoo_core import Dataset, DatasetSource, Settings, Transitions, setting
from zoo_core.arrays import Array, masked, one_hot
from zoo_core.experience import ENOUGH_SAMPLES, min_episodes, reached_range, round_inwards
from zoo_core.functions import Function, Table
from zoo_core.spaces import Labels

EPISODES = 10
"""The edge is as far as this many episodes go, or a quarter of them."""
MOSTLY, HARDLY = 0.75, 0.05
GAP = 30.0
"""Between the scores of one preferred action and the next. As logits, they leave no doubt."""
NOTE = (
    "Rewards fall as {} drifts to the edge of the log, which cannot show what follows. There the "
    "policy takes the action that turns it back, unless you set extrapolate=true."
)


class EdgeSettings(Settings):
    """Whether to keep to the log's edges."""

    extrapolate: bool = setting(
        False, "Let the policy carry a column such as an odometer beyond the edge of the log"
    )


@dataclass(frozen=True)
class Edge:
    """Where a column leaves the log, upwards if `sign` is 1, and a score for each action there."""

    column: int
    sign: int
    limit: float
    scores: Array

    @property
    def sides(self) -> Clock:
        """Gives 1 or more above the limit, and else 0 or less."""
        return Clock(self.column, self.limit - 0.5, 2)

    def beyond(self, rows: Array) -> Array:
        """Which rows lie past it."""
        return np.asarray((self.sides(rows) > 0) == (self.sign > 0))


class Edges:
    """Those of a learner's log. Most logs have none, and then nothing changes."""

    def __init__(self, source: DatasetSource, wanted: bool = True) -> None:
        discrete = source.spaces.actions.sort == "discrete"
        self.found = find_edges(source.data) if wanted and discrete else []
        names = ", ".join(source.data.column_name(edge.column) for edge in self.found)
        source.notes += [NOTE.format(names)] * bool(self.found)

    def __bool__(self) -> bool:
        return bool(self.found)

    def beyond(self, rows: Array) -> Array:
        """Which rows lie past some edge."""
        beyond = [np.zeros(len(rows), bool), *(edge.beyond(rows) for edge in self.found)]
        return np.asarray(np.any(beyond, axis=0))

    def masks(self, rows: Array, given: Array | None) -> Array | None:
        """The `given` masks, with only the policy's own action left beyond an edge."""
        masks = given
        for edge in self.found:
            scores = np.broadcast_to(edge.scores, (len(rows), len(edge.scores)))
            best = one_hot(masked(scores, given).argmax(axis=1), len(edge.scores)) > 0
            masks = np.where(edge.beyond(rows)[:, None], best, True if masks is None else masks)
        return masks

    def restrict(self, steps: Transitions) -> Transitions:
        """Steps whose successors have those masks."""
        return replace(steps, next_masks=self.masks(steps.next_observations, steps.next_masks))

    def around(self, scores: Function, as_weights: bool = False) -> Function:
        """A policy's scores or logits, or its weights, with each edge's own beyond it."""
        whole = scores
        for edge in self.found:
            own = Stack((np.exp(edge.scores) if as_weights else edge.scores).tolist())
            whole = Staged(edge.sides, [whole, own][:: edge.sign])
        if self.found and isinstance(scores, Table):  # A table loads with the core alone.
            return Table(scores.encoder, whole(scores.encoder.rows()))
        return whole


def find_edges(log: Dataset) -> list[Edge]:
    """Of the columns that hold quantities or numbered states, in either direction."""
    encoder, steps = log.spaces.observations, log.transitions
    if encoder.image_shape or steps.terminated.all() or not np.ptp(steps.rewards):
        return []
    count = max(min(EPISODES, log.n_groups // 4), min_episodes(log))
    low, high = reached_range(steps.observations, log.group_starts, count)
    low, high = round_inwards(np.minimum(low, high), np.maximum(low, high))
    ordered = [at for leaf, at in encoder.layout if not isinstance(leaf.space, Labels)]
    edges = (
        _edge(log, column, sign, float(limits[column]))
        for block in ordered
        for column in range(block.start, block.stop)
        for sign, limits in ((1, high), (-1, low))
    )
    return [edge for edge in edges if edge]


def _edge(log: Dataset, column: int, sign: int, limit: float) -> Edge | None:
    """There is one if the usual actions only drift out, to lower rewards, and one turns back."""
    steps, n_actions = log.transitions, log.spaces.actions.n_actions
    now, then = (
        sign * rows[:, column].astype(np.float64)
        for rows in (steps.observations, steps.next_observations)
    )
    far = (now > now.mean()) & ~steps.terminated
    counts = np.bincount(steps.actions[far], minlength=n_actions)
    back = np.bincount(steps.actions[far], (then < now)[far], n_actions) / counts.clip(min=1)
    turns = (back >= MOSTLY) & (counts >= ENOUGH_SAMPLES)
    drifting = (back <= HARDLY)[steps.actions]
    beyond = drifting & (np.maximum(now, then) > sign * limit)
    if not (turns.any() and (beyond & (then > now)).any()):
        return None
    if drifting[now >= np.quantile(now, 0.9)].mean() < MOSTLY:
        return None
    # If episodes end out there, the log does show what follows, and it may be the goal.
    if steps.terminated[beyond].mean() > 3 * steps.terminated[drifting].mean():
        return None
    if not _falls(steps.rewards[drifting], now[drifting], beyond[drifting]):
        return None
    # Those that turn back come first, and the commoner ones among equals.
    ranks = np.argsort(np.lexsort((-counts, ~turns)))
    return Edge(column, sign, limit - (sign < 0) * 1e-9 * (1 + abs(limit)), -GAP * ranks)


def _falls(rewards: Array, positions: Array, beyond: Array) -> bool:
    """By three standard errors along the column, and with no rise beyond the edge."""
    rewards = rewards - rewards.mean()
    products = rewards * (positions - positions.mean())
    error = np.sqrt(np.sum(products**2))
    rise = rewards[beyond].mean() > 2 * rewards.std() / np.sqrt(beyond.sum())
    return bool(products.sum() < -3 * error and not rise)
