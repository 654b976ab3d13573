import subprocess
import sys
import tracemalloc
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo_core
from zoo_approx import FeatureSettings, Stack, chunks, value_range
from zoo_approx import features as approx_features
from zoo_core import Dataset, InputError, OnlineSource, Transitions
from zoo_core.plugin import Budget
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_core.spaces import Spaces
from zoo_core.testing.problems import make_log
from zoo_lspi.design import SampleFeatures
from zoo_lspi.lspi import LSPISettings, got_worse

seeds = st.integers(0, 2**31)
PAPER = {"steps": 5000, "inertia": 0}
PLANE = Spaces.of(Box(-np.inf, np.inf, (2,)), Discrete(3))


def plane_steps(count, seed=0):
    rng = np.random.default_rng(seed)
    here, after = rng.normal(size=(2, count, 2)).astype(np.float32)
    ends = rng.random(count) < 0.1
    return Transitions(
        here, rng.integers(3, size=count), rng.normal(size=count), after, ends, ~ends
    )


def plan_on_empirical_model(steps, n_states, n_actions, discount):
    """Q by value iteration, with minus infinity for the pairs that have no sample."""
    pairs = steps.observations[:, 0] * n_actions + steps.actions
    counts = np.bincount(pairs, minlength=n_states * n_actions)
    values = np.zeros(n_states)
    for _ in range(500):
        targets = (
            steps.rewards + discount * values[steps.next_observations[:, 0]] * ~steps.terminated
        )
        q = np.bincount(pairs, targets, len(counts)) / np.maximum(counts, 1)
        q = np.where(counts > 0, q, -np.inf).reshape(n_states, n_actions)
        values = np.nan_to_num(q.max(axis=1), neginf=0)
    return q


@given(seeds, st.integers(2, 7), st.integers(1, 4), st.sampled_from([15, 300]), st.booleans())
def test_a_table_equals_planning_on_the_empirical_model(
    learn, random_mdp, seed, n_states, n_actions, count, ends
):
    log = make_log(random_mdp(seed, n_states, n_actions, ends=ends), count)
    record, policy = learn("lspi", dataset=log, gamma=0.9, seed=seed)
    expected = plan_on_empirical_model(log.transitions, n_states, n_actions, 0.9)
    rows, tried = log.spaces.observations.rows(), np.isfinite(expected)
    assert record["result"]["converged"]
    assert policy.critic.action_values(rows)[tried] == pytest.approx(expected[tried], abs=1e-7)
    visited = tried.any(axis=1)
    assert (policy.act(rows) == expected.argmax(axis=1))[visited].all()


def lstdq(steps, basis, policy, gamma):
    """Figure 5 of Lagoudakis and Parr (2003), with the pseudo-inverse."""
    size = len(basis(steps.observations[0], 0))
    a, b = np.zeros((size, size)), np.zeros(size)
    for t in range(len(steps)):
        phi, after = basis(steps.observations[t], steps.actions[t]), steps.next_observations[t]
        a += np.outer(phi, phi - gamma * basis(after, policy(after)) * ~steps.terminated[t])
        b += phi * steps.rewards[t]
    return np.linalg.pinv(a) @ b


@pytest.mark.parametrize("tried", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_three_settings_give_the_method_of_the_paper(learn, seed, tried):
    """With two of the three actions tried, A is singular and the third action's values are 0."""

    def features(x):
        return np.array([1, *x, x[0] * x[1]], float)

    def basis(x, action):
        return np.kron(np.eye(3)[action], features(x))

    steps, weights = plane_steps(150, seed), np.zeros(12)
    steps = replace(steps, actions=steps.actions % tried, rewards=steps.rewards - 0.2)
    first = GreedyPolicy(PLANE, Stack([0.0] * 3))
    options = {"dataset": Dataset(steps, PLANE), "gamma": 0.9, "features": features, "init": first}
    options |= {"inertia": 0, "ridge": 0, "avoid_untried": False}
    rows = steps.next_observations
    for iterations in (1, 2, 3):
        greedy = lambda x, w=weights: np.argmax(w.reshape(3, -1) @ features(x))  # noqa: E731
        weights = lstdq(steps, basis, greedy, 0.9)
        expected = np.array([weights.reshape(3, -1) @ features(x) for x in rows])
        found = learn("lspi", iterations=iterations, **options)[1].critic.action_values(rows)
        assert found == pytest.approx(expected, abs=1e-9)


@settings(max_examples=5)
@given(seeds)
def test_inertia_keeps_the_fixed_point(learn, random_mdp, seed):
    log = make_log(random_mdp(seed), 300)
    plain, slow = (learn("lspi", dataset=log, gamma=0.9, inertia=each)[1] for each in (0, 0.5))
    assert slow.critic.function.values == pytest.approx(plain.critic.function.values, abs=0.02)


def test_inertia_holds_where_the_plain_system_is_nearly_singular(learn):
    """State 0 leads to state 1, whose feature is twice as large, and γ is nearly a half."""
    here, never = np.zeros((10, 1), int), np.zeros(10, bool)
    steps = Transitions(here, here[:, 0], np.ones(10), here + 1, never, ~never)
    options = {"gamma": 0.499, "features": {"kind": "matrix", "matrix": [[1], [2]]}}
    log = Dataset(steps, Spaces.of(Discrete(2), Discrete(1)))
    record, plain = learn("lspi", dataset=log, inertia=0, **options)
    assert plain.critic.v(here) == pytest.approx(500, rel=1e-3)
    assert "far beyond" in record["findings"][0]
    record, held = learn("lspi", dataset=log, **options)
    assert held.critic.v(here) == pytest.approx((1 + 0.2 * 0.499 / 0.501) / (1 - 0.8 * 0.998), 1e-3)


@pytest.mark.parametrize("kind", ["rbf", "tiles"])
@pytest.mark.parametrize("joint", [False, True])
def test_blocks_and_streaming_give_the_plain_products(kind, joint, monkeypatch):
    monkeypatch.setattr(approx_features, "CHUNK_NUMBERS", 2000)
    monkeypatch.setattr(chunks, "CACHE_BYTES", 40_000)
    rng, steps = np.random.default_rng(0), plane_steps(400)
    small = {"centres": 3} if kind == "rbf" else {"tiles": 2, "tilings": 2}
    pairs = FeatureSettings(kind=kind, joint=joint, **small).build_pairs(PLANE, rng)
    actions, old = rng.integers(3, size=400), rng.normal(size=400)
    weights, identity = rng.normal(size=pairs.size), np.eye(pairs.size)
    here = pairs.matrix(steps.observations, steps.actions) @ identity
    after = pairs.matrix(steps.next_observations, actions) @ identity * ~steps.terminated[:, None]

    phi = SampleFeatures(pairs, steps)
    times_next, times_old = phi.times_next(actions, old)
    assert phi.gram @ identity == pytest.approx(here.T @ here)
    assert phi.times_rewards == pytest.approx(here.T @ steps.rewards)
    assert times_next @ identity == pytest.approx(here.T @ after)
    assert times_old == pytest.approx(here.T @ old)
    values = np.full((400, 3), np.nan)
    for at, piece in phi.next_values(weights):
        values[at] = piece
    assert values == pytest.approx(pairs.linear(weights)(steps.next_observations))


def test_memory_for_features_does_not_grow_with_the_samples(monkeypatch):
    monkeypatch.setattr(approx_features, "CHUNK_NUMBERS", 2**15)
    monkeypatch.setattr(chunks, "CACHE_BYTES", 2**20)
    pairs = FeatureSettings(kind="rbf", centres=8).build_pairs(PLANE, np.random.default_rng(0))
    peaks = []
    for count in (5000, 25_000):
        steps = plane_steps(count)
        tracemalloc.start()
        SampleFeatures(pairs, steps).times_next(steps.actions, steps.rewards)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Keeping the features of both ends would take 1,040 bytes a sample.
    assert peaks[1] - peaks[0] < 20_000 * 30


def test_features_are_computed_once_for_all_iterations():
    sizes = []

    def features(batch):
        sizes.append(len(batch))
        return np.column_stack([np.ones(len(batch)), batch])

    steps = plane_steps(500)
    pairs = FeatureSettings(kind=features, batched=True).build_pairs(PLANE, None)
    phi = SampleFeatures(pairs, steps)
    for _ in range(3):
        phi.times_next(steps.actions, steps.rewards)
        list(phi.next_values(np.zeros(pairs.size)))
    assert sum(sizes) == 1 + 2 * 500


@pytest.mark.parametrize(("states", "best"), [(4, "RRLL"), (20, "L" * 10 + "R" * 10)])
def test_it_solves_the_chains(learn, states, best):
    found = []
    for seed in range(5):
        record, policy = learn(
            "lspi", "chain-walk", mdp_args={"states": states}, seed=seed, **PAPER
        )
        found.append("".join("LR"[policy(state)] for state in range(states)))
    assert (record["result"]["steps"], len(policy.scores.weights)) == (
        5000,
        3 if states == 4 else 5,
    )
    assert found.count(best) >= 4


def test_it_balances_the_cart_pole(learn):
    record, _ = learn("lspi", "CartPole-v1", steps=20_000, eval_episodes=5)
    assert record["result"]["return_mean"] >= 475


def test_columns_of_noise_do_not_hide_the_cart_pole(learn):
    def make():
        env, rng = gymnasium.make("CartPole-v1"), np.random.default_rng(0)
        return gymnasium.wrappers.TransformObservation(
            env, lambda x: np.append(x, rng.normal(0, 100, 4)), Box(-np.inf, np.inf, (8,), float)
        )

    record, policy = learn("lspi", make, steps=25_000, eval_episodes=5)
    relevance = policy.scores.function.functions[-1].features.relevance
    assert relevance[4:].max() < 0.6 * relevance[:4].max()
    assert record["result"]["return_mean"] > 300


def test_the_lander_beats_random_play_and_its_values_stay_sane(learn):
    """Random play earns -171, and a landing some 250 in all."""
    pytest.importorskip("Box2D")
    record, policy = learn("lspi", "LunarLander-v3", steps=20_000, eval_episodes=5)
    assert record["result"]["return_mean"] > -171
    assert abs(policy.critic.v(np.array([[0, 1.4, 0, 0, 0, 0, 0, 0]], np.float32))) < 150


@pytest.mark.parametrize(("mdp", "gamma"), [("Taxi-v4", 0.99), ("CliffWalking-v1", 1.0)])
def test_a_table_finds_the_optimum_with_masks_and_without_discount(learn, mdp, gamma):
    record, _ = learn("lspi", mdp, gamma=gamma)
    assert record["result"]["value"] == pytest.approx(record["result"]["optimal_value"])


def test_fresh_trajectories_alone_suffice(learn):
    options = {"memory": 0, "solves": 1, "burn_in": 10, "samples": 1000, **PAPER}
    _, policy = learn("lspi", "chain-walk", access="online", **options)
    assert [policy(state) for state in range(4)] == [1, 1, 0, 0]


def test_burn_in_drops_the_start_of_each_trajectory():
    mdp, rng = zoo_core.load_mdp("boyan-chain", {"states": 41}), np.random.default_rng(0)
    source = OnlineSource(mdp, rng, 1.0, Budget(10_000))
    source.open(3)
    steps = LSPISettings(burn_in=5).draw(source, UniformPolicy(mdp.spaces), 900, rng)
    assert (source.steps, steps.observations.max()) == (900, 35)
    within = ~steps.ended[:-1]
    assert (steps.next_observations[:-1] == steps.observations[1:])[within].all()


def test_a_cycle_is_reported(learn):
    """With few samples and poor features, some logs have no policy that is greedy for itself."""
    for seed in range(40):
        steps = plane_steps(30, seed)
        options = {"features": {"kind": "polynomial", "degree": 1}, "inertia": 0}
        record, _ = learn("lspi", dataset=Dataset(steps, PLANE), **options)
        if "cycle with period" in record["findings"][0]:
            break
    assert "cycle with period" in record["findings"][0]
    assert record["result"]["iterations"] < 50
    assert not record["result"]["converged"]


def test_iterations_are_capped_and_the_summary_says_so(learn):
    record, _ = learn("lspi", dataset=Dataset(plane_steps(500), PLANE), iterations=1)
    assert "had not settled" in record["findings"][0]


def test_a_reward_at_termination_counts_once_in_the_range_of_values():
    steps = plane_steps(100)
    steps.rewards = np.where(steps.terminated, -100.0, 1.0)
    assert value_range(steps, 0.9, 10) == pytest.approx((-100, 10))


def test_dependent_features_change_nothing(learn):
    log = Dataset(plane_steps(300), PLANE)
    plain = learn("lspi", dataset=log, gamma=0.5, features=lambda x: [1, *x])[1]
    singular = learn("lspi", dataset=log, gamma=0.5, features=lambda x: [1, 0, *x, 1e6 * x[0]])[1]
    rows = log.transitions.observations
    assert singular.critic.v(rows) == pytest.approx(plain.critic.v(rows), abs=1e-4)


def test_an_action_that_a_log_of_costs_lacks_is_never_chosen(learn):
    steps = plane_steps(500)
    steps = replace(steps, actions=1 + steps.actions % 2, rewards=steps.rewards - 5)
    _, policy = learn("lspi", dataset=Dataset(steps, PLANE), gamma=0.5)
    assert policy.act(np.random.default_rng(0).normal(0, 10, (1000, 2))).min() == 1


@pytest.mark.parametrize("kind", ["auto", "polynomial", "fourier", "tiles"])
def test_nor_is_one_that_it_lacks_in_a_category(learn, kind):
    steps, category = plane_steps(900), np.arange(900) % 2
    here, after = (
        np.column_stack([each[:, 0], category])
        for each in (steps.observations, steps.next_observations)
    )
    actions = np.where(category == 1, 1 + steps.actions % 2, steps.actions)
    steps = replace(steps, observations=here, next_observations=after, actions=actions)
    steps.rewards = np.where(actions == 0, -1.0, -2.0)
    spaces = Spaces.of(Tuple([Box(-np.inf, np.inf, (1,)), Discrete(2)]), Discrete(3))
    chosen = learn("lspi", dataset=Dataset(steps, spaces), gamma=0.5, features=kind)[1].act(here)
    assert chosen[category == 1].min() == 1
    assert np.mean(chosen[category == 0] == 0) > 0.8


def test_the_units_of_rewards_and_observations_do_not_matter(learn):
    steps = plane_steps(2000)
    steps = replace(steps, rewards=steps.rewards + steps.observations[:, 0] * (steps.actions - 1))
    wide = Spaces.of(Box(-np.inf, np.inf, (2,), np.float64), Discrete(3))
    actions = []
    for scale, shift, unit in ((1, 0, 1), (np.array([1e-6, 1e6]), np.array([0, 1e12]), 1e-9)):
        here, after = (
            each.astype(float) * scale + shift
            for each in (steps.observations, steps.next_observations)
        )
        other = replace(
            steps, observations=here, next_observations=after, rewards=steps.rewards * unit
        )
        actions.append(learn("lspi", dataset=Dataset(other, wide), gamma=0.5)[1].act(here))
    assert np.mean(actions[0] == actions[1]) > 0.995


def test_starting_from_the_best_policy_needs_one_iteration(learn, random_mdp):
    mdp = random_mdp(0)
    log = make_log(mdp, 500)
    first, policy = learn("lspi", mdp, dataset=log)
    second, _ = learn("lspi", mdp, dataset=log, init=policy)
    assert second["result"]["iterations"] == 1 < first["result"]["iterations"]


def test_the_summary_warns_of_getting_worse():
    returns = np.random.default_rng(0).normal(size=30)
    assert "worse" in got_worse(returns, returns - 2)
    assert got_worse(returns, returns - 0.3) is None


def test_a_system_beyond_the_limit_is_refused(learn):
    with pytest.raises(InputError, match="at most 10,000 dense features"):
        learn("lspi", "CartPole-v1", features={"kind": "rbf", "centres": 9})
    with pytest.raises(InputError, match="a ridge above 0"):
        learn("lspi", "CartPole-v1", features="tiles", ridge=0)


def test_it_needs_no_heavy_library():
    code = (
        "import sys, zoo_core; zoo_core.train('lspi', 'CartPole-v1', steps=200, track=False, "
        "eval_episodes=1); sys.exit(bool({'torch', 'numba', 'sklearn'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
