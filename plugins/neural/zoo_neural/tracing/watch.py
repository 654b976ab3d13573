"""Notices when a Python value that a function read has changed.

A trace holds only tensor operations, so every other value is frozen in it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

PLAIN = (bool, int, float, str, np.generic, type(None))


def same(one: object, other: object) -> bool:
    """The very object, or an equal number or text."""
    return one is other or (isinstance(one, PLAIN) and type(one) is type(other) and one == other)


class Watch:
    """Conditions that held when a function was traced."""

    def __init__(self) -> None:
        self._conditions: list[tuple[str, str]] = []
        self._values: dict[str, Any] = {"same": same}

    def require(self, name: str, condition: str, *values: Any) -> None:
        """Watch a condition, in which each `{}` stands for one of the values."""
        names = [f"v{len(self._values) + at}" for at in range(len(values))]
        self._values |= zip(names, values, strict=True)
        condition = condition.format(*names)
        if condition.endswith(f" is {names[-1]}") and isinstance(values[-1], PLAIN):
            condition += f" or same({condition.replace(' is ', ', ')})"
        self._conditions.append((name, condition))

    @functools.cached_property
    def change(self) -> Callable[[], str | None]:
        """Gives the name of something that has changed, if anything has.

        It runs before every call, and as one function it takes a sixth of the time of a loop.
        """
        tests = [f"  if not ({test}): return {name!r}" for name, test in self._conditions]
        handler = " except (LookupError, AttributeError) as error: return str(error)"
        exec("\n".join(["def change():", " try:", "  pass", *tests, handler]), self._values)
        return self._values["change"]  # type: ignore[no-any-return]
