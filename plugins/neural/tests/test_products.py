"""The kernels' own matrix products give NumPy's, at every edge of a tile."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_neural.kernels import products

GUARD = 7.0


@numba.njit
def multiply(left, right, bias, sums):
    products.multiply(left, right, bias, sums)


@numba.njit
def multiply_turned(left, right, sums):
    products.multiply_turned(left, right, sums)


def check(count, depth, width, form):
    rng = np.random.default_rng([count, depth, width])
    left, right, bias = (
        rng.standard_normal(shape, np.float32) for shape in ((count, depth), (depth, width), width)
    )
    room = np.full(count * width + 200, GUARD, np.float32)
    sums, expected = room[100:-100].reshape(count, width), left.astype(float) @ right
    sums[:] = np.nan
    if form == "turned":
        multiply_turned(left, right.T.copy(), sums)
    elif form == "bias":
        multiply(left, right, bias, sums)
        expected += bias
    else:
        multiply(np.asfortranarray(left), right, bias[:0], sums)
    np.testing.assert_allclose(sums, expected, rtol=0, atol=1e-6 * (1 + depth))
    assert (room[:100] == GUARD).all()
    assert (room[-100:] == GUARD).all()


FORMS = ["turned", "bias", "transposed"]


@given(st.integers(0, 14), st.integers(1, 20), st.sampled_from(FORMS))
def test_every_small_shape(count, depth, form):
    for width in range(1, 2 * products.COLUMNS + 2):
        check(count, depth, width, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [256, 257])
def test_both_sides_of_the_change_to_blas(count, form):
    check(count, 256, products.MOST_WORK // 256**2, form)


def test_the_passes_also_run_as_plain_python():
    code = """
import numpy as np
from zoo_neural.layout import Layout
from zoo_neural.passes import Passes
passes = Passes(Layout([2, 20, 1], "relu"), np.ones(81, "f4"))
outputs, record = passes.forward(np.ones((9, 2)))
print(outputs.sum(), passes.input_gradients(record, np.ones((9, 1))).sum())
"""
    plain = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=plain, text=True)
    assert printed.split() == [str(9 * 61.0), str(9 * 2 * 20.0)]
