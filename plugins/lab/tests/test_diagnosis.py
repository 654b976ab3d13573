import json
import re

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
import zoo_data
from zoo_core import Transitions
from zoo_core.experience import uncovered
from zoo_core.functions import MLP, Table
from zoo_core.policies import DeterministicPolicy, GaussianPolicy, SoftmaxPolicy
from zoo_core.runs import make_plan
from zoo_core.spaces import Spaces
from zoo_lab.diagnosis import sampled
from zoo_lab.diagnosis.experience import SAMPLE_SIZE, TrainingData
from zoo_lab.diagnosis.shift import drawdowns

pytestmark = pytest.mark.usefixtures("toys")
PLANE = Spaces.of(gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Discrete(2))


def train(*names, **options):
    return zoo_core.train(*names, **{"track": False, "eval_episodes": 5} | options)


def script(**options):
    return train("toys.py:Script", "toys.py:Coin", **{"steps": 240, "gamma": 1.0} | options)


def steps_at(points, actions):
    zeros = np.zeros(len(points))
    return Transitions(points, actions, zeros, points, zeros > 0, zeros > 0)


def test_a_third_party_learner_gets_its_belief_and_residuals_measured():
    run = script(belief=3.0)
    found = run.diagnosis
    assert (found["believed"], found["earned"], found["uncovered"]) == (3, 5, 0)
    # Four steps miss by the reward of 1, and the last by 3 - 1. Half of the data has no reward.
    assert found["residual_on_policy"] == pytest.approx(((4 * 1 + 4) / 5) ** 0.5)
    assert found["residual_on_data"] == pytest.approx(((4 * 0.5 + 6.5) / 5) ** 0.5, abs=0.1)
    assert found["flags"] == run.findings == []


@pytest.mark.parametrize(
    ("options", "flag", "words"),
    [
        (
            {"belief": 9.0, "actions": [0]},
            "overestimation",
            "expects a discounted return of 9, and the policy earns 0",
        ),
        ({"actions": [1, 0]}, "oscillation", "came back to where it had been 2 iterations before"),
        ({"belief": 1.0, "growth": 1.5, "gamma": 0.5}, "divergence", "rewards allow at most 2"),
    ],
)
def test_each_fault_is_named_with_a_cure(options, flag, words):
    run = script(**options)
    assert run.diagnosis["flags"][0] == flag
    assert words in str(run)
    assert "a conservative algorithm (cpi," in run.findings[0]


def test_overestimation_that_did_no_harm_is_not_raised_and_poor_coverage_is():
    assert script(belief=9.0, actions=[1] * 50 + [0], iterations=20).diagnosis["flags"] == []
    assert "Poor coverage: 100% of the policy's decisions" in str(script(explore=False))


@pytest.mark.parametrize("belief", [0.0, 50.0])
def test_what_a_policy_earns_does_not_lean_on_its_critic_at_a_time_limit(belief):
    found = script(belief=belief, gamma=0.9, mdp_args={"max_episode_steps": 2}).diagnosis
    assert (found["earned"], found["beyond_limit"]) == pytest.approx((1.9, 0.81 * 10))


def test_a_collapse_is_seen_in_the_returns_and_noise_is_not(toys):
    class Forgetful(toys.Dial):
        def step(self):
            self.probability = 0.98 if self.source.progress < 0.6 else 0.02
            return super().step()

    fallen = train(Forgetful, "toys.py:Coin", steps=640, eval_episodes=30)
    assert "Fall: the policy's return had reached 5" in fallen.findings[0]
    for seed in range(10):
        steady = train(
            toys.Dial, "toys.py:Coin", steps=640, seed=seed, eval_episodes=30, evaluations=0
        )
        assert steady.diagnosis["flags"] == ["no progress"]


def test_api_is_flagged_on_garnets_and_cpi_is_not():
    flags = {"api": 0, "cpi": 0}
    for name in flags:
        for seed in range(5):
            run = train(name, "garnet", mdp_args={"seed": seed}, evaluations=0, eval_episodes=1)
            flags[name] += "oscillation" in run.diagnosis["flags"]
    assert flags["api"] >= 4
    assert flags["cpi"] <= 1


def test_td_on_baird_is_flagged(zoo):
    answer = zoo("train td baird --no-track")
    assert answer.status == 1
    [note] = [line for line in answer.err.splitlines() if "Divergence:" in line]
    assert "gtd2, tdc" in note
    assert "on-policy data" in note
    assert "smaller step" not in note


def test_planning_without_pessimism_is_flagged_on_sepsis_logs():
    mdp = zoo_core.load_mdp("icu-sepsis")
    log = zoo_data.collect(mdp, episodes=2000, policy="clinicians")
    plain, safe = (train(name, mdp, dataset=log, holdout=0) for name in ("fqi", "spibb"))
    assert plain.diagnosis["flags"][:2] == ["overestimation", "poor coverage"]
    assert plain.diagnosis["believed"] > 0.9 > 0.8 > plain.diagnosis["earned"]
    assert "a pessimistic algorithm (vi-lcb," in str(plain)
    assert safe.diagnosis["flags"] == []


def test_with_no_simulator_the_belief_is_held_against_held_out_episodes():
    log = zoo_data.collect("toys.py:Coin", episodes=300)
    options = {"dataset": log, "iterations": 3, "gamma": 1.0}
    assert train("toys.py:Script", belief=5.0, **options).diagnosis["flags"] == []
    assert train("toys.py:Script", belief=20.0, **options).diagnosis["flags"] == []  # No harm.
    boastful = train("toys.py:Script", belief=20.0, actions=[0], **options)
    assert "estimated, from held-out episodes, to earn" in boastful.findings[0]


def test_a_critic_may_count_rewards_beyond_the_end_of_the_record():
    log = zoo_data.collect("toys.py:Coin", episodes=300, mdp_args={"max_episode_steps": 2})
    run = train("toys.py:Script", dataset=log, iterations=3, gamma=0.99, belief=4.9)
    assert run.estimates["off-policy"]["value"] < 2.5
    assert run.diagnosis["flags"] == []


@pytest.mark.parametrize("mdp", ["FrozenLake-v1", "CliffWalking-v1", "inventory"])
def test_value_iteration_is_healthy(mdp):
    found = train("value-iteration", mdp).diagnosis
    assert found["flags"] == []
    assert found["believed"] == pytest.approx(found["earned"], abs=1e-4)
    assert found["loss"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (
            ("ppo", "Pendulum-v1"),
            {"steps": 400, "n_envs": 2, "rollout_steps": 50, "eval_episodes": 2},
        ),
        (("fqi", "inventory"), {"steps": 3000, "iterations": 5}),
    ],
)
def test_the_diagnosis_changes_nothing_that_is_learned(names, options):
    watched, alone = (train(*names, diagnose=on, evaluations=1, **options) for on in (True, False))
    assert "diagnosis" in watched.result
    assert "diagnosis" not in alone.result
    assert watched.return_mean == alone.return_mean
    files = [(run.path / "policy.safetensors").read_bytes() for run in (watched, alone)]
    assert files[0] == files[1]


def test_a_resumed_run_concludes_the_same():
    class Stop:
        def zoo_run_progress(self, training, metrics):
            if metrics["iteration"] == 121:
                training.stop()

    options = {"actions": [0, 1, 1], "belief": 9.0, "steps": 5000}
    whole, cut = script(**options), script(listeners=[Stop()], **options)
    resumed = zoo_core.resume(cut, steps=5000)
    assert json.dumps(resumed.diagnosis) == json.dumps(whole.diagnosis)
    assert resumed.findings == whole.findings != []


@given(st.lists(st.integers(1, 30_000), min_size=1, max_size=8))
def test_the_sample_is_uniform_however_the_data_is_batched(sizes):
    plan = make_plan({"algorithm": "lspi", "mdp": "MountainCar-v0"})
    total = sum(sizes)
    points = np.arange(total, dtype=float)[:, None] * [1, 1]
    steps = steps_at(points, np.arange(total) % 2)
    batched, whole = TrainingData(plan, {}, False), TrainingData(plan, {}, False)
    whole.add(steps)
    for start, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
        batched.add(steps[start : start + size])
    kept = batched.sample.observations[:, 0]
    assert np.array_equal(kept, whole.sample.observations[:, 0])
    assert min(total, SAMPLE_SIZE // 2) <= len(set(kept)) == len(kept) <= SAMPLE_SIZE
    assert abs(kept.mean() - (total - 1) / 2) <= 0.05 * total
    assert total < 100 or abs(batched.sample.actions.mean() - 0.5) < 0.07


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_coverage_finds_new_states_and_new_actions_in_any_units(unit):
    rng, left = np.random.default_rng(0), np.zeros(2000, int)
    data = steps_at(rng.normal(100, 1, (2000, 2)) * [unit, 1], left)

    def share(centre, action):
        points = rng.normal(centre, 1, (200, 2)) * [unit, 1]
        return uncovered(data, steps_at(points, left[:200] + action), PLANE).mean()

    assert share(100, 0) < 0.05
    assert share([107, 100], 0) > 0.95
    assert share(100, 1) == 1


def test_the_step_of_a_discrete_policy_is_exact():
    spaces = Spaces.of(gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2))
    old, new = (
        SoftmaxPolicy(spaces, Table(spaces.observations, np.log([probabilities])))
        for probabilities in ([0.5, 0.5], [0.9, 0.1])
    )
    found = sampled.move(old, new, np.zeros((3, 1), int), None).metrics
    kl = 0.5 * np.log(0.5 / 0.9) + 0.5 * np.log(0.5 / 0.1)
    assert found == pytest.approx({"kl": kl, "total_variation": 0.4})


def test_the_step_of_a_continuous_policy_matches_the_closed_form():
    spaces = Spaces.of(PLANE.observations.space, gymnasium.spaces.Box(-9, 9, (1,)))
    means = [MLP(spaces.observations, [np.zeros((2, 1))], [np.full(1, at)]) for at in (0.0, 0.5)]
    rows = np.zeros((20_000, 2), np.float32)
    found = sampled.move(*(GaussianPolicy(spaces, m, np.zeros(1)) for m in means), rows, None)
    expected = {"action_shift": 0.5, "kl": 0.125, "total_variation": 0.1974}
    assert found.metrics == pytest.approx(expected, abs=0.01)
    fixed = sampled.move(*(DeterministicPolicy(spaces, m) for m in means), rows, None)
    assert fixed.metrics == {"action_shift": 0.5}


def test_a_long_fall_counts_once():
    assert drawdowns([0, 9, 7, 5, 5.2, 3, 8, 8, 1], 1.0) == [6, 7]
    assert drawdowns([0, 1, 0.5, 2, 1.5, 3], 1.0) == []


def test_the_example_draws_three_faults_beside_their_cures(example):
    out = "\n".join(map(" ".join, example("diagnosis")))
    for line in ("api: oscillation", "td: divergence", "median worst fall 0%"):
        assert line in out
    [(believed, earned)] = re.findall(r"no pessimism: believes (\S+) earns (\S+)", out)
    assert float(believed) > float(earned) + 0.1
    assert "cpi: oscillation" not in out


@pytest.mark.parametrize(("columns", "actions"), [(17, 2), (4, 18), (300, 2), (3, None)])
def test_coverage_is_quiet_on_fresh_data_of_any_width_and_finds_a_shift(columns, actions):
    rng, boxes = np.random.default_rng(0), gymnasium.spaces
    choices = boxes.Discrete(actions) if actions else boxes.Box(-1, 1, (1,))
    spaces = Spaces.of(boxes.Box(-np.inf, np.inf, (columns,)), choices)

    def steps(count, shift=0):
        rows = rng.normal(size=(count, columns))
        rows[:, : 1 + columns // 20] += shift
        return steps_at(rows, spaces.actions.sample(count, rng))

    data = steps(1500)
    assert uncovered(data, steps(300), spaces).mean() < 0.05
    assert uncovered(data, steps(300, shift=10), spaces).mean() > 0.95


def test_the_memory_of_the_first_release_is_carried_on():
    from zoo_lab.diagnosis.observer import _migrated

    old = {"looks": [{"iteration": 1}], "data": {"seen": 7, "kept": 7}, "landmarks": None}
    new = {"snapshots": [{"iteration": 1}], "data": {"drawn": 7, "kept": 7}, "landmarks": None}
    assert _migrated(old) == _migrated(new) == new | {"history": {}, "curve": []}
