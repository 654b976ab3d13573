"""Batch renormalisation against Algorithm 1 of Ioffe (2017), written in NumPy."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_core.spaces import Encoder
from zoo_neural.inputs import Inputs
from zoo_neural.renormalisation import BatchRenorm, Renormalised
from zoo_neural.settings import ReluSettings
from zoo_neural.tracing import Traced


def renormalised(x, weight, bias, running, warm, fixed=None):
    """The outputs, and the corrections, which are `fixed` for a derivative."""
    mean, std, running_std = x.mean(0), np.sqrt(x.var(0) + 1e-3), np.sqrt(running[1] + 1e-3)
    limited = (std / running_std).clip(1 / 3, 3), ((mean - running[0]) / running_std).clip(-5, 5)
    r, d = fixed or (limited if warm else (1, 0))
    return weight * ((x - mean) / std * r + d) + bias, (r, d)


def random_norm(rng, warmup):
    norm, (weight, bias) = BatchRenorm(3, warmup), rng.normal(size=(2, 3))
    norm.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)}, strict=False)
    return norm, weight, bias


def test_one_trace_follows_the_moments_and_ends_the_warm_up(rng, caplog):
    caplog.set_level("INFO", "zoo")
    (norm, weight, bias), running = random_norm(rng, 3), np.array([[0.0] * 3, [1.0] * 3])
    call = Traced(norm.forward, rng)
    for done in range(110):
        # Where the batch jumps, the corrections reach each of their four limits.
        jumps = done % 25 == 3
        x = rng.normal(*(([0.5, 100, -99], [1.5, 30, 0.1]) if jumps else (0, 1)), (16, 3))
        expected = renormalised(x, weight, bias, running, done >= 3)[0]
        assert call(x) == pytest.approx(expected, abs=1e-3)
        running += max(0.01, 1 / (done + 1)) * ([x.mean(0), x.var(0)] - running)
    assert "eager" not in caplog.text
    assert "traced again" not in caplog.text
    norm.eval()
    assert call(x) == pytest.approx(
        weight * (x - running[0]) / np.sqrt(running[1] + 1e-3) + bias, abs=1e-4
    )
    assert norm.batches == 110


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 9), st.booleans())
def test_the_gradient_passes_through_the_moments_and_not_the_corrections(seed, rows, warm):
    rng, running = np.random.default_rng(seed), ([0.0] * 3, np.ones(3))
    norm, weight, bias = random_norm(rng, 0 if warm else 1)
    x, upstream = rng.normal(rng.normal(0, 4, 3), [0.2, 1, 5], (2, rows, 3))
    fixed = renormalised(x, weight, bias, running, warm)[1]

    def total(flat):
        *x, weight, bias = flat.reshape(-1, 3)
        return (upstream * renormalised(np.array(x), weight, bias, running, warm, fixed)[0]).sum()

    at = np.vstack([x, weight, bias]).ravel()
    expected = [(total(at + step) - total(at - step)) / 2e-6 for step in 1e-6 * np.eye(len(at))]
    units = torch.tensor(x, requires_grad=True)
    found = torch.autograd.grad(
        norm.double()(units), [units, norm.weight, norm.bias], torch.tensor(upstream)
    )
    assert np.vstack(found).ravel() == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("constant", [0.0, 0.1, -37.3])
def test_a_constant_column_passes_no_rounding_errors_back(rng, constant):
    units = torch.tensor(rng.normal(size=(100, 3)), dtype=torch.float32)
    units[:, 0] = constant
    outputs = random_norm(rng, 1)[0](units.requires_grad_())
    (found,) = torch.autograd.grad(outputs, units, torch.tensor(rng.normal(size=(100, 3))))
    assert found.any(0).tolist() == [False, True, True]


def twins(rng):
    """Whose normalisation is far from where it starts."""
    shape, inputs = ReluSettings(hidden=(8, 8), compiled=False), Inputs(Encoder(Box(-9, 9, (3,))))
    network = Renormalised(shape, inputs, 1, rng, warmup=99, actions=2, members=2)
    network.values = network.values + rng.normal(0, 0.3, len(network.values))
    network.statistics = {n: rng.uniform(0.2, 2, a.shape) for n, a in network.statistics.items()}
    return network


def test_a_frozen_copy_is_a_plain_mlp_with_the_running_moments(rng):
    network, rows = twins(rng), rng.normal(2, 3, (9, 5)).astype(np.float32)
    before, frozen = network.statistics, network.function(3.0, 1.0, member=1)
    expected = 3 * network(rows[:, :3], rows[:, 3:])[1] + 1
    np.testing.assert_equal(network.statistics, before)
    network(torch.tensor(rows[:, :3]), torch.tensor(rows[:, 3:]))
    for matrix, bias in zip(frozen.weights, frozen.biases, strict=True):
        rows = np.maximum(outputs := rows @ matrix + bias, 0)
    assert outputs == pytest.approx(expected, abs=1e-4)


def test_an_adopted_network_gives_the_saved_outputs_in_both_modes(rng):
    saved, network = twins(rng), twins(rng)
    batch = np.hsplit(rng.normal(2, 3, (32, 5)).astype(np.float32), [3])
    assert all(network.adopt(saved.function(member=at), member=at) for at in range(2))
    network.calibrate(*batch)
    assert network(*batch) == pytest.approx(saved(*batch), abs=1e-4)
    assert network(*map(torch.tensor, batch)).detach().numpy() == pytest.approx(
        saved(*batch), abs=1e-3
    )
