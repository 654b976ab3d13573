"""Finds the observed columns that give away the action or the reward of their own row.

Such a column was probably filled in after the decision. A policy that relies on it looks good on
the log, and cannot have it in use. The sentences name columns only, since summaries are shared.
"""

from typing import NamedTuple

import numpy as np

from zoo_core.arrays import Array
from zoo_core.experience.dataset import Dataset

MOST_ROWS, MOST_COLUMNS, MOST_NAMES = 5000, 2000, 5
BINS, ROWS_PER_BIN = 64, 10
ACTION_SHARE, REWARD_SHARE = 0.9, 0.95
"""How much of its variance a column must explain. Honest columns do say much about rewards."""
FORESEEN = 0.8
"""The share of a column's variance that the row before it must explain, if it is a state."""
MOST_LEVELS = 12
ADVICE = "Leave out what is only known after the decision"


class Variable(NamedTuple):
    """A column, with its rows in bins of equal or similar values."""

    values: Array
    bins: Array
    ranks: Array | None
    """None for categories."""

    @classmethod
    def of(cls, values: Array, categorical: bool) -> "Variable":
        """Numbers are binned by rank, so that any monotonic recoding gives the same."""
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        if categorical:
            return cls(values, codes, None)
        ranks = (np.cumsum(counts) - counts / 2)[codes] / len(values)
        count = min(BINS, len(values) // ROWS_PER_BIN)
        bins = np.unique((ranks * count).astype(np.int64), return_inverse=True)[1]
        return cls(values.astype(np.float64), codes if len(counts) <= count else bins, ranks)

    def explains(self, other: "Variable") -> float:
        """The share of the other's variance that this one accounts for."""
        count, sizes, theirs = len(self.bins), np.bincount(self.bins), np.bincount(other.bins)
        if not 1 < len(sizes) <= count / ROWS_PER_BIN or count - theirs.max() < ROWS_PER_BIN:
            return 0.0
        if other.ranks is None:  # Goodman and Kruskal's tau.
            cells, together = np.unique(self.bins * len(theirs) + other.bins, return_counts=True)
            within = count - np.sum(together**2 / sizes[cells // len(theirs)])
            return float(1 - within / (count - np.sum(theirs**2) / count))
        means = np.bincount(self.bins, other.ranks) / sizes
        share = float(means[self.bins].var() / other.ranks.var())
        if self.ranks is None:
            return share
        # Noise scrambles the ranks of a reward that is mostly zero.
        return max(share, float(np.corrcoef(self.values, other.values)[0, 1] ** 2))


def _sample(log: Dataset) -> Array:
    """Equally many rows of each action, if it has them.

    A leak holds under every action, while a cost may follow from a column under the usual one.
    """
    order = np.random.default_rng(0).choice(len(log), min(len(log), 50 * MOST_ROWS), replace=False)
    if log.spaces.actions.sort == "discrete":
        actions = log.transitions.actions[order]
        grouped = np.argsort(actions, kind="stable")
        turns = np.arange(len(order)) - actions[grouped].searchsorted(actions[grouped])
        order = order[grouped[np.argsort(turns, kind="stable")]]
    return np.asarray(order[:MOST_ROWS])


def _is_state(log: Dataset, at: int) -> bool:
    """Whether the row before all but fixes a column, as it does an odometer.

    Its own row's action must then say nothing more of it, or less than the previous action did.
    """
    later = np.flatnonzero(log.times() > 0)
    later = later[:: 1 + len(later) // (10 * MOST_ROWS)]
    if len(later) < 10 * ROWS_PER_BIN:
        return False
    steps, spaces, both = log.transitions, log.spaces, np.r_[later - 1, later]
    column = _features(steps.observations[both, at], spaces.observations.categorical[at])
    parts = steps.actions[both].reshape(len(both), -1).T[:MOST_LEVELS]
    actions = np.hstack([_features(part, not spaces.actions.continuous) for part in parts])
    (before, now), (earlier, own) = np.split(column, 2), np.split(actions, 2)
    crossed = (before[:, :, None] * earlier[:, None]).reshape(len(now), -1)
    design, left = np.ones((len(now), 0)), []
    for more in (np.ones(len(now)), before, np.c_[earlier, crossed], own):
        design = np.c_[design, more]
        left.append(np.square(now - design @ np.linalg.lstsq(design, now)[0]).sum())
    total, alone, foreseen, rest = left
    by_chance = (3 * own.shape[1] + 10) * rest / len(now) + 1e-9 * total
    added = foreseen - rest
    return bool(
        foreseen < (1 - FORESEEN) * total and added < max(by_chance, (alone - foreseen) / 4)
    )


def _features(values: Array, categorical: bool) -> Array:
    """A centred number, or indicators of the commonest labels."""
    if not categorical:
        centred: Array = values - values.mean(dtype=np.float64)
        return centred[:, None] / (float(centred.std()) or 1.0)
    labels, counts = np.unique(values, return_counts=True)
    return np.asarray(values[:, None] == labels[np.argsort(-counts)[:MOST_LEVELS]], np.float64)


def leaks(log: Dataset) -> list[str]:
    """A sentence on the columns that give away the action, and one on those for the reward."""
    encoder, decoder = log.spaces.observations, log.spaces.actions
    # A lone state is all that actions and rewards can depend on.
    lone = encoder.n_values == 1 and encoder.n_states is not None
    if not log.guessed or lone or encoder.width > MOST_COLUMNS:
        return []
    steps = log.transitions[_sample(log)]
    size = len(steps)
    parts = [Variable.of(p, not decoder.continuous) for p in steps.actions.reshape(size, -1).T]
    reward = Variable.of(steps.rewards, False)

    def shares(rows: Array, at: int) -> Array:
        column = Variable.of(rows[:, at], encoder.categorical[at])
        # A column that the action decides, such as `got_discount`, tells a part of it.
        action = max(max(column.explains(part), part.explains(column)) for part in parts)
        return np.array([action, column.explains(reward)])

    found: tuple[list[str], list[str]] = ([], [])
    for at in range(encoder.width):
        if (high := (now := shares(steps.observations, at)) >= (ACTION_SHARE, REWARD_SHARE)).any():
            high[1] &= not _is_state(log, at)  # A cost may truly follow from it.
            # What records the previous step says even more in the next row.
            for kind in np.flatnonzero(high & (now >= shares(steps.next_observations, at))):
                found[kind].append(repr(log.column_name(at)))
    endings = (
        f"action. {ADVICE}; if the logged policy is a rule on it, the log cannot compare actions.",
        f"reward. {ADVICE}, and keep what the reward truly follows from.",
    )
    return [
        f"{', '.join(names[:MOST_NAMES])} {'give' if names[1:] else 'gives'} away the {ending}"
        for names, ending in zip(found, endings, strict=True)
        if names
    ]
