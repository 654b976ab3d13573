import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import InputError, evaluate, save_policy
from zoo_core.critic import QCritic
from zoo_core.envs import translate
from zoo_core.functions import MLP, Table
from zoo_core.policies import DeterministicPolicy, GaussianPolicy, GreedyPolicy
from zoo_core.runs.policy_file import read_policy
from zoo_core.runs.summary import evaluation_summary
from zoo_core.spaces import Encoder, Labels, Spaces, key_names, keyed_space
from zoo_core.storage import pack, unpack

ENVIRONMENT = Spaces.of(spaces.Discrete(4), spaces.Discrete(3, start=-1))


def learned(observation_space, origin):
    """Takes 1 in its first state and -1 in its second; it never saw the action 0."""
    own = Spaces.of(observation_space, Labels([1, -1]))
    policy = GreedyPolicy(own, Table(own.observations, np.eye(2)))
    policy.origin = origin
    return policy


@pytest.mark.parametrize(
    "space", [Labels([1, 2]), spaces.Discrete(2, start=1), spaces.Box(1, 2, (1,), int)]
)
def test_a_policy_from_a_log_acts_by_value_and_at_random_where_the_log_never_was(space):
    policy = translate(learned(space, {"dataset": {}}), ENVIRONMENT)
    probabilities = policy.probabilities(ENVIRONMENT.observations.rows())
    assert probabilities * 3 == pytest.approx(
        np.array([[1, 1, 1], [0, 0, 3], [3, 0, 0], [1, 1, 1]])
    )
    assert policy.predict([1, 2]) == [1, -1]
    assert policy(3, [0, 1, 0]) == policy(1, [0, 1, 0]) == 0


def test_a_policy_from_another_environment_is_refused():
    with pytest.raises(InputError, match="The policy has"):
        translate(learned(spaces.Discrete(2), {}), ENVIRONMENT)


def box(width):
    return spaces.Box(-100, 100, (width,))


def keys(*names):
    return spaces.Dict([(name, box(1)) for name in names])


def log(obs=(), action=()):
    return {"columns": {"obs": list(obs), "action": list(action)}}


def linear(space):
    """A function whose outputs are its columns."""
    width = Encoder(space).width
    return MLP(Encoder(space), [np.eye(width, dtype="f")], [np.zeros(width, "f")])


def echo(space, notes=None):
    """Its action is its row, divided by 100."""
    function = linear(space)
    function.weights[0] /= 100
    policy = DeterministicPolicy(Spaces.of(space, box(function.encoder.width)), function)
    policy.origin = {} if notes is None else {"dataset": notes}
    return policy


def received(policy, space, observation, notes=None):
    """What the policy takes this observation for."""
    outer = Spaces.of(space, policy.spaces.actions.space)
    return translate(policy, outer, notes)(observation).round().tolist()


@given(st.permutations(range(4)), st.permutations(range(4)))
def test_keys_are_matched_in_any_order(own_order, order):
    values = {"t": [1], "T": [2], "position": [3, 4], "arm": {"angle": [5], "speed": [6]}}
    names, parts = list(values), [box(1), box(1), box(2), keys("angle", "speed")]
    own = spaces.Dict([(names[at], parts[at]) for at in own_order])
    parts[3] = keys("speed", "angle")
    other = spaces.Dict([(names[at], parts[at]) for at in order])
    expected = [number for at in own_order for number in [[1], [2], [3, 4], [5, 6]][at]]
    assert received(echo(own), other, values) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["v_1", "arm.angle", "v_0"], [2, 3, 1]),
        (["Arm Angle", "V[0]", "V[1]"], [3, 1, 2]),
        (["obs.v_1", "obs.v_0", "obs.arm.angle_0"], [2, 1, 3]),
        (["obs_2", "obs_0", "obs_1"], [3, 1, 2]),
        (["arm.angle", "v_1"], [3, 2]),
    ],
)
def test_a_logs_columns_are_found_in_a_dict(names, expected):
    space = spaces.Dict([("v", box(2)), ("arm", keys("angle"))])
    for own in (keys(*names), box(len(names))):
        assert (
            received(echo(own, log(names)), space, {"v": [1, 2], "arm": {"angle": [3]}}) == expected
        )


@given(st.permutations(range(12)))
def test_numbered_columns_go_by_their_numbers(order):
    names = [f"obs_{number}" for number in order]
    assert received(echo(box(12), log(names)), box(12), np.arange(12)) == order
    assert received(echo(box(12)), box(12), order, log(names)) == list(range(12))


def test_position_decides_where_one_side_has_no_names():
    assert received(echo(keys("z", "a"), log("za")), box(2), [1, 2]) == [1, 2]
    assert received(echo(box(2)), keys("z", "a"), {"a": 2, "z": 1}) == [1, 2]


@pytest.mark.parametrize(
    ("policy", "space", "message"),
    [
        (
            echo(keys("temp", "wind"), log()),
            keys("rain", "temp"),
            "needs 'wind' and is given 'rain'",
        ),
        (echo(keys("a")), keys("b"), "needs 'a' and is given 'b'"),
        (echo(box(2), log(["x_0", "x_1"])), keys("a", "b"), "needs 'x_0', 'x_1'"),
        (echo(keys("heat"), log()), keys("Heat", "HEAT"), "needs 'heat'"),
        (echo(keys("a")), keys("a", "b"), r"needs 1 values and is given 2 \('b' too\)"),
        (echo(box(2), log(["obs_1", "obs_0"])), box(3), "needs 2 values and is given 3"),
        (echo(spaces.Box(0, 1, (2, 3))), spaces.Box(0, 1, (3, 2)), r"the shape \(2, 3\)"),
    ],
)
def test_columns_that_do_not_match_are_refused(policy, space, message):
    with pytest.raises(InputError, match=message):
        translate(policy, Spaces.of(space, policy.spaces.actions.space))


def test_the_parts_of_a_real_action_go_by_name_or_number():
    numbered = echo(box(3), log(action=["action_2", "action_0", "action_1"]))
    assert received(numbered, box(3), [1, 2, 3]) == [2, 3, 1]
    named = echo(box(2), log(action=["steer", "gas"]))
    assert received(named, box(2), [1, 2]) == [1, 2]
    assert received(named, box(2), [1, 2], log(action=["gas", "steer"])) == [2, 1]
    with pytest.raises(InputError, match="needs 'gas' and is given 'brake'"):
        received(named, box(2), [1, 2], log(action=["steer", "brake"]))


def test_masks_and_probabilities_follow_the_parts_of_an_action():
    own = Spaces.of(spaces.Discrete(1), spaces.MultiDiscrete([2, 3]))
    policy = GreedyPolicy(own, Table(own.observations, np.array([[0.0, 1, 2, 0, 1]])))
    policy.origin = {"dataset": log(action=["action_1", "action_0"])}
    outer = translate(policy, Spaces.of(spaces.Discrete(1), spaces.MultiDiscrete([3, 2])))
    assert outer.probabilities(np.zeros((1, 1), int)).tolist() == [[1, 0, 0, 0, 1]]
    assert outer(0).tolist() == [0, 1]
    assert outer(0, [0, 1, 1, 1, 0]).tolist() == [2, 0]


def test_a_label_that_was_pooled_takes_the_action_of_the_pool():
    policy = translate(learned(Labels([1, -1], rest=1), {"dataset": {}}), ENVIRONMENT)
    assert policy.predict([0, 1, 2, 3]) == [-1, 1, -1, -1]


def test_a_density_is_the_same_in_another_order():
    own, other = keys("a", "b"), keys("b", "a")
    policy = GaussianPolicy(Spaces.of(own, box(2)), linear(own), np.zeros(2, "f")).sampling()
    rows, actions = np.random.default_rng(0).uniform(-1, 1, (2, 5, 2)).astype("f")
    found = translate(policy, Spaces.of(other, box(2))).log_likelihood(rows[:, ::-1], actions)
    assert found == pytest.approx(-np.square(actions - rows).sum(1) / 2 - np.log(2 * np.pi))


def test_the_critic_is_translated_and_stored_with_the_policy(tmp_path):
    own = Spaces.of(keys("a", "b"), Labels(["x", "y"]))
    policy = GreedyPolicy(own, linear(keys("a", "b")))
    policy.critic = QCritic(linear(keys("a", "b")))
    save_policy(translate(policy, Spaces.of(keys("b", "a"), Labels(["y", "x"]))), tmp_path / "file")
    stored, rows = read_policy(tmp_path / "file", {}), np.array([[5, 7]], "f")
    assert stored({"a": 7, "b": 5}) == "x"
    assert stored.critic.action_values(rows).tolist() == [[5, 7]]
    assert stored.critic.v(rows, np.array([[True, False]])).tolist() == [5]


def test_a_policy_that_was_stored_when_columns_went_by_position_still_goes_by_it():
    inner, outer = echo(keys("a", "b")), Spaces.of(keys("b", "a"), box(2))
    tree = {"$kind": "translated", "spaces": pack(outer), "inner": pack(inner), "from_log": True}
    assert translate(unpack(tree), outer)({"a": 1, "b": 2}).round().tolist() == [2, 1]


@given(st.lists(st.text("ab._01", min_size=1, max_size=4), min_size=1, max_size=5, unique=True))
def test_a_dict_made_from_names_has_those_names(names):
    space = keyed_space(names, [spaces.Box(0, 1, ())] * len(names))
    assert key_names(Encoder(space)) == names


def test_a_dict_made_from_names_is_nested_and_has_vectors():
    number = spaces.Box(-100, 100, ())
    space = keyed_space(["arm.angle", "v_0", "v_1"], [number] * 3)
    assert space == spaces.Dict(arm=spaces.Dict(angle=number), v=box(2))


def test_acting_at_random_is_said_once_and_counted_in_the_result(caplog):
    own = Spaces.of(Labels([0, 1]), spaces.Discrete(2))
    policy = GreedyPolicy(own, Table(own.observations, np.eye(2)[[1, 1]]))
    policy.origin = {"dataset": {}}
    result = evaluate(policy, "chain-walk", episodes=20)
    assert caplog.text.count("acts at random") == 1
    assert 0.3 < result["random_share"] < 0.95
    assert "of the actions were random" in evaluation_summary(result)
