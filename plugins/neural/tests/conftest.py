import numpy as np
import pytest
from gymnasium import spaces

from zoo_core.spaces import Spaces
from zoo_neural import devices

ACTIONS = {
    "discrete": spaces.Discrete(4),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(3),
    "box": spaces.Box(-1, 1, (2,)),
    "mixed": spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3), spaces.MultiBinary(1)]),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=ACTIONS)
def any_spaces(request):
    return Spaces.of(spaces.Box(-9, 9, (5,)), ACTIONS[request.param])


@pytest.fixture(autouse=True)
def _leave_torch_as_it_was():
    yield
    devices.release()
