"""Takes out of a log what few of its episodes hold, before any learner or plugin sees it.

The sentences here go into the run's summary, which is shared too: they name columns, and never
a label, a value or a count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from zoo_core.arrays import Array
from zoo_core.errors import InputError
from zoo_core.experience.dataset import Dataset
from zoo_core.experience.sharing import (
    THRESHOLD,
    episodes_in,
    reached_range,
    round_inwards,
    round_up,
)
from zoo_core.experience.typical import typical_value
from zoo_core.spaces.decoder import Decoder
from zoo_core.spaces.description import InnerBox
from zoo_core.spaces.encoder import Encoder
from zoo_core.spaces.labels import Labels
from zoo_core.spaces.leaves import Leaf
from zoo_core.spaces.missing import OptionalBox
from zoo_core.spaces.pair import Spaces

PROMINENT = 0.05
"""The share of a log from which something is taken to matter to the policy, however rare."""
MOST_CLIPPED = 0.2
"""The share of the logged actions that narrower bounds may leave out."""
MOST_NAMES = 5


@dataclass
class Pooling:
    """Decides, from the training episodes, what a policy can do without."""

    training: Dataset
    threshold: int
    pooled: list[str] = field(default_factory=list)
    """What was taken out, in words."""
    kept: list[str] = field(default_factory=list)
    """What the policy needs, though few episodes hold it."""
    _blank: list[int] = field(default_factory=list)
    """The values for which too few episodes have a number."""

    @property
    def applies(self) -> bool:
        """With fewer episodes than the threshold, nothing at all would be left."""
        return 1 < self.threshold <= self.training.n_groups

    def spaces(self, declared: bool) -> Spaces:
        """The policy's spaces. Those that an MDP declares say nothing of the log."""
        log = self.training
        own = spaces = log.spaces
        if not declared:
            spaces = Spaces(self._observations(), self._actions() if self.applies else own.actions)
        if self.applies and spaces.observations.n_states is not None:
            rows = own.observations.in_terms_of(spaces.observations, log.transitions.observations)
            distinct, states = np.unique(spaces.observations.indices(rows), return_inverse=True)
            if self._has_rare(states, len(distinct)):
                self.kept.append("states of its table")
        return spaces

    def log(self, whole: Dataset, spaces: Spaces) -> Dataset:
        """A log in those spaces. The reader's remarks count single episodes, so they go."""
        if not self.applies:
            return recode(whole, spaces)
        notes = {key: value for key, value in whole.notes.items() if key != "remarks"}
        return replace(recode(whole, spaces), notes=notes | {THRESHOLD: self.threshold})

    def without_outliers(self, log: Dataset) -> Dataset:
        """Numbers that a wide gap parts from the rest are moved to its near end.

        They would show in any range or mean. Where episodes go far step by step there is no gap,
        so what a few of them explored is still learned from.
        """
        encoder, steps = log.spaces.observations, log.transitions
        if not self.applies or encoder.n_states is not None or encoder.image_shape:
            return log
        both = (steps.observations, steps.next_observations)
        low, high = reached_range(steps.observations, log.group_starts, self.threshold)
        # Where no two episodes overlap, the ends cross.
        low, high = np.minimum(low, high), np.maximum(low, high)
        gaps = np.where(high > low, high - low, 1.0)
        bottom, top = np.minimum(*(a.min(0) for a in both)), np.maximum(*(a.max(0) for a in both))
        far = ((bottom < low - gaps) | (top > high + gaps)) & ~encoder.categorical
        limits: dict[int, tuple[float, float]] = {}
        for at in encoder.value_columns[self._blank].tolist():
            limits |= {at: (0, 0), encoder.flags[at]: (1, 1)}
            far[at] = False
        for at in np.flatnonzero(far).tolist():
            values = np.stack([each[:, at] for each in both]).astype(np.float64)
            floor = -_ceiling(-values, -low[at], gaps[at])
            ceiling = _ceiling(values, high[at], gaps[at])
            beyond = np.asarray(((values < floor) | (values > ceiling)).any(axis=0))
            if self._is_prominent(beyond):
                self.kept.append(f"outlying values of {log.column_name(at)}")
            elif beyond.any():
                self.pooled.append(f"outlying values of {log.column_name(at)}")
                limits[at] = (floor, ceiling)
        if not limits:
            return log
        rows, successors = (each.copy() for each in both)
        for at, limit in limits.items():
            for each in (rows, successors):
                each[:, at] = each[:, at].clip(*limit)
        clipped = replace(steps, observations=rows, next_observations=successors)
        return replace(log, transitions=clipped)

    def notes(self) -> list[str]:
        """Sentences for the summary."""
        few = f"fewer than {self.threshold} episodes"
        if self.threshold > self.training.n_groups:
            return [
                f"All that this run holds rests on {few}, so nothing was pooled. Share its files "
                "only as you would the log."
            ]
        notes = []
        if self.pooled:
            notes.append(
                f"Pooled, so that the policy holds nothing from {few} (--min-episodes): "
                f"{_listed(self.pooled)}."
            )
        if self.kept:
            notes.append(
                f"Kept, though from {few}, as the policy needs them: {_listed(self.kept)}."
            )
        return notes

    def _observations(self) -> Encoder:
        """With what is rare pooled; and for a table's columns, with stand-ins."""
        log, own = self.training, self.training.spaces.observations
        if own.image_shape:
            return own
        guessed = log.guessed or bool(own.flags)
        leaves, stand_ins = list[Space[Any]](), np.zeros(own.n_values)
        for (leaf, values), block in zip(own.value_layout, own.blocks, strict=True):
            if guessed:
                typical = [typical_value(log, block.start + at) for at in range(leaf.n_values)]
                stand_ins[values] = np.rint(typical) if leaf.integral else typical
            if isinstance(leaf.space, OptionalBox):
                leaves.append(self._optional(leaf.space, values.start, stand_ins[values]))
            else:
                leaves.append(space := self._categories(leaf, block.start))
                if isinstance(space, Labels) and space.rest is not None:
                    stand_ins[values] = space.rest
        return Encoder(own.with_leaves(leaves).space, stand_ins=stand_ins if guessed else None)

    def _optional(self, space: OptionalBox, first: int, typical: Array) -> Box:
        """Without the flags that few episodes raise. It zeroes `typical` values that few have."""
        log, encoder = self.training, self.training.spaces.observations
        optional = space.optional.copy()
        for at in np.flatnonzero(optional & self.applies).tolist():
            column = int(encoder.value_columns[first + at])
            missing = encoder.missing(log.transitions.observations, column)
            name = log.column_name(column)
            if self._pools(missing, f"missing values of {name}"):
                optional[at] = False
            elif encoder.n_states is None and self._pools(~missing, f"the few values of {name}"):
                self._blank.append(first + at)
                typical[at] = 0
        box = Box(space.low, space.high, dtype=space.low.dtype.type)
        return OptionalBox(box, optional, typical) if optional.any() else box

    def _pools(self, steps: Array, what: str) -> bool:
        """Whether these steps are in too few episodes to keep. Notes it if they are in few."""
        if np.logical_or.reduceat(steps, self.training.group_starts).sum() >= self.threshold:
            return False
        needed = self._is_prominent(steps)
        (self.kept if needed else self.pooled).append(what)
        return not needed

    def _is_prominent(self, steps: Array) -> bool:
        episodes = np.logical_or.reduceat(steps, self.training.group_starts)
        return bool(min(steps.mean(), episodes.mean()) >= PROMINENT)

    def _categories(self, leaf: Leaf, column: int) -> Space[Any]:
        """Labels with the rare ones pooled; any other space as it is."""
        if not (self.applies and isinstance(leaf.space, Labels | Discrete)):
            return leaf.space
        log, size, name = self.training, int(leaf.high[0]) + 1, self.training.column_name(column)
        now = log.transitions.observations[:, column].astype(np.int64)
        then = log.transitions.next_observations[:, column].astype(np.int64)
        episodes = episodes_in(np.append(now, then), np.tile(log.group_numbers(), 2), size)
        rare, present = episodes < self.threshold, episodes > 0
        if isinstance(leaf.space, Discrete):
            # Whole numbers that fill their range number states. Scattered ones are codes.
            # The ends of the range may be those of a held-out episode.
            telling = (rare & present).any() or rare[-1] or (rare[0] and leaf.start[0] < 0)
            if present.mean() >= 0.5 or not telling or "columns" not in log.notes:
                return leaf.space
        elif not rare.any() or leaf.space.rest is not None:
            return leaf.space
        rows = np.bincount(now, minlength=size)
        shares = rows * rare / len(now)
        prominent = (shares >= PROMINENT) & (rows >= self.threshold)
        tabular = log.spaces.observations.n_states is not None
        needed = np.zeros(size, bool)
        if tabular and (now != then).any() and (shares > 0).sum() > 1 and shares.sum() > PROMINENT:
            # Episodes pass through these states, and joining them would break the dynamics.
            if isinstance(leaf.space, Discrete):
                return leaf.space
            needed = rare & present
        elif prominent.sum() > 1 and shares[prominent].sum() > 0.5:
            needed = prominent  # Pooling would blank the column.
        if needed.any():
            self.kept.append(f"labels of {name}")
        if not (rare & ~needed).any():
            return leaf.space
        self.pooled.append(f"rare labels of {name}")
        labels = leaf.categories()
        text = isinstance(leaf.space, Labels) and leaf.space.is_text
        return _with_rest([*compress(labels, ~rare | needed)], text)

    def _actions(self) -> Decoder:
        """Choices stay. Bounds that are the log's extremes become what enough episodes reach."""
        log = self.training
        decoder = log.spaces.actions
        actions = log.transitions.actions.reshape(len(log), -1)
        if not decoder.continuous:
            if any(map(self._has_rare, decoder.split(actions)[0].T, decoder.sizes)):
                self.kept.append("rare actions")
            return decoder
        declared = decoder.nested or not log.notes.get("columns")
        if declared or decoder.sort != "continuous" or decoder.leaf.integral:
            return decoder
        leaf, ends = decoder.leaf, reached_range(actions, log.group_starts, self.threshold)
        inner = round_inwards(*(decoder.centre + decoder.radius * end for end in ends))
        low = np.where(ends[0] > -1 + 1e-6, inner[0], leaf.low)
        high = np.where(ends[1] < 1 - 1e-6, inner[1], leaf.high)
        values = decoder.centre + decoder.radius * actions
        slack = 1e-6 * decoder.radius
        clipped = ((values < low - slack) | (values > high + slack)).mean(axis=0)
        needed = ((clipped > MOST_CLIPPED) | (low >= high)) & (decoder.radius > 0)
        if needed.any():
            self.kept.append("the bounds of the action")
        low, high = np.where(needed, leaf.low, low), np.where(needed, leaf.high, high)
        if np.array_equal([low, high], [leaf.low, leaf.high]):
            return decoder
        self.pooled.append("the most extreme actions")
        low, high = (end.reshape(leaf.shape).astype(leaf.dtype) for end in (low, high))
        return Decoder(InnerBox(low, high, dtype=leaf.dtype.type))

    def _has_rare(self, cells: Array, size: int) -> bool:
        episodes = episodes_in(cells, self.training.group_numbers(), size)
        return bool((episodes < self.threshold).any())


def recode(log: Dataset, spaces: Spaces) -> Dataset:
    """A log in the spaces that pooling made of its own, or of those of a log like it."""
    own, steps = log.spaces, log.transitions[:]
    if spaces == own:
        return log if spaces is own else replace(log, spaces=spaces)
    encoder, old, new = own.observations, own.actions, spaces.actions
    pairs = zip(encoder.leaves, spaces.observations.leaves, strict=False)
    fits = len(encoder.leaves) == len(spaces.observations.leaves) and all(
        a.path == b.path and (a.space == b.space or _takes(b, a)) for a, b in pairs
    )
    narrowed = isinstance(new.space, InnerBox) and old.continuous and old.width == new.width
    if not fits or not (old == new or narrowed):
        raise InputError(f"The dataset has {own}, and is used with {spaces}.")
    steps.observations = encoder.in_terms_of(spaces.observations, steps.observations)
    steps.next_observations = encoder.in_terms_of(spaces.observations, steps.next_observations)
    if old != new:
        values = old.centre + old.radius * steps.actions
        steps.actions = new.encode_batch(values.reshape(len(values), *new.leaf.shape))
        if steps.propensities is not None:  # They are densities over learner actions.
            varies = (old.radius > 0) & (new.radius > 0)
            stretch = np.prod(new.radius[varies] / old.radius[varies])
            steps.propensities = steps.propensities * stretch
    return replace(log, transitions=steps, spaces=spaces)


def _takes(new: Leaf, old: Leaf) -> bool:
    """Whether a leaf has a position or a stand-in for each of another's values."""
    if isinstance(new.space, Labels | Discrete) and isinstance(old.space, Labels | Discrete):
        return -1 not in map(new.position, old.categories())
    if not (isinstance(new.space, Box) and isinstance(old.space, Box)) or new.stand_ins is None:
        return False
    return Box.__eq__(new.space, old.space)


def _with_rest(labels: list[Any], text: bool) -> Labels:
    """The stand-in has the labels' type, so that a column of them has one type."""
    stand_in: Any = "(other)" if text else -1
    while stand_in in labels:
        stand_in += "_" if text else -1
    return Labels([*labels, stand_in], rest=len(labels))


def _ceiling(values: Array, high: float, gap: float) -> float:
    """A round number in the first gap above `high` that is wider than `gap`, if there is one."""
    tail = np.append(high, np.sort(values[values > high]))
    wide = np.flatnonzero(np.diff(tail) > gap)
    return -float(round_up(-tail[wide[0]] - gap, gap, 1)) if len(wide) else np.inf


def _listed(things: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(things))
    more = len(distinct) - MOST_NAMES
    return ", ".join(distinct[:MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
