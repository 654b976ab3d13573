"""Every installed algorithm passes the conformance kit, which also interrupts and resumes it."""

import pytest

from zoo_core.registry import registry
from zoo_core.testing import checks_for


@pytest.mark.parametrize(
    "check",
    [
        # An algorithm's checks share their runs, so they stay on one worker.
        pytest.param(check, id=f"{each.name}: {check}", marks=pytest.mark.xdist_group(each.name))
        for each in registry().algorithms.all()
        for check in checks_for(each)
    ],
)
def test_conformance(check):
    check()
