"""Action masks, from each place and in each form in which environments give them."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from tests.support import QUIET, QLearner, policy_bytes
from zoo_core import GenerativeSource, InputError, RunFailed
from zoo_core.model import Model
from zoo_core.plugin import Budget
from zoo_core.spaces import Decoder, Spaces
from zoo_core.spaces.masks import KnownMasks
from zoo_core.storage import pack, unpack


class Doors(gymnasium.Env):
    """One door of three is locked, at random. It fails if that one is tried."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.lock(), self.info()

    def step(self, action):
        assert self.open[action], "a forbidden action was taken"
        self.count += 1
        return self.lock(), float(action), self.count == 7, False, self.info()

    def lock(self):
        self.open = np.arange(3) != self.np_random.integers(3)
        return 0

    def info(self):
        return {}


class ByMethod(Doors):
    def action_masks(self):
        assert self.count < 7, "asked after the end"
        return self.open.tolist()


class Masker(gymnasium.Wrapper):
    def action_masks(self):
        return self.unwrapped.open


class ByObservation(Doors):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), x=spaces.Discrete(1))

    def lock(self):
        return {"x": super().lock(), "action_mask": self.open * np.int8(self.count < 7)}


class InParts(ByObservation):
    """The observation tells of one lock, and the info of the others."""

    def lock(self):
        return super().lock() | {"action_mask": self.open | [False, True, True]}

    def info(self):
        return {"action_mask": self.open | [True, False, False]}


class ByProperty(Doors):
    action_masks = property(lambda self: self.open)


class ByAttribute(Doors):
    def lock(self):
        super().lock()
        self.action_masks = self.open.tolist()
        return 0


class AsInt(gymnasium.ActionWrapper):
    def action(self, action):
        return int(action)


class Peeking(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(ByObservation())
        self.observation_space = spaces.Discrete(8)

    def observation(self, observation):
        return self.env.count


def filtered():
    return gymnasium.wrappers.FilterObservation(ByObservation(), ["x"])


def converted():
    return AsInt(ByMethod())


def beneath():
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.TimeLimit(ByMethod(), 5))


def above():
    return Masker(Doors())


@pytest.mark.parametrize(
    "factory",
    [ByMethod, ByProperty, ByAttribute, beneath, above, converted, filtered, Peeking, InParts],
)
def test_masks_hold_and_the_saved_policy_asks_for_them(factory):
    policy = zoo_core.train(QLearner, factory, steps=300, **QUIET).policy
    observation = factory().reset(seed=1)[0]
    with pytest.raises(InputError, match="needs the current one"):
        policy(observation)
    assert policy(observation, [0, 1, 0]) == 1


def test_a_policy_keeps_to_the_mask_in_its_observation():
    policy = zoo_core.train(QLearner, ByObservation, steps=300, **QUIET).policy
    for mask in itertools.product([0, 1], repeat=3):
        if any(mask):
            assert mask[policy({"x": 0, "action_mask": mask})]
    assert policy({"x": 0, "action_mask": [1, 1, 0]}, [1, 0, 1]) == 0
    with pytest.raises(InputError, match="allows no action"):
        policy({"x": 0, "action_mask": [0, 0, 0]})


def test_a_flattened_observation_keeps_its_mask():
    def flat():
        return gymnasium.wrappers.FlattenObservation(ByObservation())

    run = zoo_core.train("lspi", flat, steps=300, **QUIET)
    for door in range(3):
        mask = np.arange(3) != door
        assert run.policy([*mask * 1, 1], mask) != door


@pytest.mark.parametrize("other", [True, None, np.ones((4, 3))])
def test_an_attribute_that_is_no_mask_leaves_that_of_the_info(other):
    class ByInfo(Doors):
        action_masks = other

        def info(self):
            return {"action_mask": self.open}

    assert zoo_core.train(QLearner, ByInfo, steps=100, **QUIET).policy(0, [0, 1, 0]) == 1


@pytest.mark.parametrize("name", ["beneath", "filtered"])
def test_masks_are_the_same_in_another_process(name):
    here, there = (
        zoo_core.train(
            QLearner, f"{__file__}:{name}", steps=400, n_envs=2, env_processes=n, **QUIET
        )
        for n in (1, 2)
    )
    assert policy_bytes(here) == policy_bytes(there)


@pytest.mark.parametrize("inner", [ByMethod, filtered])
def test_a_mask_beneath_a_wrapper_that_changes_actions_is_refused(inner):
    def reversed_actions():
        return gymnasium.wrappers.TransformAction(inner(), lambda action: 2 - action, None)

    with pytest.raises(InputError, match="Give TransformAction an action_masks"):
        zoo_core.load_mdp(reversed_actions)


@pytest.mark.parametrize("inner", [ByMethod, ByAttribute])
def test_a_wrapper_that_changes_actions_only_in_some_states_is_found_there(inner):
    class Turning(gymnasium.ActionWrapper):
        def action(self, action):
            return (action + self.env.count // 3) % 3

    with pytest.raises(RunFailed, match="Give Turning an action_masks"):
        zoo_core.train(QLearner, lambda: Turning(inner()), **QUIET)


def test_a_mask_in_only_some_episodes_is_a_fault():
    class Fickle(Doors):
        def reset(self, seed=None, options=None):
            self.resets = getattr(self, "resets", 0) + 1
            return super().reset(seed)

        def step(self, action):
            return 0, 0.0, True, False, {}

        def info(self):
            return {"action_mask": [1, 1, 0]} if self.resets < 3 else {}

    with pytest.raises(RunFailed, match="every reset"):
        zoo_core.train(QLearner, Fickle, **QUIET)


@given(st.sampled_from([(3,), (2, 2)]), st.booleans(), st.integers(0, 1000))
def test_a_mask_allows_what_gymnasium_samples_with_it(shape, binary, seed):
    rng = np.random.default_rng(seed)

    def nested(sizes):
        if np.ndim(sizes):
            return tuple(map(nested, sizes))
        return np.int8((rng.random(sizes) < 0.5) | (np.arange(sizes) == rng.integers(sizes)))

    if binary:
        space, mask = spaces.MultiBinary(shape, seed), rng.integers(3, size=shape, dtype=np.int8)
    else:
        space = spaces.MultiDiscrete(rng.integers(1, 4, shape), start=np.ones(shape), seed=seed)
        mask = nested(space.nvec)
    decoder = Decoder(space)
    drawn = decoder.encode_batch([space.sample(mask) for _ in range(60)])
    sampled = np.unique(drawn + [block.start for block in decoder.blocks])
    assert np.flatnonzero(decoder.encode_mask(mask)).tolist() == sampled.tolist()


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), np.array([0, -np.inf, 0]), "holds -inf"),
        (spaces.Discrete(3), [0, 1, 2], "holds 2"),
        (spaces.Discrete(2), np.int8([-1, 1]), "holds -1"),
        (spaces.Discrete(2), [0.5, 0.5], "holds 0.5"),
        (spaces.Discrete(2), [1, np.nan], "holds nan"),
        (spaces.Discrete(2), ["0", "1"], "not an array of numbers"),
        (spaces.Discrete(2), {0: 1, 1: 0}, "not an array of numbers"),
        (spaces.Discrete(2), [1, None], "not an array of numbers"),
        (spaces.Discrete(3), [0, 1], "2 entries, not 3"),
        (spaces.MultiDiscrete([2, 3]), ([1, 0, 1], [1, 1]), r"parts of \[3, 2\]"),
        (spaces.MultiDiscrete([2, 3]), [[0, 0], [1, 1, 1]], "allows no action"),
        (spaces.MultiBinary(2), [True, False], r"2 \(free\)"),
        (spaces.MultiBinary(2), [0, 3], r"2 \(free\)"),
    ],
)
def test_other_masks_are_refused(space, mask, message):
    with pytest.raises(InputError, match=message):
        Decoder(space).encode_mask(mask)


@pytest.mark.parametrize(
    ("mask", "allowed"), [([2, 0], [1, 1, 1, 0]), ([0, -np.inf], None), ([0, 0, 1, 1], None)]
)
def test_the_masks_of_a_generative_mdp_are_read_in_the_same_way(mask, allowed):
    class Switches(zoo_core.GenerativeMDP):
        observation_space, action_space = spaces.Discrete(1), spaces.MultiBinary(2)
        sample_starts = sample_states = transition = None

        def action_masks(self, states):
            return np.tile(mask, (len(states), 1))

    source = GenerativeSource(Switches(), np.random.default_rng(0), 0.9, Budget())
    if allowed:
        assert source.masks(np.zeros((2, 1), int)).tolist() == [allowed] * 2
    else:
        with pytest.raises(RunFailed, match="mask"):
            source.masks(np.zeros((2, 1), int))


@pytest.mark.parametrize("masks", [[[0, -np.inf]], [[0, 0]], [[1, 1, 1]]])
def test_the_masks_of_a_model_are_checked(masks):
    outcomes = np.arange(2), np.ones(2), np.zeros(2), np.ones(2), np.zeros(2)
    with pytest.raises(InputError, match="masks"):
        Model(1, 2, *outcomes, np.ones(1), np.array(masks))


class NoShortCut(FrozenLakeEnv):
    def __init__(self):
        super().__init__(desc=["SG", "FF"], is_slippery=False)

    def action_masks(self):
        return [True, True, self.s != 0, True]


def test_a_model_keeps_to_the_masks_of_a_method():
    run = zoo_core.train("value-iteration", NoShortCut, gamma=0.5, **QUIET)
    assert (run.value, run.policy(0)) == (0.25, 1)


def test_masks_that_the_state_does_not_decide_leave_no_model():
    class Moody(NoShortCut):
        def action_masks(self):
            return [True, True, self.np_random.random() < 0.5, True]

    assert not isinstance(zoo_core.load_mdp(Moody), zoo_core.TabularMDP)


def test_known_masks_of_the_first_format_are_read():
    encoder = Spaces.of(Doors.observation_space, Doors.action_space).observations
    stored = {"$kind": "known-masks", "encoder": pack(encoder), "table": np.array([[0, 1, 0]]) > 0}
    known = unpack(stored)
    assert isinstance(known, KnownMasks)
    assert known(np.zeros((1, 1), int)).tolist() == [[False, True, False]]
