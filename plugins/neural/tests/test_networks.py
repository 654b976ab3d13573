"""Networks of every sort act, learn, freeze and come back as the same function."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from zoo_core import InputError, load_policy, save_policy
from zoo_core.functions import MLP, Table
from zoo_core.policies import GreedyPolicy
from zoo_core.settings import validate
from zoo_core.spaces import Encoder, Spaces
from zoo_neural.adam import Adam
from zoo_neural.inputs import Inputs
from zoo_neural.losses import SquaredError
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings


class Mine(nn.Module):
    """Has all that makes a module awkward: buffers, and frozen and lazy parameters."""

    def __init__(self, shape):
        super().__init__()
        self.register_buffer("noise", torch.randn(shape))
        self.frozen = nn.Parameter(torch.rand(shape), requires_grad=False)
        self.layers = nn.Sequential(nn.Flatten(), nn.LazyLinear(6), nn.BatchNorm1d(6))

    def forward(self, inputs):
        return self.layers(inputs * self.frozen + self.noise)


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


VECTOR = spaces.Box(1000, 1001, (3,))
SORTS = {
    "mlp": (VECTOR, {}),
    "torch": (VECTOR, {"compiled": False}),
    "layer norm": (VECTOR, {"activation": "layer-norm-relu"}),
    "linear": (VECTOR, {"hidden": []}),
    "mixed": (spaces.Dict(a=spaces.Discrete(3, start=-1), b=VECTOR), {}),
    "features": (spaces.Discrete(4), {"hidden": []}),
    "large picture": (picture(38, 36, 3), {}),
    "channels first": (picture(2, 16, 17), {}),
    "stacked frames": (picture(2, 5, 6, 3), {}),
    "grey": (picture(2, 5), {}),
    "own module": (VECTOR, {"network": Mine}),
    "own module on pictures": (picture(4, 5, 3), {"network": Mine}),
}


def make(sort, seed=0, **options):
    space, settings = SORTS[sort]
    encoder, rng = Encoder(space), np.random.default_rng(seed)
    features = Table(encoder, rng.normal(size=(4, 5))) if sort == "features" else None
    settings = NetworkSettings(**{"hidden": [8]} | settings)
    return Network(settings, Inputs(encoder, features), 3, rng, **options)


def trained(sort, **options):
    network = make(sort, **options)
    inputs, space = network.inputs, SORTS[sort][0]
    space.seed(0)
    rows = np.concatenate([inputs.encoder.encode(space.sample()) for _ in range(6)])
    inputs.observe(rows)
    inputs.refresh()
    adam, data = Adam(network), (SquaredError(), inputs(rows), np.tile([1.0, 2, -1], (6, 1)))
    losses = [adam.descend(*data, learning_rate=0.002) for _ in range(5)]
    assert losses[-1] < losses[0]
    return network, rows


@pytest.mark.parametrize("sort", SORTS)
def test_a_saved_network_gives_what_the_live_one_gave(sort, tmp_path):
    network, rows = trained(sort, dueling=True)
    live = network(network.inputs(rows))
    np.testing.assert_allclose(network.act(rows), live, atol=1e-5)
    function = network.function(scale=2, shift=1)
    assert isinstance(function, MLP) == (sort in ("mlp", "torch", "layer norm", "linear", "mixed"))
    network.values = 0 * network.values
    save_policy(GreedyPolicy(Spaces.of(SORTS[sort][0], spaces.Discrete(3)), function), "policy")
    loaded = load_policy("policy", network=Mine).scores
    np.testing.assert_allclose(loaded(rows), 2 * live + 1, atol=1e-4)


@pytest.mark.parametrize("sort", SORTS)
def test_a_network_adopts_a_frozen_one_of_its_shape_and_no_other(sort):
    network, rows = trained(sort, dueling=True)
    fresh = make(sort, dueling=True)
    start = fresh.values.copy()
    assert not fresh.adopt(make("grey" if sort == "mixed" else "mixed").function())
    assert np.array_equal(fresh.values, start)
    assert fresh.adopt(network.function(scale=4), scale=4)
    fresh.inputs.refresh()
    np.testing.assert_allclose(fresh.act(rows), network.act(rows), atol=1e-4)


def test_an_adopted_network_keeps_reading_raw_observations_raw():
    saved, network = make("mlp", seed=1).function(), make("mlp")
    saved.weights[0] /= 1000
    rows = np.float32([[1000, 1001, 1000], [1001, 1000, 1000]])
    assert network.adopt(saved)
    network.inputs.observe(rows)
    network.inputs.refresh()
    np.testing.assert_allclose(network.act(rows), saved(rows), atol=1e-5)


def test_a_trunk_learns_and_depends_on_the_seed_alone():
    state = torch.get_rng_state()
    for sort in ("grey", "own module"):
        start, end = make(sort).values, trained(sort)[0].values
        assert np.array_equal(start, make(sort).values)
        assert not np.array_equal(start[-20:], make(sort, seed=1).values[-20:])
        assert not np.array_equal(start[-20:], end[-20:])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_file_with_a_users_module_needs_that_module():
    function = make("own module").function()
    save_policy(GreedyPolicy(Spaces.of(VECTOR, spaces.Discrete(3)), function), "policy")
    with pytest.raises(InputError, match="network=your_function"):
        load_policy("policy")
    with pytest.raises(InputError, match="other parameters"):
        load_policy("policy", network=lambda shape: nn.Linear(3, 6))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "cnnn"}, "Did you mean 'cnn'"),
        ({"network": "cnn"}, "needs pictures"),
        ({"network": "missing.py:Net"}, "Could not load missing.py"),
        ({"network": nn.Linear(3, 3)}, "the module's class"),
        ({"network": lambda shape: 3}, "it gave a int"),
        ({"network": lambda shape: nn.Linear(7, 3)}, r"here \(3,\)"),
        ({"hidden": [0]}, "greater than 0"),
        ({"hidden": [10**7, 10**7]}, "GB of memory"),
    ],
)
def test_bad_networks_are_refused(settings, message, rng):
    with pytest.raises(InputError, match=message):
        Network(validate(NetworkSettings, settings, "setting"), Inputs(Encoder(VECTOR)), 1, rng)


@pytest.mark.parametrize(
    ("device", "message"), [("cuda:99", "--device cpu|last GPU"), ("cuda:x", "Unknown device")]
)
def test_a_missing_device_is_refused(device, message):
    with pytest.raises(InputError, match=message):
        make("mlp", device=device)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("sort", SORTS)
def test_a_gpu_learns_what_a_cpu_does(sort):
    (there, rows), (here, _) = trained(sort, device="cuda"), trained(sort)
    assert all(each.is_cuda for each in there.parameters())
    target = make(sort, device="cuda")
    target.inputs.restore(there.inputs.state())
    target.track(there)
    for outputs in (there.act(rows), there.function()(rows), target.clone().act(rows)):
        np.testing.assert_allclose(outputs, here.act(rows), atol=0.02)


@given(
    scale=st.sampled_from([1e-9, 1.0, 1e9]),
    offset=st.sampled_from([0, 1e6]),
    cuts=st.lists(st.integers(1, 49), unique=True).map(sorted),
)
def test_inputs_are_standard_at_any_scale_and_in_any_batches(scale, offset, cuts):
    numbers = scale * (offset + np.random.default_rng(0).normal(size=50))
    rows = np.column_stack([np.arange(50) % 2, numbers, np.full(50, 0.1 * scale)])
    box = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    inputs = Inputs(Encoder(spaces.Tuple([spaces.Discrete(2), box])))
    for batch in np.split(rows, cuts):
        inputs.observe(batch)
    inputs.refresh()
    expected = [(numbers - numbers.mean()) / numbers.std(), 0 * numbers, 1 - rows[:, 0], rows[:, 0]]
    np.testing.assert_allclose(inputs(rows), np.column_stack(expected), atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 4, 5), (4, 5, 2), (2, 4, 5, 1), (1, 2, 4, 5)])
def test_each_channel_of_a_picture_is_scaled_to_the_range_seen(shape):
    encoder = Encoder(picture(*shape))
    assert encoder.pixels.shape == (2, 4, 5)
    rows = np.zeros((2, encoder.width), np.uint8)
    rows[0, encoder.pixels[0, 1, 2]], rows[1, encoder.pixels[1, 3, 4]] = 1, 200
    inputs = Inputs(encoder)
    for row in rows:
        inputs.observe(row[None])
    inputs.refresh()
    np.testing.assert_allclose(inputs(rows), rows > 0, atol=1e-6)


def test_stacked_frames_become_channels():
    frames = np.arange(2 * 4 * 5 * 3, dtype=np.uint8).reshape(2, 4, 5, 3)
    shaped = Encoder(picture(*frames.shape)).channels_first(frames.reshape(1, -1))
    assert np.array_equal(shaped[0, 4], frames[1, :, :, 1])


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-np.inf, np.inf, (3,)),
        spaces.Tuple([spaces.Discrete(3), spaces.Box(-5, 5, (2,), float)]),
    ],
)
def test_training_reads_observations_exactly_as_the_saved_policy_does(space):
    encoder = Encoder(space)
    space.seed(0)
    rows, inputs = np.vstack([encoder.encode(space.sample()) for _ in range(50)]), Inputs(encoder)
    inputs.observe(rows)
    inputs.refresh()
    rows[:2, ~encoder.categorical] = [[1e6], [-1e6]]
    np.testing.assert_array_equal(inputs(rows), inputs.reader.inputs(rows))
    assert (inputs(rows).min(), inputs(rows).max()) == (-10, 10)
