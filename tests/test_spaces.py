import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces.utils import flatten
from hypothesis import given, settings

from tests.strategies import action_spaces, observation_spaces
from zoo_core import InputError
from zoo_core.parts import pack, unpack
from zoo_core.spaces import Decoder, Encoder, Labels


@settings(max_examples=100)
@given(observation_spaces)
def test_an_observation_survives_encoding_and_storing_the_encoder(space):
    space.seed(0)
    encoder, observation = Encoder(space), space.sample()
    stored = unpack(pack(encoder))
    rows = stored.encode(observation, strict=True)
    assert stored == encoder
    assert np.array_equal(flatten(space, encoder.decode(rows[0])), flatten(space, observation))
    assert np.array_equal(encoder.from_columns(encoder.to_columns(rows)), rows)
    # Gymnasium's own flattening has the same numbers, in another order.
    assert np.allclose(np.sort(encoder.vectors(rows)[0]), np.sort(flatten(space, observation)))


@settings(max_examples=100)
@given(action_spaces)
def test_every_learner_action_decodes_into_the_space(space):
    decoder = Decoder(space)
    actions = decoder.sample(20, np.random.default_rng(0))
    wild = actions * 1000 if decoder.continuous else actions
    assert all(space.contains(action) for action in decoder.decode(wild))
    values = decoder.decode_batch(actions)
    assert np.allclose(decoder.decode_batch(decoder.encode_batch(values)), values, atol=1e-4)


def test_finite_spaces_are_numbered_without_gaps():
    parts = [spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.Box(4, 5, (1,), int)]
    encoder = Encoder(spaces.Tuple(parts))
    assert encoder.n_states == 3 * 4 * 2
    assert encoder.indices(encoder.rows()).tolist() == list(range(24))
    assert Encoder(spaces.Box(0, 1, (1,))).n_states is None


def test_bounds_are_minus_one_and_one_to_a_learner():
    decoder = Decoder(spaces.Box(np.float32([0, -8]), np.float32([10, -4])))
    assert decoder.decode_batch(np.array([[-1, 1], [0, 0]])).tolist() == [[0, -4], [5, -6]]


def test_each_value_of_an_integer_box_gets_an_equal_share():
    decoder = Decoder(spaces.Box(0, 3, (1,), int))
    values = decoder.decode_batch(np.linspace(-1, 1, 4000)[:, None])
    assert np.bincount(values[:, 0]) == pytest.approx([1000] * 4, abs=1)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Discrete(3, start=-1), 2, "observation is 2"),
        (spaces.Discrete(3), 1.5, "observation is 1.5"),
        (spaces.Box(0, 1, (2,)), [0.5, np.nan], r"observation\[1\] is nan"),
        (spaces.Box(0, 1, (2,)), [0.5], "has shape"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, r"\['a'\] is missing"),
        (Labels(["keep", "replace"]), "kep", "Did you mean 'keep'"),
    ],
)
def test_a_bad_observation_is_named(space, observation, message):
    with pytest.raises(InputError, match=message):
        Encoder(space).encode(observation)


def test_spaces_of_no_fixed_size_are_refused():
    with pytest.raises(InputError, match="Text"):
        Encoder(spaces.Text(5))
    with pytest.raises(InputError, match="Actions cannot be a Dict"):
        Decoder(spaces.Dict(a=spaces.Discrete(2)))
