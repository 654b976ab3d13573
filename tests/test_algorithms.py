"""Every installed algorithm passes the conformance kit, which also interrupts and resumes it."""

import pytest

from zoo_core.registry import registry
from zoo_core.testing import checks_for

REPEATS = ("same seed", "global generators", "resuming")
"""These train again. By default they take the first and the last sort of action."""


def marks(algorithm, check):
    between = any(check.name.endswith(f", {sort})") for sort in algorithm.actions[1:-1])
    # An algorithm's checks share their runs, so they stay on one worker.
    together = pytest.mark.xdist_group(algorithm.name)
    return [together, *[pytest.mark.thorough] * (between and check.name.startswith(REPEATS))]


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, id=f"{each.name}: {check}", marks=marks(each, check))
        for each in registry().algorithms.all()
        for check in checks_for(each)
    ],
)
def test_conformance(check):
    check()
