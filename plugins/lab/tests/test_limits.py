"""Limits, on new rows and in a simulator."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import zoo_core
from benchmarks.logs.simulator import Outcome, Simulator
from zoo_core import InputError
from zoo_core.columns import Columns
from zoo_core.functions import MLP
from zoo_core.policies import GreedyPolicy, SoftmaxPolicy
from zoo_deploy.exporting import export
from zoo_deploy.ports import Interface
from zoo_lab.limits import limit_policy, own_shares, parse_limits
from zoo_lab.rules import fit_tree

ACTIONS = ["call", "mail", "none"]


def people(seed, count=3000, spaces=None):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"need": rng.normal(size=count), "reach": rng.normal(size=count)})
    table["ok_call"], table["ok_mail"], table["ok_none"] = (rng.random(count) < 0.8) * 1, 1, 1
    table["action"] = np.take(ACTIONS, rng.integers(1 - table.ok_call, 3))
    table["reward"], table["town"] = rng.random(count), rng.choice(list("pqr"), count)
    table["age"] = np.where(rng.random(count) < 0.3, np.nan, rng.integers(20, 50, count))
    masks = [f"ok_{each}" for each in ACTIONS]
    columns = Columns(obs="need,reach,age,town", mask=masks, ends="terminated")
    return zoo_core.load_dataset(table, columns, spaces)


def policies(data):
    """A call gains `need`, and a mail `reach`."""
    encoder, rows = data.spaces.observations, data.transitions.observations
    weights = np.eye(encoder.size, 3) * [1, 1, 0]
    values = MLP(encoder, [weights], [np.zeros(3)])
    coarse = np.c_[np.sign(rows[:, 0]) + rows[:, -1], 0.7 - rows[:, 3], np.zeros(len(rows))]
    return {
        "greedy": GreedyPolicy(data.spaces, values),
        "drawn": SoftmaxPolicy(data.spaces, values, stochastic=True),
        "tree": fit_tree(data, coarse),
        "constant": fit_tree(data, np.tile([2.0, 1, 0], (len(rows), 1))),
    }


def shares(policy, data):
    return policy.probabilities(data.transitions.observations, data.transitions.masks).mean(axis=0)


@pytest.mark.parametrize("kind", ["greedy", "drawn", "tree", "constant"])
def test_limits_hold_on_new_rows_and_in_files_and_exports(kind):
    data = people(0)
    limited = limit_policy(policies(data)[kind], data, ["call=10%", "mail=0.15"])
    limited.origin = {"dataset": data.notes}
    zoo_core.save_policy(limited, "policy.safetensors")
    loaded, fresh = zoo_core.load_policy("policy.safetensors"), people(1, 30_000, data.spaces)
    call, mail, _ = shares(loaded, fresh)
    assert 0.08 < call < 0.102
    assert 0.12 < mail < 0.153

    rows = fresh.transitions.observations[:2000]
    export(loaded, "onnx", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    found = session.run(None, Interface(loaded).inputs_for(rows))
    found = dict(zip((each.name for each in session.get_outputs()), found, strict=True))
    if kind == "greedy":
        assert found["action"].tolist() == data.spaces.actions.decode(loaded.act(rows))
        assert "probabilities" not in found
    else:
        assert np.allclose(found["probabilities"], loaded.probabilities(rows), atol=1e-6)


@pytest.mark.parametrize("kind", ["greedy", "constant"])
def test_those_who_gain_most_get_the_action(kind):
    data = people(0)
    steps, made = data.transitions, policies(data)
    limited = limit_policy(made[kind], data, "call=5%", made["greedy"].scores)
    called = limited.act(steps.observations, steps.masks) == 0
    gains = steps.observations[:, 0] - steps.observations[:, 1].clip(min=0)
    assert gains[called].min() > gains[~called & steps.masks[:, 0]].max()
    assert 0.04 < called.mean() <= 0.05


def test_a_loose_limit_changes_nothing_and_zero_forbids():
    data = people(0)
    policy = policies(data)["greedy"]
    assert np.array_equal(
        shares(limit_policy(policy, data, "call=90%"), data), shares(policy, data)
    )
    never = limit_policy(policy, data, "call=0%")
    assert never.predict({"need": [1e9], "reach": [0], "age": [30], "town": ["p"]}) != ["call"]


class Dependence(Simulator):
    """Help goes to those in need, and makes them need it more."""

    actions, observed, rows = ("help", "none"), ("need",), 20

    def start(self, n, rng):
        return {"need": rng.normal(size=n)}

    def behaviour(self, s, rng):
        return np.tile([0.15, 0.85], (s.n, 1))

    def step(self, s, actions, rng):
        reward = s.need * (actions == 0)
        s.need = rng.normal(0.7 * s.need + 0.8 * (actions == 0), 0.7)
        return Outcome(reward, reward)


@pytest.mark.parametrize("seed", range(3))
def test_a_limit_holds_in_the_states_that_the_policy_leads_to(seed):
    world = Dependence()
    data = zoo_core.load_dataset(world.log(seed, 2000), Columns(**world.columns))
    values = MLP(data.spaces.observations, [np.array([[1.0, 0]])], [np.zeros(2)])
    limited = limit_policy(GreedyPolicy(data.spaces, values), data, "help=20%")
    truth = np.mean(world.log(9, 4000, world.rule(limited)).action == "help")
    assert shares(limited, data)[0] < 0.13, "a cap on the log's rows alone would be exceeded"
    assert 0.15 < truth <= 0.205
    assert own_shares(limited, data)[0] == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("cal=10%", "Did you mean.*call"),
        ("call", "ACTION=SHARE"),
        ("call=10", "such as call=10%"),
        ("call=1", "such as call=10%"),
        ("call=-5%", "such as call=10%"),
        ("call=nan", "such as call=10%"),
        (["call=1%", "Call=2%"], "twice"),
        (["call=50%", "mail=50%", "none=50%"], "Leave one free"),
    ],
)
def test_a_bad_limit_is_refused(given, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_limits(given, people(0, 100).spaces.actions)


def test_a_limit_that_the_masks_rule_out_is_refused():
    data = people(0)
    with pytest.raises(InputError, match="masks allow nothing else"):
        limit_policy(policies(data)["greedy"], data, ["mail=5%", "none=5%"])
