"""Tells when policy iteration has come back to where it was."""

import hashlib
import math

from zoo_core import Stateful
from zoo_core.arrays import Array

SAME_LEVEL = 1e-4


class History(Stateful):
    """A fingerprint of each policy that was evaluated on one set of samples."""

    remembers = ("hashes", "levels")

    def __init__(self) -> None:
        self.hashes: list[str] = []
        self.levels: list[float] = []

    def __len__(self) -> int:
        return len(self.hashes)

    def add(self, choices: Array, level: float = 0.0) -> int | None:
        """Record a policy, and give the number of iterations since it last came, if it did.

        Where the next step depends on the values too, their size, `level`, must also be the same.
        """
        self.hashes.append(hashlib.sha256(choices.astype("u2").tobytes()).hexdigest())
        self.levels.append(level)
        for period in range(1, len(self)):
            same = self.hashes[-1 - period] == self.hashes[-1]
            if same and math.isclose(self.levels[-1 - period], level, rel_tol=SAME_LEVEL):
                return period
        return None
