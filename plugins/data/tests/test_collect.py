"""`zoo collect`, and `zoo data` on what it writes."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from zoo_core import InputError, evaluate, exact, load_dataset, load_mdp, train
from zoo_core.columns import Columns
from zoo_core.functions import MLP, Table
from zoo_core.policies import DeterministicPolicy, GreedyPolicy
from zoo_data import collect, describe, save_dataset
from zoo_data.example import maintenance_log

FORMATS = ["log.csv", "log.tsv", "log.parquet", "log-v0"]
UNIT = Box(-1, 1, (1,))


class Arm(gymnasium.Env):
    """One step: say whether the angle is positive. One key is also a conventional header."""

    action_space = Discrete(2)

    def __init__(self, order=1):
        arm = Dict([("speed", UNIT), ("angle", UNIT)][::order])
        items = [("target", Box(-1, 1, (2,))), ("arm", arm), ("reward", Discrete(2))]
        self.observation_space = Dict(items[::order])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.now = self.observation_space.sample()
        return self.now, {}

    def step(self, action):
        return self.now, float(action == (self.now["arm"]["angle"][0] > 0)), True, False, {}


class Grid(gymnasium.Env):
    """One step: name the row."""

    action_space = Discrete(3)

    def __init__(self, keys=("row", "column")):
        self.keys, self.observation_space = keys, Dict([(key, Discrete(3)) for key in keys])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.now = {key: int(self.np_random.integers(3)) for key in self.keys}
        return self.now, {}

    def step(self, action):
        return self.now, float(action == self.now.get("row")), True, False, {}


def test_columns_are_named_by_key():
    save_dataset(collect(Arm, 5), "log.csv")
    names = ["obs.target_0", "obs.target_1", "obs.arm.speed", "obs.arm.angle", "obs.reward"]
    assert Path("log.csv").read_text().split(",")[2:7] == names


@pytest.mark.parametrize("name", FORMATS)
def test_a_dicts_log_comes_back_and_serves_where_the_keys_have_another_order(logs, name):
    log = collect(Arm, 150)
    save_dataset(log, name)
    logs.assert_same(load_dataset(name, None, log.spaces), log)
    run = train("lspi", dataset=name, features="polynomial", track=False, diagnose=False)
    assert evaluate(run, lambda: Arm(order=-1), episodes=100)["return_mean"] > 0.8
    observation = Arm().reset(seed=0)[0]
    for action, angle in enumerate((-0.9, 0.9)):
        assert run.policy(observation | {"arm": {"angle": [angle], "speed": [0]}}) == action


@pytest.mark.parametrize("name", FORMATS)
def test_a_dicts_log_is_read_by_name_into_declared_spaces(name):
    log, other = collect(Arm, 20), load_mdp(lambda: Arm(order=-1)).spaces
    save_dataset(log, name)
    found = load_dataset(name, None, other).transitions.observations
    assert found == pytest.approx(log.transitions.observations[:, [4, 3, 2, 0, 1]])


@pytest.mark.parametrize("keys", [("row", "column"), ("row",)])
def test_a_dict_of_categories_gives_a_table(keys):
    save_dataset(collect(lambda: Grid(keys), 900), "log.csv")
    run = train("vi-lcb", dataset="log.csv", track=False, diagnose=False)
    assert evaluate(run, lambda: Grid(keys[::-1]), episodes=30)["return_mean"] == 1


def test_a_log_with_numbered_columns_follows_the_order_of_the_dict():
    save_dataset(collect(Grid, 900), "log.csv")
    text = Path("log.csv").read_text().replace("obs.row", "obs_0").replace("obs.column", "obs_1")
    Path("log.csv").write_text(text)
    for declared in (None, Grid):
        run = train("vi-lcb", declared, dataset="log.csv", track=False, diagnose=False)
        assert evaluate(run, Grid, episodes=30)["return_mean"] == 1


@pytest.mark.parametrize(
    "keys", [("t", "T"), ("a.b", "a_b"), ("x", "x_next"), ("1", "0"), ("=a,b", 'é/"f"'), ("", "x")]
)
def test_awkward_keys_come_back(logs, keys):
    log = collect(lambda: Grid(keys), 40)
    save_dataset(log, "log.csv")
    logs.assert_same(load_dataset("log.csv", None, log.spaces), log)
    assert load_dataset("log.csv").spaces.observations.width == 2


def test_a_key_that_minari_would_split_is_refused():
    with pytest.raises(InputError, match="key 'km/h'"):
        save_dataset(collect(lambda: Grid(("km/h", "row")), 5), "log-v0")


@pytest.mark.parametrize("name", FORMATS[1:])
def test_a_full_disk_gives_one_line_and_leaves_nothing(name):
    pytest.importorskip("resource")
    limited = (
        "import resource, sys; from zoo_core.cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)); sys.exit(main())"
    )
    words = ["collect", "CartPole-v1", "--steps", "500", "--out", name]
    done = subprocess.run([sys.executable, "-B", "-c", limited, *words], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.decode() == f"zoo: Cannot write {name}: File too large.\n"
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("name", FORMATS)
def test_no_open_file_is_renamed(monkeypatch, name):
    held = []

    def watching(move):
        def watched(path, target):
            inside = str(path.resolve())
            held.append([f for f in psutil.Process().open_files() if f.path.startswith(inside)])
            return move(path, target)

        return watched

    for method in ("rename", "replace"):
        monkeypatch.setattr(Path, method, watching(getattr(Path, method)))
    save_dataset(collect("CartPole-v1", 20), name)
    assert held == [[]]


def test_a_collected_log_trains_with_no_flags(zoo):
    result = zoo.json("collect FrozenLake-v1 --steps 700 --out log.csv")
    facts = zoo.json("data log.csv")
    assert (facts["episodes"], facts["transitions"]) == (result["episodes"], 700)
    assert sum(facts["actions"]["counts"].values()) == 700
    trained = zoo.json("train vi-lcb --dataset log.csv --no-track --no-diagnose")
    assert trained["estimates"]["off-policy"]["propensities"] == "logged"


def test_nothing_is_overwritten_or_written_in_vain(zoo):
    Path("log.csv").write_text("mine")
    Path("folder").mkdir()
    assert "--overwrite" in zoo.refusal("collect CartPole-v1 --steps 5 --out log.csv")
    assert "never replaced" in zoo.refusal("collect CartPole-v1 --steps 5 --out folder --overwrite")
    assert ".parquet" in zoo.refusal("collect CartPole-v1 --steps 5 --out log.xlsx")
    assert "not a folder" in zoo.refusal("collect CartPole-v1 --steps 5 --out log.csv/new.csv")
    assert "--steps" in zoo.refusal("collect CartPole-v1 --out new.csv")
    assert "epsilon" in zoo.refusal("collect CartPole-v1 --steps 5 --epsilon 2 --out new.csv")
    assert "--noise" in zoo.refusal("collect CartPole-v1 --steps 5 --noise 1 --out new.csv")
    assert "memory" in zoo.refusal(f"collect CartPole-v1 --steps {10**13} --out new.csv")
    assert "labels" in zoo.refusal("collect zoo_data.example:Machines --steps 5 --out new")
    assert Path("log.csv").read_text() == "mine"
    assert sorted(path.name for path in Path().iterdir()) == ["folder", "log.csv"]


def test_returns_and_propensities_are_those_of_the_behaviour_policy():
    mdp = load_mdp("FrozenLake-v1")
    best = exact.optimal_policy(mdp.model, 0.9)
    policy = GreedyPolicy(mdp.spaces, Table(mdp.spaces.observations, best))
    log = collect(mdp, episodes=8000, policy=policy, epsilon=0.2)
    mixed, steps, returns = 0.8 * best + 0.05, log.transitions, log.returns(0.9)
    assert log.n_episodes == 8000
    assert steps.propensities == pytest.approx(mixed[steps.observations[:, 0], steps.actions])
    assert abs(returns.mean() - exact.value(mdp.model, mixed, 0.9)) < 4 * returns.std() / 8000**0.5


def test_noise_on_real_actions_has_the_density_that_is_logged():
    mdp = load_mdp("Pendulum-v1")
    push = MLP(mdp.spaces.observations, [np.zeros((3, 1), "f")], [np.full(1, 0.8, "f")])
    policy = DeterministicPolicy(mdp.spaces, push)
    steps = collect(mdp, 3000, policy=policy, noise=0.7, epsilon=0.3).transitions
    # Weighting by the inverse density must give the length and the centre of the range.
    assert np.mean(1 / steps.propensities) == pytest.approx(2, abs=0.1)
    assert np.mean(steps.actions[:, 0] / steps.propensities) == pytest.approx(0, abs=0.15)
    assert collect(mdp, 10, policy=policy, epsilon=0.3).transitions.propensities is None


def test_a_seed_decides_the_file():
    for name, seed in (("a.csv", 1), ("b.csv", 1), ("c.csv", 2)):
        save_dataset(collect("CartPole-v1", 100, seed=seed), name)
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes() != Path("c.csv").read_bytes()
    with pytest.raises(InputError, match="exists"):
        save_dataset(collect("CartPole-v1", 10), "a.csv")


def test_labels_stay_text_in_a_spreadsheet_and_come_back(logs):
    log = logs.read("s,a,r,done\n@home,=1+1,-1,1\n-x,+cmd,-2,1\n")
    save_dataset(log, "out.csv")
    assert "0,0,'@home,'=1+1,-1.0," in Path("out.csv").read_text()
    logs.assert_same(load_dataset("out.csv"), log)


def test_data_says_where_an_action_was_never_taken(zoo):
    columns = maintenance_log(100)
    columns["decision"][(columns["wear"] < 2) | (columns["duty"] == "light")] = "run"
    roles = {"episode": "machine", "time": "month", "obs": "wear,duty", "action": "decision"}
    facts = describe(load_dataset(columns, Columns(cost="profit", **roles)))
    assert (facts["episodes"], facts["transitions"], facts["rows"]) == (100, 1200, 1300)
    thin = " ".join(facts["thin"])
    assert "service was never taken where wear is below 2" in thin
    assert "service was never taken where duty is light" in thin


def test_data_notices_real_actions_that_hardly_vary():
    rng = np.random.default_rng(0)
    state, rest = rng.normal(size=2000), {"r": np.zeros(2000), "done": np.ones(2000)}
    narrow, wide = state + rng.normal(0, 0.05, 2000), rng.uniform(size=2000)
    assert "varies by only" in describe(load_dataset({"s": state, "a": narrow} | rest))["thin"][0]
    assert describe(load_dataset({"s": state, "a": wide} | rest))["thin"] == []


def test_a_label_cannot_steer_the_terminal(zoo, logs):
    logs.read("s,a,r,done\n1,\x1b[2Jgo,1,1\n")
    assert "\\x1b[2Jgo" in zoo("data log.csv").out


def test_a_function_can_be_the_behaviour(zoo):
    Path("rule.py").write_text("def lean(observation):\n    return int(observation[2] > 0)\n")
    zoo.json("collect CartPole-v1 --steps 500 --policy rule.py:lean --epsilon 0.2 --out log.csv")
    steps = load_dataset("log.csv").transitions
    followed = steps.actions == (steps.observations[:, 2] > 0)
    assert steps.propensities == pytest.approx(np.where(followed, 0.9, 0.1))


def test_many_short_episodes_get_more_environments_and_stay_whole(monkeypatch):
    monkeypatch.setattr("zoo_data.collecting.MANY_EPISODES", 100)
    made = []

    def make():
        made.append(gymnasium.make("CartPole-v1"))
        return made[-1]

    mdp = load_mdp(make)
    for episodes, many in ((100, False), (150, True)):
        made.clear()
        log = collect(mdp, episodes=episodes)
        assert log.n_episodes == log.transitions.terminated.sum() == episodes
        assert (len(made) >= 64) == many
