"""The assumptions behind a verdict, on simulated logs that break them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit

import zoo_approx
import zoo_core
import zoo_data
from benchmarks.logs import LOGS
from benchmarks.logs.customers import Offers, Retention
from benchmarks.logs.simulator import Outcome, Simulator
from zoo_lab.offpolicy.estimation import Estimator
from zoo_lab.offpolicy.sensitivity import overturning_factor
from zoo_lab.offpolicy.tails import heavy_tail


def judge(simulator, rule, episodes, drop=(), gamma=None):
    log = simulator.log(0, episodes).drop(columns=list(drop))
    options = {"columns": simulator.columns, "gamma": gamma or simulator.gamma}
    result = zoo_core.evaluate(lambda row: np.asarray(rule(row)).item(), dataset=log, **options)
    return result["estimates"]["off-policy"]


def holds(found, simulator, rule, whole=False):
    """Within twice the 90% interval, which misses once in a thousand."""
    stem = "whole_" * whole
    steps = min(found[stem + "horizon"], 150)
    truth = simulator.value(rule, steps) - simulator.value(None, steps)
    return abs(found[stem + "gain"] - truth) <= np.ptp(found[stem + "gain_interval"])


def always(action):
    return lambda rows: action


def test_a_clean_log_values_the_steps_beyond_its_records():
    found = judge(LOGS["clean"], always("none"), 1500)
    assert (found["verdict"], found["horizon"], found["notes"][0][:3]) == ("better", 12, "54%")
    assert all(holds(found, LOGS["clean"], always("none"), whole) for whole in (False, True))
    assert found["whole_gain"] > 1.5 * found["gain"]
    assert found["constant"]["action"] == "none"
    assert found["summary"].startswith("Verdict: better than the logged policy.\nThe gain ")
    json.dumps(found, allow_nan=False)


def test_logged_propensities_undo_an_unlogged_cause():
    hidden = LOGS["hidden"]
    found, blind = (judge(hidden, always("discount"), 3000, drop) for drop in ((), ["propensity"]))
    assert (found["verdict"], holds(found, hidden, always("discount"))) == ("worse", True)
    assert "do not explain the logged propensities" in found["notes"][0]
    assert found["overturning_factor"] is None
    # Without them nothing can show it. The signal's true factor is beyond the one that is stated.
    assert blind["verdict"] == "better"
    assert 1 < blind["overturning_factor"] < np.exp(1.2 * 2)


@pytest.mark.parametrize("mdp", ["garnet", "FrozenLake-v1", "CartPole-v1"])
def test_a_logged_policy_that_trees_fit_badly_is_not_taken_for_an_unlogged_cause(mdp):
    def policy(seen):
        if mdp == "CartPole-v1":
            return int(seen["state"] @ [0, 0.05, 1, 0.3] > 0)
        return int(seen["state"] ** 2 + seen["step"] // 3) % 2

    log = zoo_data.collect(mdp, 2000, policy=policy, epsilon=0.3, mdp_args={"deadline": 30})
    behaviour = Estimator(log, 0.9, np.random.default_rng(0)).behaviour
    outcome = zoo_approx.Outcome(np.log(log.transitions.propensities))
    assert behaviour.columns.residuals(outcome).std() > 0.3
    assert not behaviour.unexplained


class Lasting(Offers):
    def behaviour(self, s, rng):
        return super().behaviour(s, np.random.default_rng(0))  # The same signal at every step.


def test_an_unlogged_cause_that_lasts_gets_no_verdict():
    found = judge(Lasting("hidden"), always("discount"), 1500)
    assert (found["verdict"], found["reliable"]) == ("cannot tell", False)
    assert "lasts from step to step" in found["reason"]


@pytest.mark.parametrize(
    ("trap", "missing"), [("drift", "the calendar"), ("habit", "past actions")]
)
@pytest.mark.parametrize("drop", [(), ["propensity"]])
def test_what_the_state_lacks_is_named_and_judged_with(trap, missing, drop):
    found = judge(LOGS[trap], always("discount"), 2500, drop)
    assert f"also depend on {missing}." in found["notes"][0]
    assert found["verdict"] != "better"
    assert not found["reliable"] or holds(found, LOGS[trap], always("discount"))


def test_a_gain_within_the_records_alone_is_not_called_better():
    found = judge(LOGS["fleet"], always("keep"), 300)
    assert found["gain_interval"][0] > 0
    assert (found["verdict"], found["reliable"]) == ("cannot tell", False)
    assert "90% of the discounted weight lies beyond the 100 recorded steps" in found["reason"]


class Investment(Simulator):
    """A cost now raises a level that pays for long after."""

    actions, observed, rows, gamma = ("invest", "save"), ("level",), 4, 0.95

    def start(self, n, rng):
        return {"level": rng.normal(1, 3, n)}

    def behaviour(self, s, rng):
        return np.full((s.n, 2), 0.5)

    def step(self, s, actions, rng):
        reward = s.level - 1.0 * (actions == 0)
        s.level = rng.normal(0.85 * s.level + 0.4 * (actions == 0), 0.2)
        return Outcome(reward, rng.normal(reward, 0.3))


def test_the_figures_follow_the_objective_where_the_records_mislead():
    found = judge(Investment(), always("invest"), 3000)
    assert Investment().value(always("invest"), 3) < Investment().value(None, 3)
    assert (found["verdict"], found["horizon"]) == ("better", 180)
    assert holds(found, Investment(), always("invest"))
    assert judge(Investment(), always("invest"), 3000, gamma=0.3)["verdict"] == "worse"


class Ageing(Simulator):
    """A machine earns less every year, and loses money soon after the records stop."""

    actions, observed, rows, gamma = ("run", "scrap"), ("age",), 21, 0.98

    def start(self, n, rng):
        return {"age": np.zeros(n)}

    def behaviour(self, s, rng):
        return np.tile([0.96, 0.04], (s.n, 1))

    def step(self, s, actions, rng):
        reward, s.age = (1 - actions) * (3 - 0.12 * s.age), s.age + 1
        return Outcome(reward, rng.normal(reward), actions == 1)


def test_a_trend_in_a_clock_may_go_on():
    assert Ageing().value(always("run"), 300) < Ageing().value(None, 300)
    assert judge(Ageing(), always("run"), 1500)["verdict"] != "better"


class Contracts(Offers):
    truly_ends = True


def test_episodes_with_numbers_that_end_by_the_clock():
    found = judge(Contracts(), always("none"), 2000)
    assert (found["verdict"], found["horizon"], found["weight_beyond"]) == ("better", 13, 0)
    assert holds(found, Contracts(), always("none"))


def test_real_actions_over_many_steps():
    def rule(rows):
        return 10.5 + 0.5 * rows["demand"]

    found = judge(LOGS["prices"], rule, 500)
    assert (found["verdict"], holds(found, LOGS["prices"], rule)) == ("better", True)


def test_a_wide_log_with_gaps_and_masks():
    def rule(rows):
        return np.where(rows["engagement"] < 0.55, "email", "none")

    found = judge(Retention(), rule, 1500)
    assert (found["reliable"], holds(found, Retention(), rule)) == (True, True)
    assert not any("incomplete" in note for note in found["notes"])


def test_columns_that_confound_only_together():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(6000, 30))).add_prefix("c")
    illness = log.c0 * log.c1
    log["action"] = np.where(rng.random(6000) < 0.05 + 0.9 * expit(-illness), "yes", "no")
    log["reward"] = rng.normal(-illness)
    columns = {"obs": "c*", "ends": "terminated"}
    found = zoo_core.evaluate(always("yes"), dataset=log, columns=columns)["estimates"][
        "off-policy"
    ]
    assert log.reward[log.action == "yes"].mean() > log.reward.mean() + 0.2
    assert abs(found["gain"]) < np.ptp(found["gain_interval"]) < 0.15


def test_a_trial_without_propensities_is_as_sharp_as_with_them():
    trial = LOGS["trial"]
    found = judge(trial, always("b"), 2000)
    stated = zoo_core.evaluate(
        always("b"), dataset=trial.log(0), columns=trial.columns | {"propensity": "uniform"}
    )["estimates"]["off-policy"]
    assert "randomised trial" in found["notes"][0]
    assert np.ptp(found["interval"]) == pytest.approx(np.ptp(stated["interval"]), rel=0.1)
    assert (found["constant"]["action"], found["constant"]["verdict"]) == ("b", "better")
    assert np.ptp(found["constant"]["gain_interval"]) > 1.2 * np.ptp(found["gain_interval"])


def test_a_rare_action_that_follows_a_column_is_no_trial():
    assert not any("trial" in note for note in judge(LOGS["fleet"], always("keep"), 60)["notes"])


def test_a_learner_s_luck_on_its_own_episodes_does_not_count():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(3000, 40))).add_prefix("c")
    log = log.assign(action=rng.choice(["a", "b"], 3000), reward=rng.normal(size=3000))
    options = {"dataset": log, "columns": {"obs": "c*", "ends": "terminated"}, "track": False}
    run = zoo_core.train("fqi", regressor="extra-trees", backups=1, diagnose=False, **options)
    followed = np.array(run.load_policy().predict(log.filter(regex="^c").to_numpy())) == log.action
    assert log.reward[followed].mean() > 0.3
    for each in run.result["estimates"]["off-policy"]["estimators"].values():
        assert abs(each["value"]) < np.ptp(each["interval"])


def test_a_heavy_tail_gets_no_verdict():
    found = judge(LOGS["loans"], always("lend"), 5000)
    assert (found["reliable"], "heavy tail" in found["reason"]) == (False, True)


@pytest.mark.parametrize(
    ("draw", "side"),
    [
        (lambda rng, n: rng.normal(size=n), None),
        (lambda rng, n: rng.lognormal(size=n), None),
        (lambda rng, n: rng.gamma(1.5, 70, n) * (rng.random(n) < 0.05), None),
        (lambda rng, n: rng.normal(size=n) - 500 * (rng.random(n) < 0.003), None),
        (lambda rng, n: rng.pareto(1.1, n), "gains"),
        (
            lambda rng, n: rng.normal(size=n) - 20 * rng.pareto(1.3, n) * (rng.random(n) < 0.01),
            "losses",
        ),
    ],
)
def test_tails(draw, side):
    sides = [heavy_tail(draw(np.random.default_rng(seed), 5000)) for seed in range(40)]
    assert sides.count(side) >= 37


def test_outcomes_that_never_vary_rest_on_nothing():
    log = LOGS["clean"].log(0, 200).assign(reward=-1.0)
    result = zoo_core.evaluate(always("none"), dataset=log, columns=LOGS["clean"].columns)
    assert not result["estimates"]["off-policy"]["reliable"]


@given(seed=st.integers(0, 1000), factor=st.floats(1.1, 20))
def test_the_overturning_factor_is_that_of_the_worst_reweighting(seed, factor):
    rng = np.random.default_rng(seed)
    weights, residuals = rng.random(40), rng.standard_t(4, 40)
    worst = linprog(
        weights * residuals, A_eq=[weights], b_eq=[weights.sum()], bounds=(1 / factor, factor)
    )
    margin = weights @ residuals - worst.fun
    assert overturning_factor(weights, residuals, margin) == pytest.approx(factor, rel=0.011)


def one_step(log, obs, action=1):
    columns = {"obs": obs, "ends": "terminated"}
    return zoo_core.evaluate(always(action), dataset=log, columns=columns)["estimates"][
        "off-policy"
    ]


@pytest.mark.parametrize(
    ("busy", "cycle"),
    [
        (lambda dates: dates.day_of_week >= 5, "the day of the week"),
        (lambda dates: dates.day >= 27, "the day of the month"),
        (lambda dates: dates.hour >= 18, "the hour"),
    ],
)
def test_a_cycle_of_the_calendar_that_drives_actions_and_rewards(busy, cycle):
    rng = np.random.default_rng(0)
    dates = pd.date_range("2023-01-01", periods=9000, freq="97min")
    offered = rng.random(9000) < np.where(busy(dates), 0.8, 0.3)
    log = {"date": dates, "x": rng.random(9000), "action": offered * 1}
    found = one_step(pd.DataFrame(log | {"reward": rng.normal(busy(dates) - 0.2 * offered)}), "x")
    assert cycle in found["notes"][0]
    assert found["verdict"] == "worse"
    assert abs(found["gain"] + 0.2 * (1 - offered.mean())) < np.ptp(found["gain_interval"])


def test_a_confounder_with_hundreds_of_labels():
    rng = np.random.default_rng(0)
    shops, quality = rng.integers(500, size=15_000), rng.normal(size=500)
    offered = rng.random(15_000) < expit(1.5 * quality[shops])
    log = {"shop": np.char.add("s", shops.astype(str)), "x": rng.random(15_000)}
    log |= {"action": offered * 1, "reward": rng.normal(quality[shops] - 0.1 * offered)}
    found = one_step(pd.DataFrame(log), "shop,x")
    assert (found["reliable"], "depend on shop" in found["reason"]) == (False, True)


def test_a_column_of_another_action_s_probability_is_noticed():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"x": rng.random(2000), "propensity": rng.uniform(0.1, 0.4, 2000)})
    log = log.assign(action=1 * (rng.random(2000) < log.propensity), reward=rng.normal(size=2000))
    assert "propensities do not fit" in one_step(log, "x")["reason"]


@pytest.mark.parametrize("propensity", [1.0, 1e-300])
def test_a_rule_that_the_log_never_follows(propensity):
    x = np.random.default_rng(0).normal(size=500)
    log = pd.DataFrame({"x": x, "action": (x > 0) * 1, "reward": x, "propensity": 1.0})
    log.loc[0, ["action", "propensity"]] = int((x[0] > 0) ^ (propensity < 1)), propensity
    columns = {"obs": "x", "ends": "terminated"}
    result = zoo_core.evaluate(lambda row: int(row["x"] <= 0), dataset=log, columns=columns)
    assert not result["estimates"]["off-policy"]["reliable"]


class Wear(Simulator):
    """Pushing pays, and wears. Wear costs only at levels that the log hardly reaches."""

    actions, observed, rows = ("push", "rest"), ("wear",), 13

    def start(self, n, rng):
        return {"wear": np.ones(n)}

    def behaviour(self, s, rng):
        return np.tile([0.3, 0.7], (s.n, 1))

    def step(self, s, actions, rng):
        reward = (actions == 0) - 5.0 * (s.wear > 3.5)
        s.wear = rng.normal(0.8 * s.wear + 0.8 * (actions == 0), 0.1)
        return Outcome(reward, rng.normal(reward))


def test_a_column_that_the_policy_moves_counts_though_nothing_shows_its_cost():
    assert Wear().value(always("push"), 100) < Wear().value(None, 100)
    assert judge(Wear(), always("push"), 500)["verdict"] != "better"
