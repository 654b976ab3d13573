import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces.utils import flatten
from hypothesis import given, settings

from tests.strategies import action_spaces, observation_spaces
from zoo_core import InputError, load_policy, save_policy
from zoo_core.policies import UniformPolicy
from zoo_core.spaces import Decoder, Encoder, Labels, Spaces
from zoo_core.storage import pack, unpack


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
    with pytest.raises(InputError, match="Text"):
        Decoder(spaces.Dict(a=spaces.Text(2)))


def stored(space):
    save_policy(UniformPolicy(Spaces.of(space, spaces.Discrete(2))), "policy.safetensors")
    return load_policy("policy.safetensors").spaces.observations.space


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
)
def test_a_saved_space_keeps_its_dtypes_keys_and_order(dtype):
    parts = [
        ("z", spaces.Discrete(3, start=1, dtype=dtype)),
        (("arm", 1), spaces.MultiDiscrete([[2, 3]], dtype=dtype, start=[[1, 2]])),
        (7, spaces.MultiBinary([2, 1])),
        ("7", spaces.Box(0, 9, (), dtype)),
        ("$kind", spaces.Box(0, 1, (2,), np.bool_)),
        ("a", spaces.Box(-1, 1, (1,), np.float16)),
        ("code", Labels(["007", "7", "(other)"], rest=2)),
    ]
    assert list(stored(spaces.Dict(parts)).spaces.items()) == parts


def test_codes_beyond_the_precision_of_a_float_stay_apart():
    big = 2**60 + 1
    parts = [
        ("x", spaces.Box(0, 1, ())),
        ("one", spaces.Discrete(3, start=big)),
        ("two", spaces.MultiDiscrete([3], start=[big])),
        ("label", Labels([big, big + 1, 2**70 + 1])),
    ]
    encoder = Encoder(stored(spaces.Dict(parts)))
    rows = encoder.encode([0.5, big + 1, big + 2, 2**70 + 1])
    assert rows.tolist() == [[0.5, 1, 2, 2]]
    columns = encoder.to_columns(rows)
    assert [column.item() for column in columns] == [0.5, big + 1, big + 2, 2**70 + 1]
    for outside in (big - 1, big + 3):
        assert not encoder.covers([columns[0], np.array([outside]), *columns[2:]])[0]
        with pytest.raises(InputError, match=str(outside)):
            Encoder(parts[1][1]).encode(outside)
    with pytest.raises(InputError, match="use Discrete"):
        Encoder(spaces.Box(big, big + 3, (1,), np.int64))


def test_any_other_label_and_a_missing_one_take_the_pooled_position():
    words, codes = Encoder(Labels(["007", "?"], rest=1)), Encoder(Labels([1, 0, -1], rest=2))
    assert words.encode_batch(["007", "7"]).tolist() == [[0], [1]]
    assert [codes.encode(np.array(code)).item() for code in (0, 1, 5)] == [1, 0, 2]
    assert words != Encoder(Labels(["007", "?"]))
    assert str(words) == "Labels('007', any other)"
    assert [*words.encode_batch([None, ""]), *codes.encode(np.nan)] == [1, 1, 2]
    for encoder, value in ((words, 7), (codes, np.inf), (codes, "1")):
        with pytest.raises(InputError, match="outside"):
            encoder.encode(value)


@settings(max_examples=60)
@given(action_spaces)
def test_a_few_actions_are_decoded_exactly_as_many_are(space):
    decoder, rng = Decoder(space), np.random.default_rng(0)
    actions = decoder.sample(20, rng) * (3 if decoder.continuous else 1)
    for at, among_many in enumerate(decoder.decode(actions)):
        [alone] = decoder.decode(actions[at : at + 1])
        assert repr(alone) == repr(among_many)
        assert np.array_equal(flatten(space, alone), flatten(space, among_many))
