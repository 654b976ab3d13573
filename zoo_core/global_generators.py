"""The random generators that a whole process shares."""

import random
import sys

import numpy as np


def global_generators() -> dict[str, object]:
    """The state of each generator that a whole process shares, to see whether code used one."""
    _, keys, position, *_ = np.random.get_state()
    torch = sys.modules.get("torch")
    return {
        "random": random.getstate(),
        "numpy.random": (np.asarray(keys).tobytes(), position),
        "torch": torch and torch.get_rng_state().numpy().tobytes(),
    }
