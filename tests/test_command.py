import json
import os
import pty
import signal
import subprocess
import sys
import termios
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import gymnasium
import pytest

import zoo_core
from tests.support import Q_LEARNER, QUIET, ZOO, QLearner, Walk, command, policy_bytes
from zoo_core.mdp import EPISODE_CAP
from zoo_core.registry import first_party, load_target, registry
from zoo_core.runs import Config

KEYS = {"run", "steps", "iterations", "learn_seconds", "return_mean", "return_std"}
KEYS |= {"mlflow_run_id", "value", "optimal_value"}


def imported_by(*words):
    program = "import sys; from zoo_core.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, check=True)
    return set(done.stdout.decode().splitlines()[-1].split())


@pytest.mark.parametrize("word", ["list", "--help"])
def test_listing_imports_nothing_heavy(word):
    assert not imported_by(word) & {"torch", "mlflow", "gymnasium", "numpy", "pydantic"}


def test_planning_imports_no_learning_library():
    modules = imported_by("train", "value-iteration", "FrozenLake-v1", "--no-track")
    assert "scipy" in modules
    assert not modules & {"torch", "mlflow", "sklearn", "numba", "matplotlib"}


def test_the_catalogue_of_install_hints_matches_what_is_installed(zoo):
    families = {each["name"]: each["family"] for each in zoo.json("list")}
    assert families == first_party("algorithm")
    assert {each["name"] for each in zoo.json("list mdps")} == set(first_party("MDP"))
    assert all(name in registry().commands for name in first_party("command"))
    assert [each for each in zoo.json("list plugins") if each["error"] or each["conflicts"]] == []


def test_list_for_an_mdp_leaves_out_what_cannot_learn_there(zoo):
    names = {each["name"] for each in zoo.json("list --for Pendulum-v1")}
    assert {"ppo", "sac"} <= names
    assert not names & {"dqn", "value-iteration", "cql"}


@pytest.mark.parametrize("name", [each.name for each in registry().commands.all()])
def test_every_command_has_examples_in_its_help(zoo, name):
    answer = zoo(name, "--help")
    assert answer.status == 0
    assert f"zoo {name}" in answer.out.partition("Examples:")[2]


def test_version_and_unknown_commands(zoo):
    assert zoo("--version").out == f"zoo {version('zoo-core')}\n"
    assert "Did you mean 'train'" in zoo.refusal("trian")
    assert "Did you mean 'ppo'" in zoo.refusal("info pp0")


def test_no_arguments_give_the_help(zoo):
    assert zoo() == zoo("-h") == zoo("--help")
    assert (zoo().status, "Learn a policy" in zoo().out) == (0, True)
    assert zoo("list --bogus -h") == zoo("list --help")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --step=3", "Did you mean '--steps'"),
        ("train a b c", "(c)"),
        ("train --out", "'--out' requires an argument"),
        ("train value-iteration Taxi-v4 --out --no-track", "'--out' requires an argument"),
        ("eval run --episodes many", "'many' is not a valid integer"),
        ("export run --out x", "onnx, mlflow"),
        ("compare lspi --seed 1", "Did you mean '--seeds'"),
        ("list --json=1", "does not take a value"),
    ],
)
def test_a_bad_line_gets_one_line_and_writes_nothing(zoo, line, message):
    [answer] = zoo.refusal(line).splitlines()
    assert message in answer
    assert answer.endswith(f"See `zoo {line.split()[0]} --help`.")
    assert list(Path().iterdir()) == []


def test_options_go_anywhere_and_their_values_may_begin_with_a_dash(zoo):
    line = "train --gamma=0.5 value-iteration --no-track FrozenLake-v1 --out=--odd --seed 4"
    assert Path(zoo.json(line)["run"]).name == "--odd"
    assert zoo("eval --episodes 1 -- --odd").status == 0
    assert "gamma is -0.5" in zoo.refusal("train value-iteration Taxi-v4 --gamma -0.5")


def test_the_help_of_train_has_sections_and_a_flag_for_each_field_of_a_config(zoo):
    text = zoo("train --help").out
    assert "--steps" in text.partition("The budget:")[2].partition("\n\n")[0]
    others = {"algorithm", "mdp", "presets", "diagnose", "mdp_args", "columns", "settings"}
    others.add("eval_mdp_args")
    assert all(
        f"  --{name.replace('_', '-')} " in text for name in Config.model_fields.keys() - others
    )


@pytest.mark.parametrize("word", ["list", "--help"])
def test_a_closed_pipe_ends_it_quietly(word):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*ZOO, word], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_while_click_loads_ends_it_quietly():
    Path("click.py").write_text(f"import signal; signal.raise_signal({signal.SIGINT:d})")
    done = command("list")
    assert (done.returncode, done.stderr) == (130, "zoo: Interrupted.\n")


def test_predictions_keep_their_labels_through_a_windows_pipe(zoo):
    rows = [f"{i // 3},{i % 3},{['klid', 'léčba'][i % 2]},{i % 2}" for i in range(120)]
    Path("log.csv").write_text("\n".join(["episode,obs,action,reward", *rows]), "utf-8")
    zoo.json("train lspi --dataset log.csv --iterations 2 --out run --no-track --no-diagnose")
    zoo.json("predict run log.csv --out saved.csv")
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    piped = subprocess.check_output([*ZOO, "predict", "run", "log.csv"], env=windows)
    assert "léčba".encode() in piped == Path("saved.csv").read_bytes()


def test_info_reads_settings_again_only_after_an_edit(zoo, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_DIR", str(Path("cache").resolve()))
    (source := Path("zoo_mine", "defaults.py")).parent.mkdir()
    source.write_text("")
    monkeypatch.setitem(sys.modules, "zoo_mine", mock.Mock(__path__=["zoo_mine"]))
    zoo("info value-iteration")  # Its imports may add to the packages.
    first = zoo.json("info value-iteration")
    with mock.patch("zoo_core.cli.info.load_target", wraps=load_target) as loading:
        assert (zoo.json("info value-iteration"), loading.call_count) == (first, 0)
        source.write_text("TOLERANCE = 1")
        assert (zoo.json("info value-iteration"), loading.call_count) == (first, 1)


def test_info_describes_settings_and_mdps(zoo):
    [tolerance] = zoo.json("info value-iteration")["settings"]
    assert tolerance["description"] in zoo("info value-iteration").out
    assert zoo.json("info Taxi-v4")["optimal_value"] == pytest.approx(6.327464, abs=1e-6)


def test_train_and_eval_report_the_same_keys_and_the_same_exact_value(zoo):
    trained = zoo.json("train policy-iteration FrozenLake8x8-v1 --no-track")
    from_file = zoo.json("eval --episodes 7", Path(trained["run"], "policy.safetensors"))
    assert set(trained) >= KEYS <= set(from_file)
    assert trained["value"] == from_file["value"] == pytest.approx(0.414640, abs=1e-6)
    assert (from_file["episodes"], trained["mlflow_run_id"]) == (7, None)


def test_the_summary_has_the_return_the_policy_and_the_next_step(zoo):
    text = zoo("train policy-iteration FrozenLake-v1 --no-track --out", Path("my run")).out
    assert "95% interval" in text
    assert "'my run/policy.safetensors'" in text
    assert "zoo eval 'my run'" in text


def test_eval_keeps_the_arguments_of_the_mdp(zoo):
    run = zoo.json("train policy-iteration FrozenLake-v1 --mdp-arg is_slippery=False --no-track")
    assert zoo.json("eval", run["run"])["return_mean"] == 1
    assert zoo.json("eval", run["run"], "--mdp-arg is_slippery=true")["value"] < 0.5
    assert "The policy has" in zoo.refusal("eval", run["run"], "CartPole-v1")


def test_what_an_environment_prints_stays_out_of_the_result(zoo):
    source = "import gymnasium\ndef make():\n print('hello')\n return gymnasium.make('Taxi-v4')"
    Path("env.py").write_text(source)
    answer = zoo("train policy-iteration env.py:make --no-track --json")
    assert "hello" in answer.err
    run = json.loads(answer.out)["run"]
    assert zoo.json("eval", run)["value"] == pytest.approx(6.327464, abs=1e-6)
    assert "Name one" in zoo.refusal("eval", Path(run, "policy.safetensors"))


def test_a_terminal_gets_a_progress_bar():
    leader, follower = pty.openpty()
    termios.tcsetwinsize(follower, (24, 80))
    words = ["train", Q_LEARNER, "FrozenLake-v1", "--steps", "300", "--no-track"]
    subprocess.run([*ZOO, *words], stderr=follower, stdout=subprocess.DEVNULL, check=True)
    assert b"%|" in os.read(leader, 4096)


def test_evaluation_and_diagnosis_change_nothing_that_is_learned():
    watched = zoo_core.train(QLearner, "FrozenLake-v1", steps=2000, track=False)
    alone = zoo_core.train(QLearner, "FrozenLake-v1", steps=2000, **QUIET)
    assert policy_bytes(watched) == policy_bytes(alone)
    assert sum("eval_value" in row for row in watched.metrics()) > 1


@pytest.mark.parametrize(("steps", "n_envs", "drawn"), [(100, 1, 100), (100, 8, 96), (3, 8, 3)])
def test_steps_is_a_hard_cap(steps, n_envs, drawn):
    made = []

    def factory():
        made.append(Walk())
        return gymnasium.wrappers.TimeLimit(made[-1], 10)

    run = zoo_core.train(QLearner, factory, steps=steps, n_envs=n_envs, rollout_steps=2048, **QUIET)
    evaluation = 3 * 2 * 10  # Of the saved policy, the first one and random play.
    assert run.steps == sum(env.count for env in made) - evaluation == drawn


def test_an_episode_that_never_ends_is_cut_and_the_summary_says_so():
    run = zoo_core.train(QLearner, Walk, steps=100, **QUIET)
    assert run.capped_episodes == 2
    assert f"cut at {EPISODE_CAP:,} steps" in str(run)


def test_a_saved_policy_keeps_to_the_masks_that_it_saw():
    policy, env = (
        zoo_core.train(QLearner, "Taxi-v4", steps=100, **QUIET).policy,
        gymnasium.make("Taxi-v4"),
    )
    assert all(env.unwrapped.action_mask(state)[policy(state)] for state in range(500))
