"""Whole runs on small environments with known answers."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary

from zoo_core import InputError, load_policy, resume
from zoo_core.errors import Diverged
from zoo_core.functions import MLP
from zoo_core.policies import DeterministicPolicy
from zoo_core.registry import registry
from zoo_core.spaces import Spaces
from zoo_core.testing.problems import make_mdp, stay_or_quit

GRADIENTS = ["reinforce", "actor-critic", "a2c"]
SEARCHES = ["cem", "finite-difference"]
REPLAYING = ["sac", "crossq", "td3"]
CRITICS = ["td-error", "q", "advantage", "compatible", "natural"]


class Match(gymnasium.Env):
    """One step: see one of two cues, and be paid for the action that matches it."""

    def __init__(self, actions="discrete", unit=1.0, offset=0.0, picture=False):
        self.unit, self.offset, self.picture = unit, offset, picture
        self.action_space = {
            "discrete": Discrete(3),
            "binary": MultiBinary(2),
            "box": Box(-2, 2, (1,)),
        }[actions]
        vector = Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = Box(0, 255, (6, 6, 1), np.uint8) if picture else vector

    def show(self, cue):
        if self.picture:
            return np.uint8(255) * (np.arange(36).reshape(6, 6, 1) // 18 == cue).astype(np.uint8)
        return np.array([self.offset + self.unit * cue])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        masked = isinstance(self.action_space, Discrete)
        self.info = {"action_mask": np.array([1, 1, 0], np.int8)} if masked else {}
        return self.show(self.cue), self.info

    def step(self, action):
        assert np.all(action != 2) or isinstance(self.action_space, Box), "a masked action"
        reward = -self.unit * float(np.square(action - self.cue).mean())
        return self.show(self.cue), reward, True, False, self.info

    def miss(self, run, **code):
        """How far the run's policy is from the best actions."""
        policy = load_policy(run.path, **code)
        mask = self.reset()[1].get("action_mask")
        return max(np.abs(policy(self.show(cue), mask) - cue).max() for cue in (0, 1))


def quick(algorithm, **changes):
    return {**registry().algorithms.get(algorithm).quick, **changes}


def metrics_of(run):
    return [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("actions", ["discrete", "binary", "box"])
@pytest.mark.parametrize("critic", CRITICS)
def test_every_critic_learns_every_sort_of_action(train, critic, actions):
    options = quick("actor-critic", critic=critic, n_envs=8, steps=2000, critic_learning_rate=0.01)
    options |= {"learning_rate": 0.03 if critic == "natural" else 0.005, "initial_std": 0.3}
    run = train("actor-critic", lambda: Match(actions), **options)
    assert Match(actions).miss(run) < 0.45


@pytest.mark.parametrize("algorithm", [*GRADIENTS, *SEARCHES, *REPLAYING])
@pytest.mark.parametrize(("unit", "offset"), [(1e-5, 3.0), (1e5, 0.0)])
def test_the_units_of_rewards_and_observations_do_not_matter(train, algorithm, unit, offset):
    actions = "box" if algorithm in REPLAYING else "discrete"
    run = train(algorithm, lambda: Match(actions, unit, offset), **quick(algorithm))
    assert Match(actions, unit, offset).miss(run) < 0.3


@pytest.mark.parametrize("algorithm", [*GRADIENTS, *SEARCHES])
def test_a_linear_policy_over_features_learns(train, algorithm):
    options = quick(algorithm, hidden=[], features={"kind": "rbf", "centres": 3}, steps=1500)
    assert Match().miss(train(algorithm, Match, **options)) == 0


def own_module(shape):
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 8), nn.Tanh())


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        ("a2c", {"steps": 800, "learning_rate": 0.005}),
        ("reinforce", {"steps": 800, "network": own_module}),
        ("actor-critic", {"steps": 768, "n_envs": 8, "critic": "natural", "network": own_module}),
        ("sac", {"steps": 200, "network": own_module}),
        ("crossq", {"steps": 700, "network": own_module}),
    ],
)
def test_pictures_go_through_convolutions_or_the_users_module(train, algorithm, changes):
    sort = "box" if algorithm in REPLAYING else "discrete"
    run = train(algorithm, lambda: Match(sort, picture=True), **quick(algorithm, **changes))
    supplied = {"network": own_module} if "network" in changes else {}
    assert Match(sort, picture=True).miss(run, **supplied) < 0.4


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        ("a2c", {"steps": 200}),
        ("reinforce", {"steps": 300}),
        ("actor-critic", {"steps": 168, "critic": "advantage"}),
        ("actor-critic", {"steps": 168, "critic": "compatible"}),
        ("sac", {"steps": 30}),
    ],
)
def test_the_compiled_path_ends_where_torch_does(train, algorithm, changes):
    rows, ends = np.array([[0.0], [1.0]]), []
    for compiled in (True, False):
        options = quick(algorithm, compiled=compiled, **changes)
        policy = load_policy(train(algorithm, lambda: Match("box"), **options).path)
        ends.append(np.hstack([policy.act(rows)[:, 0], policy.critic.v(rows)]))
    assert abs(ends[0]).min() > 0.005
    assert ends[0] == pytest.approx(ends[1], abs=2e-3)


@pytest.mark.parametrize("algorithm", GRADIENTS)
def test_updates_are_described_in_the_metrics(train, algorithm):
    rows = metrics_of(train(algorithm, Match, **quick(algorithm, steps=640)))
    for name in ("kl", "entropy", "explained_variance"):
        assert name in rows[1]
    assert max(row.get("kl", 0) for row in rows) > 1e-4
    for name in ("predicted_improvement", "realised_improvement"):
        assert 0.1 < sum(row.get(name, 0) for row in rows) < 1.2


@pytest.mark.parametrize("actions", ["discrete", "box"])
def test_the_actor_learns_while_another_policy_acts(train, actions):
    options = quick("actor-critic", behaviour="uniform", n_envs=8, steps=2500)
    run = train("actor-critic", lambda: Match(actions), **options)
    assert Match(actions).miss(run) < 0.45
    assert np.mean([row["train_return"] for row in metrics_of(run)[-5:-1]]) < -0.3


def test_a_behaviour_without_a_density_is_refused(train):
    spaces = Spaces.of(Match().observation_space, Match("box").action_space)
    line = MLP(spaces.observations, [np.ones((1, 1))], [np.zeros(1)])
    with pytest.raises(InputError, match="density of the behaviour"):
        train("actor-critic", lambda: Match("box"), behaviour=DeterministicPolicy(spaces, line))


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [("reinforce", {"baseline": False}), *(("actor-critic", {"critic": c}) for c in CRITICS[1:])],
)
def test_a_time_limit_bootstraps_with_every_option(train, algorithm, changes):
    mdp = make_mdp(stay_or_quit(), "discrete", limit=1)
    run = train(algorithm, mdp, **quick(algorithm, **changes))
    assert run.result["value"] == pytest.approx(8)


@pytest.mark.parametrize("critic", ["advantage", "natural"])
def test_resuming_keeps_every_critic_and_the_behaviour(train, critic):
    options = quick("actor-critic", critic=critic, behaviour="uniform", anneal=False, steps=None)
    whole = train("actor-critic", Match, **options, iterations=4)
    parts = resume(
        train("actor-critic", Match, **options, iterations=2).path, mdp=Match, iterations=4
    )
    one, other = ((run.path / "policy.safetensors").read_bytes() for run in (whole, parts))
    assert one == other


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("sac", "sac"),
        ("td3", "td3"),
        ("td3", "crossq"),
        ("sac", "td3"),
        ("a2c", "sac"),
        ("sac", "a2c"),
        ("sac", "cem"),
        ("cem", "finite-difference"),
    ],
)
def test_a_run_starts_from_a_saved_policy(train, first, second):
    def make():
        return Match("box")

    narrow = {"a2c": {"initial_std": 0.3}, "cem": {"noise": 0.3}}.get(first, {})
    saved = train(first, make, **quick(first, **narrow))
    slow = quick(second, steps=400, learning_rate=1e-9)
    assert make().miss(saved) < 0.3
    assert make().miss(train(second, make, init=saved.path, **slow)) < 0.4


def test_sac_learns_the_values_and_steers_the_entropy_to_its_target(train):
    run = train("sac", lambda: Match("box", unit=100), **quick("sac", steps=1500))
    assert np.mean([row["entropy"] for row in metrics_of(run)[-11:-1]]) == pytest.approx(
        -1, abs=0.3
    )
    q = load_policy(run.path).critic.q(np.array([[0.0], [100.0]]), np.array([[0.0], [0.0]]))
    assert q == pytest.approx([0, -100], abs=20)
    last = metrics_of(run)[-2]
    assert 0.9 < last["explained_variance"] <= 1
    assert 0 < last["kl"] < 10


@pytest.mark.parametrize("algorithm", ["reinforce", *SEARCHES])
def test_endless_episodes_are_cut_where_the_discount_has_faded(train, algorithm):
    mdp = make_mdp(stay_or_quit(), "discrete", limit=None)
    run = train(algorithm, mdp, **quick(algorithm, steps=6000), eval_episodes=1)
    assert run.result["iterations"] >= 3
    assert run.result["value"] == pytest.approx(8)


@pytest.mark.parametrize("algorithm", [*GRADIENTS, "sac", "crossq"])
def test_a_critic_that_runs_away_stops_the_run(train, algorithm):
    rate = "learning_rate" if algorithm in REPLAYING else "critic_learning_rate"
    options = quick(algorithm, hidden=[], gamma=0.5, **{rate: 1e6})
    # Such a step may also make SAC's temperature infinite.
    with pytest.raises(Diverged, match=r"where the rewards explain at most|critic_loss is nan"):
        train(algorithm, lambda: Match("box"), **options)


class Drift(gymnasium.Env):
    """Endless, with tiny rewards and many numbers in an action."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (20,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1e-6 * float(action[0]), False, False, {}


def test_soft_values_far_above_the_rewards_are_not_divergence(train):
    options = quick("sac", normalise_rewards=False, gamma=0.9, initial_temperature=1)
    run = train("sac", lambda: gymnasium.wrappers.TimeLimit(Drift(), 10), **options)
    assert run.status == "finished"
    assert run.policy.critic.v(np.zeros((1, 1), np.float32)) > 10


def test_a_runs_config_repeats_it(train):
    first = train("actor-critic", "FrozenLake-v1", **quick("actor-critic", steps=256))
    again = train(None, None, config=first.path)
    assert again.config == first.config
