"""The conformance kit and pictures, for every algorithm that runs on a GPU. It needs one."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from tests.test_awkward import DOUBLES, SHIFTED, accepts, learn
from zoo_core.registry import registry
from zoo_core.testing import checks_for

ON_GPU = [
    replace(each, quick={**each.quick, "device": "cuda"})
    for each in registry().algorithms.all()
    if "cuda" in each.devices
]
PICTURE = spaces.Box(0, 255, (36, 36, 3), np.uint8)


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, id=f"{each.name}: {check}", marks=pytest.mark.xdist_group(each.name))
        for each in ON_GPU
        for check in checks_for(each)
    ],
)
def test_conformance(check):
    check()


@pytest.mark.parametrize("algorithm", ON_GPU, ids=lambda each: each.name)
def test_pictures_give_the_same_policy_twice(algorithm):
    pair = next(p for p in [(PICTURE, SHIFTED), (PICTURE, DOUBLES)] if accepts(algorithm, p))
    files = [learn(algorithm, pair).path / "policy.safetensors" for _ in range(2)]
    assert files[0].read_bytes() == files[1].read_bytes()
