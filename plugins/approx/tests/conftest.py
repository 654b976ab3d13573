import numpy as np
import pytest

from zoo_core import save_policy
from zoo_core.policies import GreedyPolicy
from zoo_core.runs.policy_file import read_policy


@pytest.fixture(scope="session")
def sample():
    def rows(spaces, count, seed=0):
        encoder = spaces.observations
        encoder.space.seed(seed)
        return np.concatenate([encoder.encode(encoder.space.sample()) for _ in range(count)])

    return rows


@pytest.fixture
def reloaded(tmp_path):
    """A function after a trip through a policy file."""

    def trip(function, spaces, **code):
        save_policy(GreedyPolicy(spaces, function), tmp_path / "policy.safetensors")
        return read_policy(tmp_path / "policy.safetensors", code).scores

    return trip
