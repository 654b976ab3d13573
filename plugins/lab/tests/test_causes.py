"""Each ordinary failure is named first, and typing its cure mends it."""

import re
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
import zoo_data
from zoo_core import Transitions
from zoo_core.runs import make_plan
from zoo_lab.diagnosis import cures, probes
from zoo_lab.diagnosis.history import History

HERE = Path(__file__).with_name("troubles.py")
NAMES = [f"{HERE}:Climber", f"{HERE}:Quiz"]


def train(zoo, words):
    return zoo.json("train", NAMES, "--no-track --steps 6400 --save sampling", shlex.split(words))


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("no reward", "--mdp-arg late=true --mdp-arg max_episode_steps=4 --steps 12000"),
        ("instances differ", "--mdp-arg shuffled=true"),
        ("updates too large", "--set learning_rate=3000 --mdp-arg late=true --steps 12000"),
        ("updates too small", "--set learning_rate=1e-7"),
        ("memory", "--mdp-arg delay=2 --steps 16000"),
        ("entropy collapse", "--set confidence=9"),
        ("fall", "--set forget_at=0.85"),
        ("still improving", "--set learning_rate=0.4 --steps 3200"),
        ("no progress", "--set entropy_bonus=100"),
    ],
)
def test_the_cause_leads_and_its_printed_cure_helps(zoo, flag, words):
    ill = train(zoo, words)
    assert ill["diagnosis"]["flags"][0] == flag
    cure = re.search(r"Try `(.+?)`", ill["findings"][0])[1]
    assert cure == ill["diagnosis"]["cures"][flag]
    assert train(zoo, f"{words} {cure}")["return_interval"][0] > ill["return_interval"][1]


def test_a_short_horizon_is_named_though_the_policy_is_the_best_for_it(zoo):
    words = "train q-learning Taxi-v4 --steps 15000 --eval-episodes 10 --no-track"
    ill = zoo.json(words, "--gamma 0")
    assert ill["value"] == ill["optimal_value"]
    cure = ill["diagnosis"]["cures"]["short horizon"]
    assert zoo.json(words, cure)["return_mean"] > ill["return_mean"]


@pytest.mark.parametrize("seed", range(2))
def test_a_healthy_run_has_no_finding(zoo, seed):
    result = train(zoo, f"--seed {seed}")
    assert result["return_mean"] > 7.5
    assert result["findings"] == []


def test_the_probes_depend_on_the_seed_alone_and_survive_a_resume():
    def stop(training):
        if training.source.iterations == 77:
            training.stop()

    options = {"mdp_args": {"delay": 1}, "steps": 12_000, "track": False}
    whole, cut = (zoo_core.train(*NAMES, listeners=each, **options) for each in ([], [stop]))
    resumed = zoo_core.resume(cut, steps=12_000)
    assert (resumed.diagnosis, resumed.findings) == (whole.diagnosis, whole.findings)
    assert "the observation of 1 step before" in whole.findings[0]


def test_a_predictor_whose_error_stays_is_told_so():
    run = zoo_core.train("td", "chain-walk", steps=2000, learning_rate=1e-7, track=False)
    assert run.diagnosis["cures"] == {"updates too small": "--set learning_rate=0.1"}


def hidden_speeds():
    space = gymnasium.spaces.Box(-5, 5, (2,))
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda row: row[::2], space)


@pytest.mark.parametrize(
    ("mdp", "lacks"),
    [
        (hidden_speeds, True),
        ("CartPole-v1", False),
        ("Blackjack-v1", False),
        ("Pendulum-v1", False),
    ],
)
def test_history_tells_only_where_the_observation_is_not_the_state(mdp, lacks):
    log = zoo_data.collect(mdp, steps=2500)
    assert (probes.best_recall(log, np.random.default_rng(0)) is not None) == lacks


def test_every_cure_by_a_setting_is_one_that_the_algorithm_takes():
    for name in ("lspi", "q-learning", "cpi", "fqi", "cem", "finite-difference"):
        plan = make_plan({"algorithm": name, "mdp": "CartPole-v1"})
        resized = (cures.resized_updates(plan, smaller) for smaller in (True, False))
        for options in (*resized, cures.more_exploration(plan).options):
            changes = dict(each.split("=") for each in options.split()[1::2])
            cured = make_plan(plan.plain(), {key: float(text) for key, text in changes.items()})
            assert (cured.settings != plan.settings) == bool(changes)


@given(st.lists(st.lists(st.floats(-1, 1), max_size=4), min_size=8, max_size=300))
def test_the_history_holds_the_mean_and_its_error_whatever_the_offset(iterations):
    history, every = History({}), 1e9 + np.concatenate([[0.0] * 3, *iterations])
    batch = Transitions.empty(7, zoo_core.load_mdp("chain-walk").spaces)
    for returns in [[0.0] * 3, *iterations]:
        for count in (len(returns) // 2, len(returns)):
            history.add(batch, [1e9 + each for each in returns[:count]])
        history.next_iteration()
    level = history.level(0, 1)
    assert (level.episodes, history.state["best"]) == (len(every), every.max())
    assert level.mean == pytest.approx(every.mean(), abs=1e-5)
    assert level.error == pytest.approx(every.std(ddof=1) / len(every) ** 0.5, abs=1e-5)
