import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete

import zoo_core
import zoo_data
from benchmarks.logs import LOGS
from zoo_core import Dataset, DatasetSource, InputError, Transitions
from zoo_core.plugin import Algorithm, Budget
from zoo_core.registry import load_target, registry
from zoo_core.spaces import Spaces
from zoo_core.storage import load_code
from zoo_lab import advise, compare, tune
from zoo_lab.advice.candidates import CONSTANT, LEARNER, TREE, VARIANT, Candidate, Roster
from zoo_lab.advice.choice import Entry, choose
from zoo_lab.offpolicy.bootstrap import Estimate
from zoo_lab.offpolicy.cross_fitting import CrossFitting, learned
from zoo_mlflow.privacy import shareable_record

QUIET = {"track": False, "diagnose": False, "jobs": 1}
COUPONS = "--obs idle_days,area,basket,age --ends terminated --no-track --jobs 1"


@pytest.fixture(autouse=True)
def _advisers(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(Path(__file__).with_name("advisers.py"), "advisers.py")


def decisions(seed, effects, count=1200):
    """A trial in which action 1 adds `effects[state]` to a reward with unit noise."""
    rng, ends = np.random.default_rng(seed), np.ones(count, bool)
    states, actions = rng.integers(len(effects), size=(count, 1)), rng.integers(2, size=count)
    rewards = np.asarray(effects)[states[:, 0]] * actions + rng.normal(size=count)
    steps = Transitions(states, actions, rewards, states, ends, ~ends)
    return Dataset(steps, Spaces.of(Discrete(len(effects)), Discrete(2)))


MIXED = np.resize([2.0, -2.0], 60)
"""No constant action gains, a tree names too few of the states, and the best policy gains 1."""


def means(data):
    kind = load_code("advisers.py:Means")
    source = DatasetSource(data, None, 1.0, Budget(iterations=1))
    return learned(kind(kind.settings_class(), source, np.random.default_rng(0)))


def rows_of(run):
    return {row["name"]: row for row in run.estimates["advice"]["candidates"]}


class TestCrossFitting:
    def test_a_learner_of_noise_gains_nothing_and_its_interval_allows_for_shared_folds(self):
        gains, errors, covered, flattered = [], [], 0, 0
        for seed in range(120):
            folds = CrossFitting(decisions(seed, np.zeros(8)), 1.0, seed)
            found = folds.appraise([means(folds.without(k)) for k in range(folds.count)])
            low, high = found.outline()["gain_interval"]
            gains.append(found.gain.value)
            errors.append(found.gain.draws.std())
            covered += low <= 0 <= high
            flattered += seed < 20 and folds.in_sample(means(folds.data)).verdict == "better"
        assert flattered >= 10
        assert abs(np.mean(gains)) < 3 * np.std(gains) / np.sqrt(len(gains))
        assert np.std(gains) > 1.15 * np.mean(errors)  # The bootstrap alone would be too sure.
        assert covered >= 0.88 * len(gains)

    def test_each_fold_is_judged_by_its_own_policy_against_the_exact_value(self):
        mdp = zoo_core.load_mdp("garnet", {"states": 6, "actions": 2, "max_episode_steps": 12})
        folds = CrossFitting(zoo_data.collect(mdp, episodes=3000), 0.5, 0)
        policies = [
            zoo_core.policies.GreedyPolicy(
                mdp.spaces, zoo_core.functions.Table(mdp.spaces.observations, np.eye(2)[[k] * 6])
            )
            for k in range(folds.count)
        ]
        values = [mdp.value(each, 0.5) for each in policies]
        low, high = folds.appraise(policies).estimate.interval(0.999)
        assert low < np.mean(values) < high
        assert not any(low < each < high for each in values)

    def test_one_policy_in_every_fold_gets_its_plain_estimate(self):
        simulator = LOGS["clean"]
        data = zoo_core.load_dataset(
            simulator.log(0, 300), zoo_core.columns.Columns(**simulator.columns)
        )
        policy = zoo_core.train("pevi", dataset=data, iterations=1, holdout=0, track=False).policy
        folds = CrossFitting(data, 0.9, 0)
        pooled, plain = folds.appraise([policy] * folds.count), folds.in_sample(policy)
        assert pooled.whole_gain.draws == pytest.approx(plain.whole_gain.draws)

    def test_an_interval_keeps_widening_beyond_what_the_draws_show(self):
        estimate = Estimate(0.0, np.random.default_rng(0).normal(size=1000), 10**6)
        assert estimate.interval(1 - 2e-6)[1] == pytest.approx(4.75, rel=0.2)


class TestChoice:
    def entry(self, sort, gain, verdict="better", bias=0.0, reliable=True):
        report = {"whole_gain": gain, "verdict": verdict, "reliable": reliable, "episodes": 500}
        margin = bias + (2 if sort == VARIANT else 1.5)
        report["whole_gain_interval"] = [gain - margin, gain + margin]
        draws = np.random.default_rng(len(sort) + int(100 * gain)).normal(gain, 0.5, 1000)
        return Entry(
            Candidate(sort, sort, "one" if sort in (LEARNER, VARIANT) else None),
            report,
            draws,
            bias,
        )

    @pytest.mark.parametrize(
        ("entries", "winner"),
        [
            ([(CONSTANT, 9.5), (TREE, 9.8), (LEARNER, 10)], CONSTANT),
            ([(CONSTANT, 5), (TREE, 9.8), (LEARNER, 10)], TREE),
            ([(CONSTANT, 5), (TREE, 7), (LEARNER, 10), (VARIANT, 10.3)], LEARNER),
            ([(LEARNER, 10.5, "better", 4), (VARIANT, 10)], VARIANT),
            ([(LEARNER, 10, "better", 0.4), (VARIANT, 10.2)], VARIANT),
            ([(CONSTANT, 5), (LEARNER, 50, "cannot tell")], CONSTANT),
            ([(CONSTANT, 1, "cannot tell"), (LEARNER, 50, "better", 0, False)], None),
        ],
    )
    def test_the_simplest_that_is_shown_better_and_level_with_the_best_wins(self, entries, winner):
        chosen = choose([self.entry(*each) for each in entries])
        assert (chosen and chosen.candidate.sort) == winner

    @pytest.mark.parametrize("wanted", [(), ("all",), ("pevi",), ("advisers.py:Means",)])
    def test_all_that_might_be_tried_share_one_error_rate(self, wanted):
        roster = Roster(decisions(0, MIXED), wanted)
        count, variants = len(roster.defaults), sum(map(roster.variants, roster.algorithms), [])  # noqa: RUF017
        shares = [CONSTANT, *[LEARNER, TREE] * count, *[VARIANT] * len(variants)]
        assert sum(map(roster.share, shares)) == pytest.approx(1)


class TestAdvice:
    def test_a_trial_gets_its_best_arm_and_an_ordinary_run(self, zoo):
        LOGS["trial"].log(100).to_csv("log.csv", index=False)
        flags = "--dataset log.csv --obs lab* --ends terminated --no-track"
        found = zoo.json("advise", flags, "--out advice")
        assert found.keys() == zoo.json("train fqi-lcb", flags).keys()
        assert found["estimates"]["advice"]["choice"] == "always b"
        low, high = found["estimates"]["off-policy"]["gain_interval"]
        assert 0 < low < 33.25 < high
        predicted = zoo("predict advice log.csv --out actions.csv")
        assert "Keep" not in predicted.err
        assert set(pd.read_csv("actions.csv")["action"]) == {"b"}
        assert zoo("export advice --format onnx --out advice.onnx").status == 0
        assert zoo("report advice --no-track").status == 0

    def test_its_own_log_gets_the_cross_fitted_verdict_again_and_never_one_in_sample(self, zoo):
        (log := LOGS["coupons"].log(100, 1500)).to_csv("log.csv", index=False)
        found = zoo.json("advise --dataset log.csv --learners pevi --out advice", COUPONS)
        log[::-1].to_csv("sorted.csv", index=False)
        for flags in ("", "--dataset sorted.csv"):
            assert zoo.json("eval advice", flags)["estimates"] == found["estimates"]
        log.assign(reward=-log["reward"]).to_csv("other.csv", index=False)
        for words in ("advice --gamma 0.5", "advice --dataset other.csv"):
            assert "learned on every episode" in zoo.refusal("eval", words)
        LOGS["coupons"].log(101, 1500).to_csv("new.csv", index=False)
        assert zoo.json("eval advice --dataset new.csv")["dataset"]["held_out_episodes"] > 1450

    def test_where_nothing_helps_it_says_to_keep_and_whoever_uses_the_policy_is_told(self, zoo):
        (log := LOGS["placebo"].log(100)).to_csv("log.csv", index=False)
        answer = zoo(
            "advise --dataset log.csv --obs lab0,lab1 --ends terminated --no-track --out a"
        )
        assert "Advice: keep today's decisions." in answer.out
        assert "zoo predict" not in answer.out
        assert zoo_core.Run("a").estimates["off-policy"]["verdict"] == "cannot tell"
        for words in (
            "predict a log.csv --out b.csv",
            "export a --format onnx --out a.onnx",
            "eval a",
        ):
            assert "Keep today's decisions" in zoo(words).err
        for well in (True, False):
            rows = (log["lab0"] < 0) == well
            today = np.mean(log["action"][rows] == "a")
            assert pd.read_csv("b.csv")["probability_a"][rows].mean() == pytest.approx(
                today, abs=0.06
            )

    @pytest.mark.parametrize("count", [1, 3, 19])
    def test_a_tiny_log_gets_a_reason_and_no_learner(self, count):
        advice = advise(decisions(0, [5.0], count), **QUIET).estimates["advice"]
        assert (advice["keep"], advice["candidates"]) == (True, [])
        assert "too few" in advice["reason"]

    def test_a_plugins_learner_takes_part_at_its_strengths_and_a_failure_is_reported(
        self, monkeypatch
    ):
        [(owner, _)] = registry().algorithms.claims["advise"]

        def offer(name, **more):
            target, access = load_code(f"advisers.py:{name}"), {"dataset": Budget(iterations=1)}
            return [(owner, Algorithm(name.lower(), target, "", "theirs", access, **more))]

        claims = {
            "advise": registry().algorithms.claims["advise"],
            "doubter": offer("Doubter", pessimism={"doubt": (0.0, 9.0)}),
            "broken": offer("Broken"),
            "means": offer("Means", actions=("continuous",)),
        }
        monkeypatch.setattr(registry().algorithms, "claims", claims)
        run = advise(decisions(0, MIXED), **QUIET)
        assert run.estimates["advice"]["choice"] == "doubter,doubt=0.0"
        assert run.estimates["advice"]["skipped"] == {"means": "not for discrete actions"}
        assert np.mean(np.array(run.policy.predict(range(60))) == (MIXED > 0)) > 0.95
        assert any("broken" in each and "a secret cell" in each for each in run.findings)
        shared = shareable_record(run)
        assert shared["result"]["estimates"]["off-policy"]["verdict"] == "better"
        assert "secret" not in json.dumps(shared)

    def test_a_winner_whose_last_fit_goes_wrong_is_set_aside(self):
        run = advise(decisions(0, MIXED), learners="advisers.py:Unsteady", **QUIET)
        assert rows_of(run)["Unsteady"]["verdict"] == "better"
        assert run.estimates["advice"]["choice"] != "Unsteady"
        assert any("does not bear out" in each for each in run.findings)
        if not run.estimates["advice"]["keep"]:
            assert np.dot(run.policy.predict(range(60)), MIXED) > 0

    def test_cores_and_interruptions_change_nothing(self, monkeypatch):
        class Interrupt:
            def zoo_run_progress(self, training):
                training.stop()

        data, options = decisions(0, MIXED), QUIET | {"learners": ["advisers.py:Means", "vi-lcb"]}
        plain = advise(data, **options)
        resumed = advise(data, listeners=[Interrupt()], **options)
        assert "unfinished" in resumed.policy.origin["caution"]
        while not resumed.converged:
            resumed = zoo_core.resume(
                resumed, dataset=data, iterations=1000, listeners=[Interrupt()]
            )
        monkeypatch.setattr("zoo_lab.advice.fitting.LEAST_WORK", 0)
        for other in (resumed, advise(data, **options | {"jobs": 2})):
            assert other.estimates == plain.estimates
            files = [(each.path / "policy.safetensors").read_bytes() for each in (plain, other)]
            assert files[0] == files[1]

    def test_a_limit_is_kept_and_its_cost_is_the_true_one(self):
        simulator = LOGS["coupons"]
        options = {"columns": simulator.columns, "learners": "pevi", **QUIET}
        run = advise(simulator.log(100), limit={"coupon": 0.1}, **options)
        rule, advice = simulator.rule(run.policy), run.estimates["advice"]
        assert 0.05 < np.mean(np.array(rule(simulator.log(101))) == "coupon") <= 0.11
        assert advice["exceeded_today"] == ["coupon"]
        free = simulator.rule(advise(simulator.log(100), **options).policy)
        low, high = advice["cost_of_limits"]["cost_interval"]
        assert 0 < low < simulator.value(free, 1) - simulator.value(rule, 1) < high

    def test_masks_hold_and_a_limit_that_they_rule_out_is_refused(self):
        data = decisions(0, [2.0, 2.0, 2.0])
        steps, states = data.transitions[:], data.transitions.observations[:, 0]
        steps.masks = steps.next_masks = np.c_[states != 0, states != 1]
        data = Dataset(steps[steps.masks[np.arange(len(steps)), steps.actions]], data.spaces)
        run = advise(data, learners="vi-lcb", **QUIET)
        assert run.estimates["advice"]["choice"] == "always 1"
        assert run.policy.predict([0, 1, 2]) == [1, 0, 1]
        with pytest.raises(InputError, match="cannot be kept"):
            advise(data, limit="1=10%", **QUIET)

    @pytest.mark.parametrize(
        ("words", "message"),
        [
            ("--limit cupon=10%", "Did you mean 'coupon'"),
            ("--learners pevy", "Did you mean 'pevi'"),
            ("--learners td", "no candidate"),
            ("--jobs 0", "jobs is 0"),
        ],
    )
    def test_bad_input_is_refused_before_any_work(self, zoo, words, message):
        LOGS["coupons"].log(0, 50).to_csv("log.csv", index=False)
        assert message in zoo.refusal("advise --dataset log.csv", COUPONS, words)
        assert not Path("runs").exists()


@pytest.mark.usefixtures("in_process")
class TestOnALogAlone:
    def test_more_seeds_do_not_make_a_winner_of_noise(self):
        contestants = [f"advisers.py:Means,doubt={doubt}" for doubt in (0, 0.1, 9)]
        found = compare(contestants, dataset=decisions(0, np.zeros(8)), seeds=5, **QUIET)
        assert found.winner is None
        assert not any(row["better"] for row in found.problems[0]["rows"])

    @pytest.mark.parametrize(("effects", "confirmed"), [(MIXED, True), (0 * MIXED, False)])
    def test_tuning_confirms_only_what_helps(self, effects, confirmed):
        zoo_data.save_dataset(decisions(0, effects), "log.csv")
        found = tune("advisers.py:Doubter", dataset="log.csv", trials=4, seeds=1, **QUIET)
        assert (found.confirmed, bool(found.settings)) == (confirmed, confirmed)
        verdict = zoo_core.evaluate(found.result["policy"])["estimates"]["off-policy"]["verdict"]
        assert (verdict == "better") == confirmed
        assert zoo_core.train(config=found.file, track=False).dataset["held_out_episodes"] == 240

    def test_episodes_that_a_given_policy_learned_on_are_not_judged_on(self):
        zoo_data.save_dataset(decisions(0, MIXED), "log.csv")
        first = zoo_core.train("vi-lcb", dataset="log.csv", holdout=0.5, track=False)
        found = compare([f"spibb,behaviour={first.path}"], dataset="log.csv", seeds=1, **QUIET)
        [[run]] = found.groups.values()
        assert run.estimates["off-policy"]["episodes"] == 600

    def test_a_log_of_a_few_episodes_is_refused(self):
        with pytest.raises(InputError, match="at least 5 episodes"):
            compare(["vi-lcb"], dataset=decisions(0, MIXED, 4), **QUIET)


@pytest.mark.parametrize(
    "name", [each.name for each in registry().algorithms.all() if each.pessimism]
)
def test_each_declared_strength_is_a_valid_setting_and_not_the_default(name):
    algorithm = registry().algorithms.get(name)
    settings = load_target(algorithm.target).settings_class
    for key, values in algorithm.pessimism.items():
        assert all(settings(**{key: value}) != settings() for value in values)
