"""A tabular MDP from two arrays."""

import numpy as np

from zoo_core import InputError, TabularMDP
from zoo_core.model import Model

RUN, REPAIR = 0, 1


def machine(levels: int = 6, wear: float = 0.3, repair_cost: float = 1.0) -> TabularMDP:
    """A machine earns less as it wears. A repair costs a day and makes it new."""
    if levels < 2:
        raise InputError(f"levels is {levels}: a machine needs at least 2.")
    p, r = np.zeros((levels, 2, levels)), np.zeros((levels, 2))
    for level in range(levels):
        p[level, RUN, level] += 1 - wear
        p[level, RUN, min(level + 1, levels - 1)] += wear
    p[:, REPAIR, 0] = 1
    r[:, RUN], r[:, REPAIR] = np.linspace(1, 0, levels), -repair_cost
    mdp = TabularMDP(Model.from_arrays(p, r, initial=np.eye(levels)[0]))
    mdp.discount, mdp.max_episode_steps = 0.9, 100
    return mdp
