from pathlib import Path

import numpy as np
import pytest

import zoo_core
from tests.support import Q_LEARNER, QUIET, QLearner, policy_bytes
from zoo_core.cli import parse_value
from zoo_core.plugin import Algorithm, Budget
from zoo_core.runs import make_plan

WITH_PRESET = Algorithm(
    "q",
    QLearner,
    "",
    "tests",
    {"online": Budget(steps=1000)},
    presets={"Taxi-v4": {"learning_rate": 0.3, "n_envs": 3, "steps": 50, "gamma": 0.5}},
)


def test_a_preset_overrides_defaults_and_yields_to_the_user():
    plan = make_plan({"algorithm": WITH_PRESET, "mdp": "Taxi-v4"}, {"n_envs": 2})
    assert plan.settings.plain() == {"learning_rate": 0.3, "rollout_steps": 100, "n_envs": 2}
    assert (plan.config.steps, plan.discount) == (50, 0.5)
    bare = make_plan({"algorithm": WITH_PRESET, "mdp": "Taxi-v4", "presets": False})
    assert (bare.settings.learning_rate, bare.config.steps, bare.discount) == (0.2, 1000, 0.99)


def test_set_overrides_the_config_file(zoo):
    Path("mine.toml").write_text("steps = 200\nlearning_rate = 0.5\n[settings]\nn_envs = 2")
    words = "FrozenLake-v1 --config mine.toml --set learning-rate=0.25 --no-track"
    run = zoo_core.Run(zoo.json("train", Q_LEARNER, words)["run"])
    assert run.config["settings"] == {"learning_rate": 0.25, "rollout_steps": 100, "n_envs": 2}
    assert run.steps == 200


def test_a_saved_config_reproduces_its_run_from_another_folder(zoo, monkeypatch):
    arguments = {"map_name": None, "desc": ["SF", "FG"], "is_slippery": True}
    options = {"steps": np.int64(500), "learning_rate": np.float32(0.5), "seed": np.uint8(7)}
    first = zoo_core.train(Q_LEARNER, "FrozenLake-v1", mdp_args=arguments, **options, **QUIET)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    again = zoo.json("train --no-track --config", first.path / "config.toml")
    other = zoo.json("train --no-track --seed 8 --config", first.path)
    assert policy_bytes(again["run"]) == policy_bytes(first) != policy_bytes(other["run"])


def test_a_config_as_notepad_saves_it_is_read(zoo):
    Path("c.toml").write_bytes(b"\xef\xbb\xbfgamma = 0.9\r\n")
    result = zoo.json("train policy-iteration FrozenLake-v1 --config c.toml --no-track")
    assert result["value"] == pytest.approx(0.068891, abs=1e-6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("value-iteraton Taxi-v4", "Did you mean 'value-iteration'"),
        ("value-iteration Taxi-v9", "Did you mean 'Taxi-v4'"),
        ("value-iteration Taxi-v4 --set tolerence=1", "Did you mean 'tolerance'"),
        ("value-iteration Taxi-v4 --set tolerance=-1", "tolerance is -1: it should be greater"),
        ("value-iteration Taxi-v4 --set tolerance=nan", "finite"),
        ("value-iteration Taxi-v4 --set tolerance=true", "needs a number"),
        ("value-iteration Taxi-v4 --set tolerance=__import__('os')", "valid number"),
        ("value-iteration Taxi-v4 --set tolerance", "KEY=VALUE"),
        ("value-iteration Taxi-v4 --gamma 1.5", "gamma is 1.5"),
        ("value-iteration Taxi-v4 --steps 0", "steps is 0"),
        ("value-iteration Taxi-v4 --seed -1", "seed is -1"),
        ("value-iteration Taxi-v4 --sed 1", "Did you mean '--seed'"),
        ("value-iteration Taxi-v4 --device cuda", "runs on cpu"),
        ("value-iteration Taxi-v4 --access online", "only model"),
        ("value-iteration Taxi-v4 --mdp-arg size=3", "size"),
        ("value-iteration Taxi-v4 --config missing.toml", "Cannot read missing.toml"),
        ("value-iteration Taxi-v4 --init missing/run", "no run or policy"),
        ("value-iteration CartPole-v1", "needs a tabular model. Installed algorithms that can:"),
        ("value-iteration", "needs a tabular model"),
        ("value-iteration env.py", "env.py:NAME"),
        ("value-iteration env.py:make", "No such file"),
        ("", "Name an algorithm"),
    ],
)
def test_bad_input_gets_one_message_and_no_run(zoo, words, message):
    assert message in zoo.refusal("train", words)
    assert not list(Path().iterdir())


def test_a_config_nested_without_end_is_refused(zoo):
    Path("deep.toml").write_text("hidden = " + "[" * 100_000)
    assert "not a TOML file" in zoo.refusal("train value-iteration Taxi-v4 --config deep.toml")


def test_nothing_in_the_out_folder_is_overwritten(zoo):
    words = "train policy-iteration FrozenLake-v1 --no-track --out"
    zoo.json(words, "first")
    before = {path: path.read_bytes() for path in Path("first").iterdir()}
    assert "already holds a run" in zoo.refusal(words, "first --gamma 0.5")
    assert before == {path: path.read_bytes() for path in Path("first").iterdir()}
    Path("config.toml").write_text("mine")
    assert "already holds a config.toml" in zoo.refusal(words, ".")
    assert "Cannot make" in zoo.refusal(words, "config.toml")
    assert Path("config.toml").read_text() == "mine"


def test_arguments_reach_the_environment_unchanged_or_are_asked_for_again(zoo):
    Path("env.py").write_text(
        "import gymnasium\n"
        "def make(goal, extra=None):\n"
        "    assert goal == {'at': (3, [4, None]), 'since': '2020-01-01'}\n"
        "    return gymnasium.make('FrozenLake-v1')\n"
    )
    arguments = {"goal": {"at": (np.int64(3), [4, None]), "since": "2020-01-01"}}
    run = zoo_core.train("policy-iteration", "env.py:make", mdp_args=arguments, **QUIET)
    assert zoo.json("eval --episodes 1", run.path)["value"] == run.value
    assert zoo.json("train --no-track --config", run.path)["value"] == run.value
    arguments["extra"] = {1: 2}
    run = zoo_core.train("policy-iteration", "env.py:make", mdp_args=arguments, **QUIET)
    assert "argument of type dict" in zoo.refusal("eval", run.path)


def test_a_log_in_place_of_an_mdp_gets_the_flag(zoo):
    Path("log.csv").touch()
    assert "--dataset log.csv" in zoo.refusal("train fqi log.csv")


class Layers(zoo_core.Settings):
    hidden: tuple[int, ...] = ()
    low: tuple[float, ...] | None = None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("64", (64,)),
        ("64,32", (64, 32)),
        ("[64, 32]", (64, 32)),
        ("(64, 32)", (64, 32)),
        ("[]", ()),
    ],
)
def test_a_list_is_read_as_people_type_it(text, expected):
    assert Layers(hidden=parse_value(text)).hidden == Layers(low=parse_value(text)).low == expected


def test_a_list_may_hold_signs_and_fractions():
    assert Layers(low=parse_value("-1.5,2e-3")).low == (-1.5, 0.002)
