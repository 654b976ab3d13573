"""Makes room in a guessed space for the observations that a log lacks, and reports on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Array
from zoo_core.experience import typical_number
from zoo_core.runs import counted
from zoo_core.spaces import Encoder, Labels, OptionalBox
from zoo_data.column import Column
from zoo_data.encoding import Replaced

MOST_NAMES = 6


def with_missing(
    space: Space[Any], pairs: Sequence[Sequence[Column]], going: Array
) -> tuple[Space[Any], list[str]]:
    """A space that takes the missing values of these columns, and a remark if there are any.

    A pair is a column and its next value, which counts only where the episode is `going` on.
    """
    optional = [
        np.any([now.empty.any(axis=0), *(each.empty[going].any(axis=0) for each in later)], axis=0)
        for now, *later in pairs
    ]
    lacking = [pair[0] for pair, each in zip(pairs, optional, strict=True) if each.any()]
    if not lacking:
        return space, []
    encoder, flagged, leaves = Encoder(space), np.concatenate(optional), list[Space[Any]]()
    parts = [part for now, *_ in pairs for part in now.values.reshape(len(going), -1).T]
    for leaf, block in encoder.value_layout:
        if not flagged[block].any():
            leaves.append(leaf.space)
        elif isinstance(leaf.space, spaces.Box):
            typical = np.array(list(map(typical_number, parts[block])))
            leaves.append(OptionalBox(leaf.space, flagged[block], typical))
        elif isinstance(leaf.space, Labels):
            leaves.append(Labels([*leaf.space.labels, None]))
        else:  # The states that a lone column numbers.
            states = np.unique(np.concatenate([each.values[~each.missing] for each in pairs[0]]))
            leaves.append(Labels([*map(int, states), None]))
    counts = [f"{each.name!r} ({counted(int(each.missing.sum()), 'row')})" for each in lacking]
    remark = f"Values are missing in {_listed(counts)}. The learner is told where."
    return encoder.with_leaves(leaves).space, [remark]


def on_stand_ins(replaced: Sequence[Replaced]) -> list[str]:
    """A remark on the cells that a policy has no place for, if there are any."""
    counts = [
        f"{each.name!r} ({counted(int(np.sum(each.missing | each.unknown)), 'row')})"
        for each in replaced
    ]
    remark = f"Typical values stand in for unknown or missing ones in {_listed(counts)}."
    return [remark] if counts else []


def _listed(things: Sequence[str]) -> str:
    more = len(things) - MOST_NAMES
    return ", ".join(things[:MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
