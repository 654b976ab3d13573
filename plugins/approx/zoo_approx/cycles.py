"""Tells when an iteration has come back to a policy that it had before."""

import hashlib
from collections.abc import Sequence

from zoo_core.arrays import Array


def policy_fingerprint(choices: Array) -> str:
    """A hash of a policy's actions, or of its rounded probabilities, in some fixed states."""
    return hashlib.sha256(choices.tobytes()).hexdigest()


def cycle_period(history: Sequence[object]) -> int | None:
    """How many entries ago the last one came before, if it did. 1 is a fixed point."""
    return next((n for n in range(1, len(history)) if history[-1 - n] == history[-1]), None)
