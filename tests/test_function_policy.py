import itertools
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import zoo_core
import zoo_data
from zoo_core import InputError
from zoo_core.envs import FunctionPolicy
from zoo_core.spaces import Labels, Spaces

SHOP = Spaces.of(
    spaces.Dict([("plan", Labels(["basic", "plus"])), ("age", spaces.Box(0, 99, (), np.float64))]),
    Labels(["call", "none"]),
)
ROWS = np.array([[0, 30.0], [1, 60.0]])
MASKS = np.array([[True, True], [False, True]])
RULES = """
def choose(row):
    return "lend" if row["score"] > 0.5 and row["region"] != "north" else "decline"
def right(state):
    return 1
def broken(row):
    return row["scor"]
"""


@pytest.fixture
def loans():
    """Lending earns score - 0.5, and 1 less in the north."""
    rng, count = np.random.default_rng(0), 3000
    score, north, lent = rng.random(count), rng.random(count) < 0.2, rng.random(count) < 0.5
    columns = (score, np.where(north, "north", "south"), np.where(lent, "lend", "decline"))
    rows = zip(*columns, lent * (score - 0.5 - north), strict=True)
    lines = [",".join(map(str, row)) + ",0.5" for row in rows]
    Path("log.csv").write_text("\n".join(["score,region,action,reward,propensity", *lines]))
    Path("rule.py").write_text(RULES)
    return "--dataset log.csv --obs score,region --ends terminated"


def test_a_function_is_judged_on_every_episode_of_a_log(zoo, loans):
    result = zoo.json("eval rule.py:choose", loans)
    estimate = result["estimates"]["off-policy"]
    assert result["dataset"]["held_out_episodes"] == 3000
    assert estimate["value"] == pytest.approx(0.8 * 0.125, abs=0.015)
    assert estimate["verdict"] == "better"
    assert zoo("eval rule.py:choose", loans).out.count("rule.py:choose policy on the log") == 1


def test_in_an_mdp_it_has_the_exact_value_at_that_mdps_discount(zoo, loans):
    mdp = zoo_core.load_mdp("chain-walk")
    moves, rewards = mdp.model.transitions.toarray()[1::2], mdp.model.rewards[:, 1]
    values = np.linalg.solve(np.eye(len(moves)) - mdp.discount * moves, rewards)
    result = zoo.json("eval rule.py:right chain-walk --episodes 2")
    assert result["value"] == pytest.approx(mdp.model.initial @ values)
    assert "action 1" in zoo("play rule.py:right chain-walk --text --steps 2").out


def test_one_function_serves_an_environment_and_its_log():
    def balance(observation):
        return observation[2] + 0.3 * observation[3] > 0

    log = zoo_data.collect("CartPole-v1", episodes=25)
    result = zoo_core.evaluate(balance, "CartPole-v1", dataset=log, episodes=2, gamma=0.5)
    assert (result["algorithm"], result["return_mean"]) == ("balance", 500)
    assert result["dataset"]["held_out_episodes"] == 25


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rule.py:broken {}", "KeyError: 'scor' (rule.py, line 7). The observation was {'score': "),
        ("rule.py:right {}", "it gave 1, and the actions are Labels('decline', 'lend')"),
        ("rule.py:chose {}", "Did you mean 'choose'"),
        ("rule.py {}", "Name the function too"),
        ("rule.py:choose", "name an MDP, or give --dataset"),
    ],
)
def test_the_command_names_the_fault(zoo, loans, words, message):
    assert message in zoo.refusal("eval", words.format(loans))


def test_it_gets_plain_values_and_the_mask_by_label():
    seen = []
    policy = FunctionPolicy(SHOP, lambda row, mask: seen.append((row, mask)) or "none")
    assert policy.act(ROWS, MASKS).tolist() == [1, 1]
    assert seen[1] == ({"plan": "plus", "age": 60.0}, {"call": False, "none": True})
    assert type(seen[1][0]["age"]) is float
    policy.act(ROWS)
    assert seen[3][1] == {"call": True, "none": True}


def test_a_parameter_with_a_default_gets_the_mask_only_by_its_name():
    policy = FunctionPolicy(SHOP, lambda row, limit=50: "call" if row["age"] < limit else "none")
    assert policy.probabilities(ROWS, MASKS).tolist() == [[1, 0], [0, 1]]
    policy = FunctionPolicy(SHOP, lambda row, mask=None: "call" if mask["call"] else "none")
    assert policy.act(ROWS, MASKS).tolist() == [0, 1]
    assert [policy({"plan": "plus", "age": 3}, mask) for mask in (None, [0, 1])] == ["call", "none"]


@pytest.mark.parametrize("answer", ["call", "cal", None, ["none", "none"], {}, 1])
def test_a_forbidden_or_unknown_action_is_refused_with_its_observation(answer):
    policy = FunctionPolicy(SHOP, lambda row: "none" if row["age"] < 50 else answer)
    with pytest.raises(InputError, match=r"it gave .* was \{'plan': 'plus', 'age': 60.0\}"):
        policy.act(ROWS, MASKS)


def test_a_function_that_varies_has_no_probabilities():
    answers = itertools.cycle(["call", "none", "none"])
    with pytest.raises(InputError, match="two different actions"):
        FunctionPolicy(SHOP, lambda row: next(answers)).probabilities(ROWS)


def test_real_actions_are_in_the_users_units_and_within_bounds():
    doses = Spaces.of(spaces.Tuple([spaces.Discrete(30)]), spaces.Box(0, 20, (1,)))
    policy = FunctionPolicy(doses, lambda row: row[0] if row[0] % 2 else [row[0] + 0.5])
    assert policy.act(np.array([[5], [20]])).ravel().tolist() == [-0.5, 1]
    with pytest.raises(InputError, match=r"it gave 25, and actions range .* was \(25,\)"):
        policy.act(np.array([[5], [25]]))


def test_several_choices_keep_to_their_masks():
    choices = Spaces.of(spaces.Discrete(2), spaces.MultiDiscrete([2, 3]))
    policy, rows = FunctionPolicy(choices, lambda state: (state, 2)), np.array([[1]])
    assert policy.probabilities(rows).tolist() == [[0, 1, 0, 0, 1]]
    with pytest.raises(InputError, match="mask forbids"):
        policy.act(rows, np.array([[1, 1, 1, 1, 0]], bool))


def test_no_file_or_setting_can_name_a_function_as_a_policy(zoo, loans):
    with pytest.raises(InputError, match="holds no code"):
        zoo_core.save_policy(FunctionPolicy(SHOP, "rule.py:choose"), "policy.safetensors")
    Path("marks.py").write_text("open('imported', 'w').close()\ndef act(state): return 0")
    zoo.refusal("train q-learning chain-walk --init marks.py:act --no-track")
    assert not Path("imported").exists()
