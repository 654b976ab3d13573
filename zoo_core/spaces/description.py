"""Gymnasium spaces as plain trees, for policy files."""

import math
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Tree
from zoo_core.spaces.labels import Labels
from zoo_core.spaces.missing import OptionalBox
from zoo_core.storage.parts import Part

MAX_WIDTH = 10**8


class SpacePart(Part):
    """A part that is built from one space, and stored as that space."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space

    def fields(self) -> dict[str, Any]:
        """The space, as a tree."""
        return describe(self.space)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `fields`."""
        return cls(rebuild(fields))


def describe(space: Space[Any]) -> dict[str, Tree]:
    """A tree from which `rebuild` makes an equal space."""
    match space:
        case OptionalBox():
            box = {"type": "box", "low": space.low, "high": space.high}
            entries = {"optional": space.optional, "typical": space.typical}
            return {"type": "optional-box", "box": box, **entries}
        case spaces.Box():
            inner = {"inner": True} if isinstance(space, InnerBox) else {}
            return {"type": "box", "low": space.low, "high": space.high, **inner}
        case spaces.Discrete():
            tree = {"type": "discrete", "n": int(space.n), "start": int(space.start)}
            return tree if space.dtype == np.int64 else tree | {"dtype": str(space.dtype)}
        case spaces.MultiDiscrete():
            return {"type": "multi-discrete", "n": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "multi-binary", "n": np.asarray(space.n).tolist()}
        case Labels():
            pooled = {} if space.rest is None else {"rest": space.rest}
            return {"type": "labels", "labels": space.labels, **pooled}
        case spaces.Tuple():
            return {"type": "tuple", "items": [describe(item) for item in space.spaces]}
        case spaces.Dict():
            items = [describe(item) for item in space.spaces.values()]
            return {"type": "dict", "keys": list(space.spaces), "items": items}
    raise TypeError(f"{space} cannot be described")


def rebuild(tree: dict[str, Tree]) -> Space[Any]:
    """The inverse of `describe`."""
    match tree["type"]:
        case "box":
            box = InnerBox if tree.get("inner") else spaces.Box
            return box(tree["low"], tree["high"], dtype=tree["low"].dtype)
        case "optional-box":
            numbers: Any = rebuild(tree["box"])
            return OptionalBox(numbers, tree["optional"], tree["typical"])
        case "discrete":
            return spaces.Discrete(tree["n"], start=tree["start"], dtype=tree.get("dtype", "int64"))
        case "multi-discrete":
            return spaces.MultiDiscrete(tree["n"], dtype=tree["n"].dtype, start=tree["start"])
        case "multi-binary":
            if math.prod(np.atleast_1d(tree["n"]).tolist()) > MAX_WIDTH:
                raise ValueError(f"a space claims more than {MAX_WIDTH:,} numbers")
            return spaces.MultiBinary(tree["n"])
        case "labels":
            return Labels(tree["labels"], tree.get("rest"))
        case "tuple":
            return spaces.Tuple([rebuild(item) for item in tree["items"]])
        case "dict":
            keys, items = map(_key, tree["keys"]), map(rebuild, tree["items"])
            return spaces.Dict(list(zip(keys, items, strict=True)))
    raise ValueError(f"unknown space type {tree['type']!r}")


def _key(stored: Tree) -> Any:
    """A tuple is stored as a list."""
    return tuple(map(_key, stored)) if isinstance(stored, list) else stored


class InnerBox(spaces.Box):
    """The range that enough episodes of a log reach. A few logged values lie beyond it."""
