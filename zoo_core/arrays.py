"""Array types, and the few array operations that every family needs."""

import contextlib
import functools
import math
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zoo_core.errors import InputError

__all__ = [
    "Array",
    "Rng",
    "Tree",
    "log_softmax",
    "masked",
    "one_hot",
    "require_memory",
    "sample_rows",
    "small_reward",
]

Array: TypeAlias = NDArray[Any]
Rng: TypeAlias = np.random.Generator
Tree: TypeAlias = Any
"""Dicts with text keys and lists, nested freely, over arrays, numbers, text and None."""
MOST_TILED = 2048
FEW = 12
"""Up to this many numbers, Python's own arithmetic is quicker than a call of NumPy."""
MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def masked(scores: Array, masks: Array | None) -> Array:
    """Scores with forbidden actions at minus infinity, ready for a maximum or a softmax."""
    return scores if masks is None else np.where(masks, scores, -np.inf)


def log_softmax(logits: Array) -> Array:
    """Log-probabilities along the last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


def one_hot(indices: Array, size: int) -> Array:
    """A row per index, with a one at that index."""
    rows = np.zeros((len(indices), size))
    rows[np.arange(len(indices)), indices] = 1.0
    return rows


def sample_rows(probabilities: Array, rng: Rng) -> Array:
    """One index per row, drawn in proportion to the row. A zero is never drawn."""
    cumulative = probabilities.cumsum(axis=1, dtype=np.float64)
    thresholds = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
    indices: Array = (cumulative > thresholds).argmax(axis=1)
    return indices


class Tiled(dict[int, list[Array]]):
    """Rows of constants, for a batch of the length that is looked up.

    A small batch gets them repeated, since broadcasting takes longer than its arithmetic.
    """

    def __init__(self, *rows: Array) -> None:
        self.rows = list(rows)

    def __missing__(self, count: int) -> list[Array]:
        if count * len(self.rows[0]) > MOST_TILED:
            return self.rows
        if len(self) == 8:
            self.clear()
        return self.setdefault(count, [row[None].repeat(count, 0) for row in self.rows])


def all_finite(numbers: Array) -> bool:
    """They, or their squares, are quicker to add up than to check."""
    total = sum(numbers.ravel().tolist()) if numbers.size <= FEW else np.vdot(numbers, numbers)
    return math.isfinite(total) or bool(np.isfinite(numbers).all())


def small_reward(rewards: Array) -> float:
    """A unit for tolerances. The largest reward may be a huge cost that only forbids an action."""
    sizes = np.unique(abs(rewards[rewards != 0]))
    return float(sizes[len(sizes) // 20]) if len(sizes) else 0.0


def require_memory(n_bytes: float, what: str) -> None:
    """Refuse, before allocating, what would not fit in memory."""
    total = memory_limit()
    if n_bytes > total:
        raise InputError(
            f"{what} would need {min(n_bytes, 1e300) / 1e9:.3g} GB of memory, "
            f"and this process may have {total / 1e9:.3g} GB."
        )


@functools.cache
def memory_limit() -> int:
    """The machine's memory, or less if a container or a scheduler such as SLURM says so."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for line in MEMBERSHIP.read_text("utf-8").splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        # A group is held to its ancestors' limits, and a container shows its own as the root.
        own = Path(group.lstrip("/"))
        for each in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((GROUPS / root / each / file).read_bytes()))
    return int(min(limits))
