"""NPG, TRPO and PPO."""

import json
import math
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from zoo_conservative.ppo import adapted_penalty
from zoo_conservative.trpo import line_search
from zoo_core import load_mdp, load_policy, resume
from zoo_core.arrays import log_softmax
from zoo_core.exact import PolicyEvaluation
from zoo_core.functions import MLP
from zoo_core.policies import GreedyPolicy
from zoo_neural.weights import Weights

SMALL = {"hidden": [16], "n_envs": 4, "rollout_steps": 64, "epochs": 4, "learning_rate": 0.01}


class Side(gymnasium.Env):
    """Name the bright side of a picture. A third action would pay most, and is masked."""

    observation_space = spaces.Box(0, 255, (4, 4, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        self.picture = np.zeros((4, 4, 1), np.uint8)
        self.picture[:, 3 * self.side] = 255
        return self.picture, {"action_mask": np.array([1, 1, 0])}

    def step(self, action):
        assert action != 2
        return self.picture, float(action == self.side), True, False, {}


def small_module(shape):
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 8), nn.Tanh())


@pytest.mark.parametrize("algorithm", ["npg", "trpo", "ppo"])
@pytest.mark.parametrize("network", ["auto", small_module])
def test_pictures_masks_and_own_modules(train, algorithm, network):
    options = SMALL | {"rollout_steps": 16, "network": network, "eval_episodes": 20}
    assert train(algorithm, Side, steps=640, **options).result["return_mean"] == 1


def test_a_run_with_convolutions_resumes_exactly(train):
    whole, part = (train("trpo", Side, iterations=n, **SMALL | {"n_envs": 1}) for n in (3, 1))
    resume(part.path, iterations=3, mdp=Side)
    files = [(run.path / "policy.safetensors").read_bytes() for run in (whole, part)]
    assert files[0] == files[1]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("npg", {"hidden": []}),
        ("trpo", {"q_estimate": "rollouts"}),
        ("trpo", {"hidden": [], "features": "polynomial"}),
        ("ppo", {"objective": "kl-penalty"}),
    ],
)
def test_variants_learn_cartpole(train, algorithm, options):
    run = train(algorithm, "CartPole-v1", steps=6000, presets=False, **SMALL | options)
    assert run.result["return_mean"] > 80


@pytest.mark.parametrize("algorithm", ["trpo", "ppo"])
@pytest.mark.parametrize("mdp", ["CartPole-v1", "Pendulum-v1"])
def test_both_paths_take_the_same_steps(learner_for, algorithm, mdp):
    options = SMALL | {"presets": False} | ({"cg_iterations": 3} if algorithm == "trpo" else {})
    pair = [learner_for(algorithm, mdp, compiled=flag, **options) for flag in (True, False)]
    assert pair[0].step() == pytest.approx(pair[1].step(), abs=1e-3)
    for network in ("actor", "value"):
        np.testing.assert_allclose(*(getattr(p.agent, network).values for p in pair), atol=2e-3)


@pytest.mark.parametrize("algorithm", ["trpo", "ppo"])
@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_the_units_of_rewards_and_observations_do_not_matter(learner_for, algorithm, scale):
    def make(scale):
        env = wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: scale * r)
        space = spaces.Box(-np.inf, np.inf, (4,))
        return wrappers.TransformObservation(env, lambda o: o / np.float32(scale), space)

    pair = [learner_for(algorithm, lambda s=s: make(s), **SMALL) for s in (1, scale)]
    for learner in pair:
        learner.step(), learner.step()
    rows = pair[0].source.observations
    np.testing.assert_allclose(pair[1].policy.logits(rows / scale), pair[0].policy.logits(rows))
    np.testing.assert_allclose(pair[1].critic.v(rows / scale) / scale, pair[0].critic.v(rows))


@settings(max_examples=8)
@given(st.integers(0, 99), st.floats(1e-3, 5), st.sampled_from(["CartPole-v1", "Pendulum-v1"]))
def test_trpo_never_leaves_its_radius(learner_for, seed, radius, mdp):
    """The KL is taken from the saved policies, in the states that were visited."""
    options = SMALL | {"rollout_steps": 16, "normalise_observations": False, "damping": 1e-4}
    trpo = learner_for("trpo", mdp, seed=seed, kl_radius=radius, **options)
    batches, shares = [], []
    trpo.source.watchers.append(batches.append)
    for _ in range(4):
        old = trpo.policy.sampling()
        shares.append(trpo.step()["step_share"])
        rows, policies = batches[-1].observations, (old, trpo.policy.sampling())
        if mdp == "CartPole-v1":
            p, q = (policy.probabilities(rows) for policy in policies)
            kl = p * np.log(p / q)
        else:
            (m, s), (n, t) = (policy.moments(rows) for policy in policies)
            kl = t - s + (np.exp(2 * s) + (m - n) ** 2) / (2 * np.exp(2 * t)) - 0.5
        assert kl.sum(axis=1).mean() <= radius * 1.001
    assert any(shares)


def test_a_line_search_takes_the_longest_good_step_or_none():
    weights = Weights(np.array([0.1, 0.7]))
    start = weights.values.copy()
    assert line_search(weights, np.ones(2), lambda: False, 10) == 0
    assert np.array_equal(weights.values, start)
    share = line_search(weights, np.ones(2), lambda: weights.values[0] < 0.8, 10)
    assert share == pytest.approx(0.64)
    np.testing.assert_allclose(weights.values, start + 0.64, rtol=1e-6)


def test_npg_leaves_the_plateau_a_hundred_times_sooner(learner_for):
    options = {"access": "model", "hidden": [], "kl_radius": 0.01, "mdp_args": {"share": 0.9}}
    npg = learner_for("npg", "plateau", **options)
    npg.start_from(npg.source.policy("start"))
    logits, now = npg.agent.distribution(), npg.agent.evaluation()
    np.testing.assert_allclose(now.policy, [[0.9, 0.1], [0.1, 0.9]], atol=0.002)
    steps = [npg.step() for _ in range(9)]
    assert steps[-1]["exact_value"] > 150
    first = log_softmax(logits + (size := 0.018) * now.logit_gradient)
    assert now.state_distribution @ npg.agent.head.kl(logits, first) == pytest.approx(
        steps[0]["kl"], rel=0.2
    )
    for _ in range(900):
        logits = log_softmax(logits + size * now.logit_gradient)
        now = PolicyEvaluation(npg.source.model, np.exp(logits), 0.99)
    assert 99 < now.value < 101


def test_the_kl_penalty_steers_to_its_radius(learner_for):
    assert [adapted_penalty(4, kl, 0.01) for kl in (0.001, 0.01, 0.1)] == [2, 4, 8]
    for radius in (0.0005, 0.01):
        options = SMALL | {"objective": "kl-penalty", "kl_radius": radius, "epochs": 10}
        ppo = learner_for("ppo", "Pendulum-v1", **options | {"learning_rate": 0.003})
        late = [ppo.step()["kl"] for _ in range(16)][8:]
        assert radius / 2.5 < np.median(late) < radius * 2.5


def test_predicted_improvement_is_near_the_true_one(learner_for, random_mdp):
    mdp = random_mdp(1, discount=1.0)
    mdp.max_episode_steps = 1000
    trpo = learner_for("trpo", mdp, hidden=[], gae_lambda=1, rollout_steps=1500)
    before = mdp.value(trpo.policy.sampling(), 1.0)
    trpo.step()
    gained = mdp.value(trpo.policy.sampling(), 1.0) - before
    trpo.source.drain_metrics()
    metrics = trpo.step()
    assert metrics.keys() >= {"kl", "entropy", "explained_variance"}
    assert metrics["predicted_improvement"] == pytest.approx(gained, rel=0.3)
    assert metrics["realised_improvement"] == pytest.approx(gained, rel=0.5)


@pytest.mark.parametrize("mdp", ["CartPole-v1", "Pendulum-v1"])
def test_init_takes_the_weights_of_a_policy_that_fits(train, learner_for, mdp):
    saved = load_policy(train("ppo", mdp, steps=512, **SMALL).path)
    trpo = learner_for("trpo", mdp, **SMALL)
    trpo.start_from(saved)
    trpo.agent.prepare()
    rows, actions = trpo.source.observations, saved.act(trpo.source.observations)
    probabilities = [
        policy.sampling().log_likelihood(rows, actions) for policy in (trpo.policy, saved)
    ]
    np.testing.assert_allclose(*probabilities, atol=1e-6)
    assert trpo.source.steps == 0


def test_init_imitates_any_other_policy(train):
    cartpole = load_mdp("CartPole-v1").spaces
    leaning = np.outer([0.1, 0.5, 10, 1.5], [0, 1])
    teacher = GreedyPolicy(cartpole, MLP(cartpole.observations, [leaning], [np.zeros(2)]))
    options = SMALL | {"learning_rate": 1e-5, "eval_episodes": 2}
    run = train("ppo", "CartPole-v1", init=teacher, steps=2000, **options)
    assert load_policy(run.path).kind == "softmax"
    assert run.result["return_mean"] > 300


def test_ppo_needs_no_numba_and_its_policy_needs_only_the_core():
    without = "import sys; sys.modules.update(dict.fromkeys({})); import zoo_core, numpy; "
    act = "p = zoo_core.load_policy('run'); print(p.predict(numpy.mgrid[-1:1:99j, 1:5].prod(0)))"
    learn = (
        "zoo_core.train('ppo', 'CartPole-v1', steps=999, out='run', track=False, evaluations=0);"
    )
    scripts = [
        without.format(["numba", "torch._dynamo", "sympy"]) + learn + act,
        without.format(["torch", "numba", "zoo_neural", "zoo_conservative", "zoo_approx"]) + act,
    ]
    first, second = (
        json.loads(subprocess.check_output([sys.executable, "-c", s])) for s in scripts
    )
    assert first == second
    assert len(first) == 99


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ppo CartPole-v1 --device cuda:99", "cuda:99"),
        ("trpo CartPole-v1 --steps 99999999999999 --set rollout_steps=999999999999", "of memory"),
        ("npg garnet --set network=cnn", "features or a network"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_opens(zoo, words, message):
    assert message in zoo.refusal("train", words)
    assert not list(Path().iterdir())


def test_the_example(example):
    api, cpi, npg = (float(words[-2]) for words in example("poor_features")[1:])
    assert max(cpi, npg) < api / 5


class Attention(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.embed = nn.Linear(1, 4)
        self.attend = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)

    def forward(self, inputs):
        return self.attend(self.embed(inputs[..., None]))


def test_attention_has_the_second_derivatives_that_trpo_needs(learner_for):
    metrics = learner_for("trpo", "CartPole-v1", network=Attention, n_envs=1, epochs=1).step()
    assert 0 < metrics["kl"] <= 0.02


class Clock(gymnasium.Env):
    """Counts to 100, with no declared bounds."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 0.0, self.time == 100, False, {}


def test_features_cover_whole_episodes_however_short_the_first_rollout(learner_for):
    learner = learner_for("ppo", Clock, features="tiles", hidden=[], rollout_steps=4)
    learner.step()
    middle, late = learner.agent.inputs(np.float32([[50], [90]]))
    assert not np.array_equal(middle, late)


def test_rollouts_of_endless_episodes_are_cut_at_the_horizon(learner_for):
    options = {"q_estimate": "rollouts", "gamma": 0.5, "n_envs": 2, "rollout_steps": 10}
    learner = learner_for("trpo", Clock, **options)
    learner.step()
    assert learner.source.steps == 2 * 20


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_a_rollout_of_one_step_is_refused(zoo, algorithm):
    message = zoo.refusal("train", algorithm, "CartPole-v1 --set n_envs=1 --set rollout_steps=1")
    assert "Raise n_envs or rollout_steps" in message


@pytest.mark.parametrize(("limit", "clipped"), [(0.5, True), (None, False)])
def test_ppo_clips_the_gradient_of_its_critic(learner_for, limit, clipped):
    options = {"epochs": 1, "batch_size": 256, "normalise_rewards": False, "max_grad_norm": limit}
    ppo = learner_for("ppo", "CartPole-v1", **SMALL | options)
    ppo.step()
    length = np.linalg.norm(ppo.agent.value_adam.mean.values) / 0.1  # Adam's mean, after one step.
    assert length == pytest.approx(0.5, rel=1e-3) if clipped else length > 2
