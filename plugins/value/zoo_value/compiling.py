"""Compiles update rules when they are first called, so that describing one needs no numba.

numba's cache watches only the file of the rule itself. After changing a `compilable` function
that another file calls, delete this package's `__pycache__`.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from zoo_neural.kernels import kernel

Rule = TypeVar("Rule", bound=Callable[..., Any])

_waiting: list[tuple[Callable[..., Any], bool]] = []


def compilable(function: Rule, exact: bool = False) -> Rule:
    """Let compiled code call this function. Called from Python, it stays plain Python.

    An `exact` one rounds as NumPy does.
    """
    _waiting.append((function, exact))
    return function


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as machine code. Indices are checked, since features may be anyone's."""
    from numba.extending import register_jitable

    while _waiting:
        waiting, exact = _waiting.pop()
        register_jitable(boundscheck=True, **{"fastmath": False} if exact else {})(waiting)
    return kernel(function, check_indices=True)
