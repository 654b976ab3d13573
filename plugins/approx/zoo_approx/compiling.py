"""Compiles functions of arrays with numba: on first use, and once for each machine.

numba's cache watches only the file of the function itself. After changing a `compilable` function
that another file calls, delete the caller's `__pycache__`.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

REORDERED = {"contract", "reassoc", "nsz"}
"""Sums may then use vector instructions. NaN still spreads."""

_waiting: list[tuple[Callable[..., Any], bool, bool]] = []


def compilable(function: Rule, exact: bool = False, checked: bool = True) -> Rule:
    """Let compiled code call this `function`. Called from Python, it stays plain Python.

    An `exact` one rounds as NumPy does. Unless it is `checked`, no index may be out of bounds.
    """
    _waiting.append((function, exact, checked))
    return function


@functools.cache
def compiled(
    function: Callable[..., Any], exact: bool = False, borrowing: bool = False
) -> Callable[..., Any]:
    """The `function` as machine code, with its indices checked. An `exact` one rounds as NumPy.

    Each new mix of dtypes and layouts compiles again, so keep to one. A `borrowing` function
    counts no references, so it can make no array, and its caller must keep the given ones alive.
    """
    import numba
    from numba.extending import register_jitable

    while _waiting:
        waiting, rounding, checked = _waiting.pop()
        register_jitable(boundscheck=checked, **{"fastmath": False} if rounding else {})(waiting)
    options: dict[str, Any] = {"boundscheck": True, "no_cfunc_wrapper": True}
    options |= {"fastmath": False if exact else REORDERED, "error_model": "numpy"}
    options |= {"_nrt": False} if borrowing else {}
    try:
        machine_code = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        _say_uncached("no folder for it can be written")
        machine_code = numba.njit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return machine_code(*arguments)
        except OSError as error:  # It is compiled by now, and only saving it failed.
            _say_uncached(error.strerror)
            return machine_code(*arguments)

    return call


@functools.cache
def _say_uncached(cause: str | None) -> None:
    logging.getLogger("zoo").warning(
        f"Cannot keep the compiled kernels ({cause}), so the next run compiles them again. "
        "NUMBA_CACHE_DIR names another folder."
    )
