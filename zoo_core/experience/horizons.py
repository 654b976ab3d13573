"""How far into the future a value looks."""

import math

LEAST_UNDISCOUNTED = 1000
"""With no discount, a value has room for the rewards of at least this many steps."""


def effective_horizon(discount: float, longest: int = 0, termination_rate: float = 0.0) -> float:
    """Σ γ^t: the number of rewards that a value adds up, in effect.

    With no discount, that is the `longest` episode, or ten times the mean wait for a termination,
    since records and time limits cut episodes short.
    """
    if discount < 1:
        return 1 / (1 - discount)
    return max(LEAST_UNDISCOUNTED, longest, 10 / termination_rate if termination_rate else 0)


def steps_to_forget(discount: float, share: float) -> int | None:
    """The least K with γ^K ≤ `share`, or None with no discount."""
    if discount == 1:
        return None
    return math.ceil(math.log(share) / math.log(discount)) if discount else 1
