"""Compiles update rules when they are first called, so that describing one needs no numba.

numba's cache watches only the file of the rule itself. After changing a `compilable` function
that another file calls, delete this package's `__pycache__`.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from zoo_neural.kernels import kernel

Rule = TypeVar("Rule", bound=Callable[..., Any])

_waiting: list[Callable[..., Any]] = []


def compilable(function: Rule) -> Rule:
    """Let compiled code call this function. Called from Python, it stays plain Python."""
    _waiting.append(function)
    return function


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as machine code. Indices are checked, since features may be anyone's."""
    from numba.extending import register_jitable

    while _waiting:
        register_jitable(boundscheck=True)(_waiting.pop())
    return kernel(function, check_indices=True)
