"""The names of a row's columns, and which column of one layout is which of another."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space

from zoo_core.errors import InputError
from zoo_core.spaces.encoder import Encoder

OBSERVATION, ACTION = "observations?|obs|states?|s", "actions?|act|a"
"""Stems that name nothing: `obs_3` says only where a column lies."""
PREFIX = re.compile(r"(?:observations?|obs|states?)[_.]", re.IGNORECASE)


def key_names(encoder: Encoder) -> list[str]:
    """A name for each value, such as `arm.angle` or `position_0`; none without a Dict."""
    if not any(isinstance(key, str) for leaf in encoder.leaves for key in leaf.path):
        return []
    stems = ((".".join(map(str, leaf.path)), leaf.n_values) for leaf in encoder.leaves)
    return [f"{stem}_{at}" if width > 1 else stem for stem, width in stems for at in range(width)]


def row_names(encoder: Encoder, names: Sequence[str] = ()) -> list[str]:
    """A name for each column of a row, from `names` if there is one for each value."""
    if len(names) != encoder.n_values:
        names = [
            leaf.name + (f"[{at}]" if leaf.n_values > 1 else "")
            for leaf in encoder.leaves
            for at in range(leaf.n_values)
        ]
    named = dict(zip(encoder.value_columns.tolist(), names, strict=True))
    named |= {flag: f"{named[column]} is missing" for column, flag in encoder.flags.items()}
    return [named[column] for column in range(encoder.width)]


def keyed_space(names: Sequence[str], columns: Sequence[Space[Any]]) -> Dict:
    """The Dict that has these `key_names`, nested and with vectors where its order allows it."""
    flat = list(zip(names, columns, strict=True))
    nested = Dict()
    for stem, run in itertools.groupby(flat, lambda item: re.sub(r"_\d+$", "", item[0])):
        items = dict(run)
        boxes = [each for each in items.values() if isinstance(each, Box) and not each.shape]
        if len(boxes) > 1 and list(items) == [f"{stem}_{at}" for at in range(len(boxes))]:
            low, high = np.array([(box.low, box.high) for box in boxes]).T
            items = {stem: Box(low, high, dtype=low.dtype.type)}
        for name, space in items.items():
            *parents, last = name.split(".")
            branch: Space[Any] = nested
            for parent in parents:
                if isinstance(branch, Dict):
                    branch = branch.spaces.setdefault(parent, Dict())
            if isinstance(branch, Dict):
                branch[last] = space
    return nested if key_names(Encoder(nested)) == list(names) else Dict(flat)


def match_encoders(
    wanted: Encoder,
    offered: Encoder,
    wanted_names: Sequence[str] = (),
    offered_names: Sequence[str] = (),
    subset: bool = False,
) -> list[int] | None:
    """`match_columns`, by a Dict's keys or else a log's names. Only `subset` leaves some over."""
    own, other = (
        key_names(encoder) or (names if len(names) == encoder.n_values else ())
        for encoder, names in ((wanted, wanted_names), (offered, offered_names))
    )
    columns = match_columns(own, other)
    if wanted.n_values != offered.n_values and not (subset and own and other and columns):
        spare = [name for at, name in enumerate(other) if at not in columns] if columns else []
        such = f" ({_listed(spare)} too)" if spare and own else ""
        raise InputError(f"it needs {wanted.n_values} values and is given {offered.n_values}{such}")
    if (grids := _grids(offered)) and (lacking := _grids(wanted) - grids):
        raise InputError(f"it needs the shape {min(lacking)} and is given {min(grids)}")
    return columns


def match_columns(
    wanted: Sequence[str], offered: Sequence[str], stems: str = OBSERVATION
) -> list[int] | None:
    """The position of each wanted column among the offered ones, or None for the same positions.

    A side without names is empty. Where names match, offered columns may be left over.
    """
    if wanted and (found := _by_name(wanted, offered)):
        return None if found == list(range(len(offered))) else found
    own, other = _by_number(wanted, stems), _by_number(offered, stems)
    if wanted and offered and not (own or other):
        lacking = [name for name in wanted if _by_name([name], offered) is None]
        spare = [name for name in offered if _by_name([name], wanted) is None]
        raise InputError(
            f"it needs {_listed(lacking or wanted)} and is given {_listed(spare or offered)}. "
            "These are matched by name, so give both the same names"
        )
    same = list(range(len(own or other)))
    own, other = own or same, other or same
    if own == other or len(own) != len(other):
        return None
    return [at for _, at in sorted(zip(own, other, strict=True))]


def loose(name: str) -> str:
    """A name without the case and punctuation that people vary."""
    return re.sub(r"[\s_.\-\[\]]+", "_", name.casefold()).strip("_")


def _by_name(wanted: Sequence[str], offered: Sequence[str]) -> list[int] | None:
    """Under the strictest spelling that finds each name once."""
    for own, other in zip(_spellings(wanted), _spellings(offered), strict=True):
        for names, others in itertools.product(own, other):
            counts, positions = Counter(others), {name: at for at, name in enumerate(others)}
            if len(set(names)) == len(names) and all(counts[name] == 1 for name in names):
                return [positions[name] for name in names]
    return None


def _spellings(names: Sequence[str]) -> list[list[list[str]]]:
    """As written, loosely, and with `x_0` for a lone `x`; each also without a prefix `obs_`."""
    written = [list(names)]
    if all(map(PREFIX.match, names)):
        written.append([PREFIX.sub("", name, count=1) for name in names])
    folded = [list(map(loose, each)) for each in written]
    return [written, folded, [_lone_parts(each) for each in folded]]


def _lone_parts(names: list[str]) -> list[str]:
    present = set(names)
    return [name if f"{name[:-1]}1" in present else name.removesuffix("_0") for name in names]


def _by_number(names: Sequence[str], stems: str) -> list[int]:
    """The positions of `obs_0`, `obs_1` and so on; none if the names say more than a number."""
    parts = [found for name in names if (found := re.fullmatch(rf"({stems})_?(\d*)", loose(name)))]
    if len(parts) < len(names) or len({part[1] for part in parts}) > 1:
        return []
    return sorted(range(len(parts)), key=lambda at: int(parts[at][2] or 0))


def _grids(encoder: Encoder) -> set[tuple[int, ...]]:
    """Shapes with several axes. Another, such as channels first, orders the numbers anew."""
    shapes = (tuple(side for side in leaf.shape if side > 1) for leaf in encoder.leaves)
    return {shape for shape in shapes if len(shape) > 1}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:6])) + (", ..." if len(names) > 6 else "")
