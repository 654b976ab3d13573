"""Dict and Tuple actions, from the decoder to every command."""

import numpy as np
import onnxruntime
import pandas
import pytest
from gymnasium import Env, spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings

import zoo_core
import zoo_data
from tests.strategies import observation_spaces
from tests.support import QUIET, policy_bytes
from zoo_core import InputError
from zoo_core.envs import translate
from zoo_core.spaces import Decoder, Labels, ObservedMasks, Spaces
from zoo_core.storage import pack, unpack
from zoo_deploy.exporting import export

STALL = f"{__file__}:Stall"
PRICES = np.array([4.0, 12.0, 16.0])
ORDER = spaces.Dict(price=spaces.Box(0, 20, ()), item=spaces.Discrete(3, start=1))
NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiBinary(2)]), gear=spaces.Discrete(3)
)
SMALL = QUIET | {"n_envs": 4, "rollout_steps": 30, "epochs": 2, "hidden": [8], "anneal": False}


class Stall(Env):
    """Sell the item that is in demand at its own price, for 1; if it is out, the next for 0.5."""

    observation_space = spaces.Dict(wanted=spaces.Discrete(3), out=spaces.Discrete(2))

    def __init__(self, flipped=False):
        self.action_space = spaces.Dict(list(ORDER.items())[:: -1 if flipped else 1])

    def observe(self):
        self.wanted, self.out = self.np_random.integers([3, 2]).tolist()
        self.mask = (np.arange(3) != self.wanted) | (not self.out)
        mask = {"item": self.mask.astype(np.int8), "price": None}
        return {"wanted": self.wanted, "out": self.out}, {"action_mask": mask}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe()

    def step(self, action):
        item = action["item"] - 1
        assert self.action_space.contains(action)
        assert self.mask[item]
        worth = [1.0, 0.5, 0.0][(item - self.wanted) % 3]
        reward = worth - ((action["price"] - PRICES[self.wanted]) / 10) ** 2
        self.count += 1
        observation, info = self.observe()
        return observation, reward, self.count == 7, False, info


def best(observation):
    wanted = observation["wanted"]
    return {"item": 1 + (wanted + observation["out"]) % 3, "price": PRICES[wanted]}


def assert_best(policy, tolerance):
    for observation in ({"wanted": wanted, "out": out} for wanted in range(3) for out in (0, 1)):
        mask = (np.arange(3) != observation["wanted"]) | (not observation["out"])
        action = policy(observation, {"item": mask})
        assert action["item"] == best(observation)["item"]
        assert action["price"] == pytest.approx(best(observation)["price"], abs=tolerance)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"steps": 12_000, "gamma": 0, "rollout_steps": 64, "learning_rate": 3e-3}
    return zoo_core.train("ppo", STALL, out=tmp_path_factory.mktemp("run"), track=False, **options)


@settings(max_examples=60)
@given(observation_spaces)
def test_actions_decode_as_gymnasium_batches_them_and_back(space):
    decoder = unpack(pack(Decoder(space)))
    actions = decoder.sample(5, np.random.default_rng(0))
    batch, singles = decoder.decode_batch(actions), decoder.decode(actions)
    assert batch_space(space, 5).contains(batch)
    for one, other in zip(singles, iterate(batch_space(space, 5), batch), strict=True):
        assert space.contains(one)
        assert np.array_equal(spaces.flatten(space, one), spaces.flatten(space, other))
    columns = decoder.to_columns(actions)
    for again in (
        decoder.encode(singles),
        decoder.encode_batch(batch),
        decoder.from_columns(columns),
    ):
        assert np.allclose(decoder.to_columns(again), columns, atol=1e-4)


def test_a_mask_goes_by_key_or_end_to_end():
    decoder, expected = Decoder(NESTED), [True, False, True, True, False, True, True]
    bits, gears = np.int8([0, 2]), np.int8([0, 1, 1])
    keyed = {"gear": gears, "arm": (None, bits)}
    for mask in keyed, expected, ([1, 0], [1, 1], gears):
        assert decoder.read_mask(mask).tolist() == expected
    assert decoder.read_mask({"gear": gears}).tolist() == [True] * 4 + expected[4:]
    stacked = {"gear": gears[None], "_gear": [True], "arm": (np.array([None]), bits[None])}
    assert decoder.read_masks(stacked).tolist() == [expected]
    observed = spaces.Dict(gear=spaces.MultiBinary(3), arm=spaces.Dict({1: spaces.Box(0, 2, (2,))}))
    pair = Spaces.of(spaces.Dict(action_mask=observed), NESTED)
    assert ObservedMasks.of(pair)(np.r_[gears, bits][None]).tolist() == [expected]
    for mask, fault in [
        ({"gears": gears}, "key 'gears'.* 'gear'"),
        ({"arm": (bits, bits)}, r"\['arm'\]\[0\] is for an amount"),
        ({"gear": bits}, r"\['gear'\] has 2 entries, not 3"),
    ]:
        with pytest.raises(InputError, match=fault):
            decoder.read_mask(mask)


def test_a_choice_may_have_labels():
    decoder = Decoder(spaces.Tuple([Labels(["buy", "sell"]), spaces.Box(0, 8, ())]))
    assert decoder.decode(np.float32([[1, 0.5]])) == [("sell", 6)]


def test_ppo_finds_the_best_choice_and_amount(run):
    assert_best(run.policy, tolerance=1)
    assert run.return_mean == pytest.approx(7 * 0.75, abs=0.25)
    assert any(0 < each.get("diagnosis/kl", 0) < 1 for each in run.metrics())


def test_a_resumed_run_replays_its_episodes():
    whole = zoo_core.train("ppo", STALL, steps=480, **SMALL)
    half = zoo_core.train("ppo", STALL, steps=240, **SMALL)
    assert policy_bytes(zoo_core.resume(half, steps=480).path) == policy_bytes(whole.path)


def test_keys_in_another_order_are_matched_by_name(run):
    flipped = zoo_core.load_mdp(STALL, {"flipped": True})
    assert_best(translate(run.policy, flipped.spaces), tolerance=1)
    options = QUIET | {"steps": 1024, "rollout_steps": 32, "learning_rate": 1e-5}
    cloned = zoo_core.train("ppo", flipped, init=run, hidden=[32], **options)
    assert_best(cloned.policy, tolerance=1.5)
    assert_best(zoo_core.train("ppo", STALL, init=run, **options).policy, tolerance=1)


def test_the_commands_take_it(run, zoo):
    assert zoo("trust", run).status == 0
    assert "action" in zoo("play", run).out
    assert zoo("report", run, "--out page.html").status == 0
    own = zoo.json("eval", [f"{__file__}:best", STALL])
    assert own["return_mean"] == pytest.approx(7 * 0.75, abs=0.25)
    answer = zoo_data.predict(run, {"wanted": [2], "out": [1]})
    assert (answer["action.item"], answer["probability_item_1"]) == (1, 1)
    assert answer["action.price"] == pytest.approx(16, abs=1)
    refusal = zoo.refusal("train sac", [STALL])
    assert "these are mixed, Dict(price: Box(), item: Discrete(3, start=1))" in refusal
    assert "ppo" in refusal


@pytest.mark.parametrize("name", ["log.csv", "log-v0"])
def test_a_log_is_read_back_by_its_keys(name, zoo, run):
    log = zoo_data.collect(STALL, 70)
    zoo_data.save_dataset(log, name)
    flipped = zoo_core.load_mdp(STALL, {"flipped": True}).spaces
    steps = zoo_core.load_dataset(name, spaces=flipped).transitions
    np.testing.assert_allclose(steps.actions[:, ::-1], log.transitions.actions, atol=1e-6)
    np.testing.assert_allclose(steps.propensities, 1 / 2 / steps.masks.sum(axis=1))
    assert "without --dataset" in zoo.refusal("eval", run, "--dataset", name)
    if name.endswith(".csv"):
        assert pandas.read_csv(name).propensity.max() == pytest.approx(1 / 20 / 2)
    else:
        assert "real number" in zoo("data", name).out


def test_the_export_has_an_output_for_each_key(run):
    inputs = {"wanted": np.repeat([2, 0], 2000), "out": np.repeat([1, 0], 2000)}
    rows, decoder = run.policy.spaces.observations.encode_batch(inputs), run.policy.spaces.actions
    for at, policy in enumerate([run.policy, run.policy.sampling()]):
        export(policy, "onnx", f"{at}.onnx")
        price, item = onnxruntime.InferenceSession(f"{at}.onnx").run(["price", "item"], inputs)
        expected = decoder.decode_batch(
            policy.act(rows, policy.allowed(rows), np.random.default_rng(0))
        )
        assert 3 not in item[:2000]
        for ours, theirs in ((price, expected["price"]), (item, expected["item"])):
            moments = [[*x.reshape(2, -1).mean(1), x[:2000].std()] for x in (ours, theirs)]
            np.testing.assert_allclose(*moments, atol=0.3 if at else 1e-3)
