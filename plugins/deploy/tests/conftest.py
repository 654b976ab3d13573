"""Spaces, random observations and random networks for the export tests."""

import itertools

import numpy as np
import pytest

from zoo_core.functions import MLP


def draw_rows(encoder, count, rng):
    """Within the bounds, or around the one that exists; whole where the space's numbers are."""
    low = np.where(np.isfinite(encoder.low), encoder.low, np.minimum(encoder.high, 3) - 6)
    high = np.where(np.isfinite(encoder.high), encoder.high, low + 6)
    whole = np.concatenate([[leaf.integral] * leaf.width for leaf in encoder.leaves])
    numbers = rng.uniform(low, high + whole, (count, encoder.width))
    rows = np.where(whole, np.floor(numbers), numbers).astype(encoder.dtype)
    return encoder.encode_batch(encoder.decode_batch(rows))


def draw_network(encoder, outputs, inputs=None, activation="tanh"):
    rng, sizes = np.random.default_rng(0), [inputs or encoder.size, 16, 16, outputs]
    shapes = list(itertools.pairwise(sizes))
    weights = [rng.normal(0, 2 / shape[0] ** 0.5, shape).astype("f4") for shape in shapes]
    biases = [rng.normal(0, 0.1, size).astype("f4") for size in sizes[1:]]
    shift, scale = rng.random(encoder.size) / 2, rng.uniform(0.5, 2, encoder.size)
    return MLP(encoder, weights, biases, activation, shift, scale, clip=2.5)


@pytest.fixture(scope="session")
def random_rows():
    return draw_rows


@pytest.fixture(scope="session")
def network():
    return draw_network
