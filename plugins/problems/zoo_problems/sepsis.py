"""ICU-Sepsis (Choudhary, Gupta and Thomas 2024), from the file in the `icu-sepsis` package."""

import functools
from collections.abc import Mapping
from importlib import metadata

import numpy as np

from zoo_core import Policy, TabularMDP
from zoo_core.arrays import Array
from zoo_core.model import Model
from zoo_problems.tables import table_policy

DYNAMICS = "icu_sepsis/envs/assets/dynamics.npz"
DEATH, SURVIVAL = 713, 714


class IcuSepsis(TabularMDP):
    """An action is 5 * fluid level + vasopressor level. A value is a probability of survival."""

    discount = 1.0
    max_episode_steps = 500

    def __init__(self) -> None:
        super().__init__(_model())

    def policies(self) -> Mapping[str, Policy]:
        """What the clinicians in the records did."""
        return {"clinicians": table_policy(self.spaces, read("expert_policy"))}


def read(name: str) -> Array:
    """One array of the package's file. Importing the package would import the old `gym`."""
    with np.load(str(metadata.distribution("icu-sepsis").locate_file(DYNAMICS))) as file:
        return np.asarray(file[name])


@functools.cache
def _model() -> Model:
    probabilities = read("tx_mat")
    states = np.arange(len(probabilities))
    # The file's own rewards say the same, and take 100 MB.
    rewards = np.broadcast_to(states == SURVIVAL, probabilities.shape)
    return Model.from_arrays(probabilities, rewards, read("d_0"), states >= DEATH)
