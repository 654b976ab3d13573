"""`--stop-at`, `--keep-best`, the evaluation MDP, the saved form, and what evaluation costs."""

import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import zoo_core
from tests.support import QUIET, QLearner, command, policy_bytes
from zoo_core import OnlineSource, setting
from zoo_core.critic import VCritic
from zoo_core.functions import Table
from zoo_core.policies import SoftmaxPolicy
from zoo_core.runs import make_plan, progress
from zoo_core.runs import testbed as testbeds

HERE = __file__


class Dial(gymnasium.Env):
    """Action a earns a, with noise; or else 1 with probability a / 10, at the last step."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(11)
    steps = 0

    def __init__(self, noise=0.0, length=1, coin=False, peak=10):
        self.noise, self.length, self.coin, self.peak = noise, length, coin, peak

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        Dial.steps, self.time = Dial.steps + 1, self.time + 1
        if str(Dial.steps) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.time != self.length:
            return 0, 0.0, False, False, {}
        level, rng = self.peak - abs(self.peak - action), self.np_random
        reward = rng.random() < level / 10 if self.coin else level + self.noise * rng.normal()
        return 0, float(reward), True, False, {}


class Script(zoo_core.Settings):
    actions: tuple[int, ...] = setting((0,), "The mode after each iteration; the last one stays")
    sharpness: float = setting(50.0, "Its logit")


class Scripted(zoo_core.Learner[Script, OnlineSource]):
    """It takes the same action everywhere, and its critic says the iteration's number."""

    settings_class, remembers, divergence_margin = Script, ("count",), np.inf

    def __init__(self, settings, source, rng):
        super().__init__(settings, source, rng)
        self.count = 0
        source.open(1)

    def step(self):
        self.source.collect(lambda rows, _: np.zeros(len(rows), int), 100)
        self.count += 1
        return {}

    @property
    def policy(self):
        pair, actions = self.source.spaces, self.settings.actions
        logits = np.zeros((pair.observations.n_states, pair.actions.n_actions))
        logits[:, actions[min(max(self.count, 1), len(actions)) - 1]] = self.settings.sharpness
        return SoftmaxPolicy(pair, Table(pair.observations, logits))

    @property
    def critic(self):
        encoder = self.source.spaces.observations
        return VCritic(Table(encoder, np.full((encoder.n_states, 1), self.count / 1000)))


def scripted(actions, mdp=Dial, **options):
    usual = {"steps": 100 * len(actions), "track": False, "diagnose": False}
    return zoo_core.train(Scripted, mdp, actions=actions, **usual | options)


def believed(run):
    """The iteration that the saved critic is from."""
    return round(1000 * run.policy.critic.v(run.policy.spaces.observations.rows())[0])


def outcome(run):
    result = zoo_core.Run(run).result
    rows = [row | {"seconds": 0} for row in zoo_core.Run(run).metrics()]
    return policy_bytes(run), result | {"run": 0, "learn_seconds": 0}, rows


@pytest.mark.parametrize("seed", range(4))
def test_a_lucky_streak_does_not_stop_a_run_and_the_goal_soon_does(seed):
    """Nine in ten and eight in ten often give five or twenty wins in a row."""
    options = {"mdp_args": {"coin": True}, "steps": 10**6, "seed": seed}
    run = scripted([8] * 30 + [9] * 10 + [10], stop_at=0.97, **options)
    assert (run.stopped_by, run.policy(0), run.return_mean) == ("goal", 10, 1)
    assert 41 <= run.iterations <= 44
    assert "at the goal of 0.97" in str(run)


def test_a_run_that_stopped_at_its_goal_goes_on_as_if_it_had_not(zoo):
    words = f"train {HERE}:Scripted {HERE}:Dial --set actions=1,2,6,6,9,9,3 --steps 900 --no-track"
    first = zoo.json(words, "--mdp-arg noise=0.5 --stop-at 5 --out run")
    assert (first["stopped_by"], first["iterations"]) == ("goal", 3)
    assert zoo.json("resume run --stop-at 4")["iterations"] == 3
    assert zoo.json("resume run --stop-at 8")["iterations"] == 5
    last = zoo.json("resume run")
    assert (last["stopped_by"], last["steps"], last["goal"]) == ("budget", 900, None)
    zoo.json(words, "--mdp-arg noise=0.5 --out whole")
    assert policy_bytes("run") == policy_bytes("whole")
    assert "before the return was shown to reach 11" in zoo(words, "--stop-at 11").out


@pytest.mark.parametrize(("name", "limit"), [("FrozenLake-v1", 30), ("CliffWalking-v1", 333)])
@pytest.mark.parametrize("sharpness", [0, 3, 50])
def test_the_exact_return_is_that_of_a_finite_horizon(name, limit, sharpness):
    options = {"algorithm": Scripted, "mdp": name, "mdp_args": {"max_episode_steps": limit}}
    plan = make_plan(options, {"actions": [2], "sharpness": sharpness, "steps": 1})
    policy = plan.make_learner(plan.make_source()).policy.sampling()
    table, values = plan.mdp.table(policy), np.zeros(plan.mdp.model.n_states)
    for _ in range(limit):
        values = (table * plan.mdp.model.backup(values, 1.0)).sum(axis=1)
    found = testbeds.Testbed.of(plan.mdp, plan).expected_return(policy)
    assert found == pytest.approx(plan.mdp.model.initial @ values)


def test_on_a_model_the_goal_is_the_return_and_not_the_discounted_value():
    run = zoo_core.train("value-iteration", "FrozenLake-v1", stop_at=0.6, track=False)
    assert (run.stopped_by, run.goal["episodes"]) == ("goal", None)
    assert run.value < 0.6 < zoo_core.evaluate(run, episodes=500)["return_interval"][1]


@pytest.mark.parametrize("seed", range(4))
def test_the_best_is_saved_with_its_critic_and_scored_afresh(seed):
    actions = [1, 3, 5, 8, 6, 2, 5, 1, 4, 0]
    run = scripted(actions, keep_best=True, mdp_args={"noise": 3}, seed=seed, diagnose=True)
    assert (run.policy(0), believed(run)) == (8, 4)
    assert run.best == {"iteration": 4, "steps": 400, "candidates": 10}
    alone = scripted([8] * 10, mdp_args={"noise": 3}, seed=seed)
    assert run.return_mean == alone.return_mean
    assert run.result["diagnosis"]["believed"] == pytest.approx(0.004)
    assert run.metrics()[-1]["eval_return"] < 5
    assert "the policy of iteration 4 (400 steps), the best of 10" in str(run)


def test_the_last_wins_a_tie_and_stays_a_candidate_when_the_run_is_extended():
    run = scripted([7, 1, 7, 2, 2, 2], keep_best=True, steps=300)
    assert believed(run) == 3
    zoo_core.resume(run, algorithm=Scripted, mdp=Dial, steps=600)
    assert believed(zoo_core.Run(run)) == 3
    zoo_core.resume(run, algorithm=Scripted, mdp=Dial, keep_best=False)
    assert believed(zoo_core.Run(run)) == 6


def test_keeping_the_best_changes_nothing_that_is_learned():
    options = {"steps": 3000, "track": False, "learning_rate": 0.9, "eval_episodes": 2}
    kept = zoo_core.train(QLearner, "FrozenLake-v1", keep_best=True, **options)
    curve = [row["eval_value"] for row in kept.metrics() if "eval_value" in row]
    assert kept.value == max(curve) > curve[-1]
    zoo_core.resume(kept, algorithm=QLearner, steps=4000, keep_best=False)
    whole = zoo_core.train(QLearner, "FrozenLake-v1", **options | {"steps": 4000})
    assert policy_bytes(kept) == policy_bytes(whole)


def test_a_failed_run_leaves_the_best_so_far():
    fail = [lambda metrics: 1 / (4 - metrics["iteration"])]
    with pytest.raises(ZeroDivisionError):
        scripted([1, 9, 2, 2, 2], keep_best=True, listeners=fail, out="run")
    assert zoo_core.load_policy("run")(0) == 9
    assert "(200 steps), the best of 4 so far" in str(zoo_core.Run("run"))


@pytest.mark.parametrize("option", ["--keep-best", "--stop-at=7"])
def test_a_killed_run_decides_as_one_that_never_stopped(zoo, option):
    words = f"train {HERE}:Scripted {HERE}:Dial --set actions=1,6,7,8,7,2 --set sharpness=3"
    words += " --mdp-arg noise=2 --steps 800 --no-track --no-diagnose --checkpoint-seconds 0"
    words += f" {option} --out"
    zoo.json(words, "whole")
    for name, step in (("early", 215), ("late", 470)):
        killed = command(*words.split(), name, env=os.environ | {"KILL_AT": str(step)})
        assert killed.returncode == -signal.SIGKILL
        zoo.json("resume", name)
        assert outcome(name) == outcome("whole")


@pytest.mark.parametrize("option", [{"keep_best": True}, {"stop_at": 7}])
def test_an_interruption_in_any_episode_changes_no_decision(option, monkeypatch):
    options = {"mdp_args": {"noise": 2}, "sharpness": 3, **option}
    step, before = Dial.step, Dial.steps
    whole = scripted([1, 6, 8, 7, 2], **options)
    for offset in (np.linspace(0.1, 0.99, 6) * (Dial.steps - before)).astype(int):
        fatal = Dial.steps + offset

        def interrupting(self, action, fatal=fatal):
            if Dial.steps == fatal:
                Dial.steps += 1
                raise KeyboardInterrupt
            return step(self, action)

        monkeypatch.setattr(Dial, "step", interrupting)
        with pytest.raises(KeyboardInterrupt):
            scripted([1, 6, 8, 7, 2], out=f"at{fatal}", **options)
        run = zoo_core.resume(f"at{fatal}", algorithm=Scripted, mdp=Dial)
        assert outcome(run) == outcome(whole)


def test_another_mdp_gives_the_curve_and_the_best_and_both_are_reported(zoo):
    words = f"train {HERE}:Scripted {HERE}:Dial --set actions=2,4,9,10 --steps 400 --no-track"
    text = zoo(words, "--eval-mdp-arg peak=4 --keep-best --out run").out
    run = zoo_core.Run("run")
    assert [row["eval_return"] for row in run.metrics()] == [2, 4, -1, -2]
    assert (run.policy(0), run.return_mean, run.eval_mdp["return_mean"]) == (4, 4, 4)
    assert "Dial with peak=4, where it was evaluated" in text
    zoo.json("resume run --steps 500")
    assert zoo_core.Run("run").metrics()[-1]["eval_return"] == -2
    again = zoo.json("train --config run/config.toml --steps 400 --set keep_best=false --no-track")
    assert (again["return_mean"], again["eval_mdp"]["return_mean"]) == (10, -2)
    with pytest.raises(zoo_core.InputError, match="keeps its eval_mdp_args"):
        zoo_core.resume("run", steps=600, eval_mdp_args={"peak": 5})


def test_a_comparison_ranks_in_the_evaluation_mdp(zoo):
    words = f"compare {HERE}:Scripted,actions=4 {HERE}:Scripted,actions=9 --mdp {HERE}:Dial"
    found = zoo.json(words, "--eval-mdp-arg peak=4 --steps 100 --seeds 1 --jobs 1 --no-track")
    assert [row["scores"] for row in found["problems"][0]["rows"]] == [[4], [-1]]


def test_the_code_of_someone_elses_evaluation_mdp_is_not_imported(monkeypatch):
    source = "import gymnasium\ndef make(): return gymnasium.make('FrozenLake-v1')"
    Path("lake.py").write_text(source)
    options = {"eval_mdp": "lake.py:make", "steps": 100, **QUIET}
    run = zoo_core.train("q-learning", "FrozenLake-v1", **options)
    Path("lake.py").write_text(source + "\nopen('imported', 'w')")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("other").resolve()))
    with pytest.raises(zoo_core.InputError, match=r"lake\.py:make.*zoo trust"):
        zoo_core.resume(run, steps=200)
    with pytest.raises(zoo_core.InputError, match="zoo trust"):
        zoo_core.train(config=run.path)
    assert not Path("imported").exists()
    zoo_core.trust(run)
    assert zoo_core.resume(run, steps=200).eval_mdp["mdp"].endswith("lake.py:make")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("q-learning Taxi-v4 --stop-at high", "stop_at is 'high'"),
        ("q-learning Taxi-v4 --stop-at nan", "finite"),
        ("q-learning Taxi-v4 --keep-best --evaluations 0", "--evaluations above 0"),
        ("q-learning Taxi-v4 --eval-mdp CartPole-v1", "Cannot evaluate in CartPole-v1"),
        ("q-learning Taxi-v4 --eval-mdp Taxy-v4", "Taxi-v4"),
        ("q-learning chain-walk --eval-mdp-arg stats=3", "no argument 'stats'"),
        ("q-learning Taxi-v4 --save best", "'mode' or 'sampling'"),
        ("td boyan-chain --keep-best", "a policy that improves"),
        ("vi-lcb --dataset log.csv --stop-at 1", "needs an MDP"),
    ],
)
def test_steering_that_cannot_work_is_refused(zoo, words, message):
    if "log.csv" in words:
        zoo.json("collect FrozenLake-v1 --steps 300 --out log.csv")
    assert message in zoo.refusal("train", words)
    assert not Path("runs").exists()


class Corridor(gymnasium.Env):
    """Sutton and Barto's short corridor. All states look alike, and the second swaps the moves."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = max(self.place + (1 if action != (self.place == 1) else -1), 0)
        return 0, -1.0, self.place == 3, False, {}


@pytest.mark.parametrize("option", [{}, {"keep_best": True}, {"stop_at": -20}])
def test_where_every_mode_loops_the_sampling_policy_is_saved(option):
    options = {"mdp_args": {"max_episode_steps": 100}, "sharpness": 0.35, **option}
    run = scripted([1] * 30, Corridor, **options)
    assert "the policy that samples its actions" in str(run)
    # The optimum, at a probability of 0.59, is -11.66.
    assert zoo_core.evaluate(run, episodes=300)["return_mean"] == pytest.approx(-11.66, abs=1.5)
    assert run.return_mean > -20
    assert scripted([1], Corridor, save="mode", **options).return_mean == -100


@pytest.mark.parametrize("option", [{"listeners": [lambda t: t.stop()]}, {"stop_at": 5}])
def test_the_form_of_a_stopped_run_is_changed_with_no_more_learning(option):
    run = scripted([9] * 5, sharpness=4, **option)
    again = zoo_core.resume(run, algorithm=Scripted, mdp=Dial, save="mode")
    assert (again.iterations, again.stopped_by) == (1, run.stopped_by)


def test_the_sampling_policy_is_exported_as_it_was_scored(zoo):
    import onnxruntime

    run = scripted([1] * 30, Corridor, mdp_args={"max_episode_steps": 100}, sharpness=0.35)
    zoo.json("export", run.path, "--format onnx --out policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    [drawn] = session.run(["probabilities"], {session.get_inputs()[0].name: np.array([0])})
    assert drawn[0, 1] == pytest.approx(1 / (1 + np.exp(-0.35)))


def test_on_a_model_the_better_form_is_found_exactly():
    still = {"mdp_args": {"is_slippery": False}, "sharpness": 1}
    run = scripted([1], "FrozenLake-v1", **still)
    assert run.sampling == {"why": "better", "sampling": run.value, "mode": 0, "episodes": None}
    assert run.value == zoo_core.evaluate(run)["value"] > 0


def test_the_mode_is_saved_if_it_is_better_or_within_noise():
    assert scripted([9], sharpness=1).sampling is None
    assert scripted([9], sharpness=1, save="sampling").policy.stochastic
    # Action 5 earns the mean of all, so both forms are equal.
    runs = [scripted([5] * 4, sharpness=1, mdp_args={"noise": 2}, seed=s) for s in range(12)]
    assert sum(run.policy.stochastic for run in runs) <= 1


@pytest.mark.parametrize(("length", "steps"), [(20, 2000), (100, 5000), (None, 24_000)])
def test_evaluation_costs_a_modest_share_of_the_steps(length, steps):
    before = Dial.steps
    run = scripted([5], mdp_args={"length": length, "noise": 1}, steps=steps, diagnose=True)
    assert Dial.steps - before < (1.4 if length else 1.9) * steps
    assert "`zoo eval` plays more" in str(run)
    assert sum("eval_return" in row for row in run.metrics()) > 1
    assert scripted([5], mdp_args={"length": 20}, eval_episodes=50).episodes == 50


def test_the_interval_of_a_brief_evaluation_holds_the_truth():
    coin = {"mdp_args": {"length": 40, "coin": True}, "evaluations": 0, "save": "mode"}
    runs = [scripted([7], seed=seed, **coin) for seed in range(30)]
    assert {run.episodes for run in runs} == {5}
    intervals = [run.return_interval for run in runs if run.return_interval]
    assert 15 < len(intervals) < 30
    assert all(low < 0.7 < high for low, high in intervals)


def test_a_batch_log_gets_ever_rarer_lines_unless_they_are_off(zoo, monkeypatch):
    clock = iter(range(0, 10**6, 3))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    words = f"train {HERE}:Scripted {HERE}:Dial --steps 5000 --no-track --no-diagnose"
    lines = zoo(words).err.splitlines()
    assert 4 <= len(lines) <= 8
    assert all(line.startswith("Scripted ") and "steps=" in line for line in lines)
    assert zoo(words, "--no-progress").err == ""


def test_a_notebook_gets_one_line_that_is_updated(monkeypatch):
    shown = []

    def show(data, raw):
        shown.append(data["text/plain"])

    handle = SimpleNamespace(display=show, update=show)
    kernel = {"get_ipython": lambda: SimpleNamespace(kernel=1)}
    ipython = SimpleNamespace(display=SimpleNamespace(DisplayHandle=lambda: handle), **kernel)
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    scripted([1, 2], progress=False)
    assert not shown
    scripted([1, 2])
    assert "  0%|" in shown[0]
    assert "100%|" in shown[-1]
