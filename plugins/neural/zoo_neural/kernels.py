"""Compiles a function of arrays with numba: on first use, and once for each machine."""

import functools
import logging
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

__all__ = ["kernel"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

OPTIONS: dict[str, Any] = {
    # Sums may be reordered, which lets them use vector instructions. NaN still spreads.
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(
    function: Callable[Arguments, Result], check_indices: bool = False
) -> Callable[Arguments, Result]:
    """Compile a function of arrays and numbers when it is first called.

    Each new mix of dtypes and layouts compiles again, so keep to one. Unless
    `check_indices`, the caller must make sure that every index is within its array.
    """
    options = OPTIONS | ({"boundscheck": True} if check_indices else {})

    @functools.cache
    def compiled() -> Any:
        import numba

        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
            _say_uncached("no folder for it can be written")
            return numba.njit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return compiled()(*arguments)
        except OSError as error:  # It is compiled by now, and only saving it failed.
            _say_uncached(error.strerror)
            return compiled()(*arguments)

    return cast(Callable[Arguments, Result], call)


@functools.cache
def _say_uncached(cause: str | None) -> None:
    logging.getLogger("zoo").warning(
        f"Cannot keep the compiled kernels ({cause}), so the next run compiles them again. "
        "NUMBA_CACHE_DIR names another folder."
    )
