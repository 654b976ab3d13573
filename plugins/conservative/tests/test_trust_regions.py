"""The other forms of a trust region, and weighting by γ^t, against exact answers."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import zoo_core
from zoo_conservative.penalised import maximise
from zoo_conservative.state_weights import sampled_weights
from zoo_core import InputError, OnlineSource, TabularMDP, load_mdp
from zoo_core.exact import PolicyEvaluation
from zoo_core.model import Model
from zoo_core.plugin import Budget

seeds = st.integers(0, 10_000)


@given(seeds, st.floats(0, 30))
def test_the_penalised_step_is_the_best_that_linear_programs_find(random_mdp, seed, penalty):
    old = np.random.default_rng(seed).dirichlet([0.5] * 3, 6)
    now = PolicyEvaluation(random_mdp(seed).model, old, 0.9)
    new = maximise(now, now.occupancy, penalty)
    np.testing.assert_allclose(new.sum(axis=1), 1)
    found = abs(new - old).sum(axis=1).max() / 2
    # The unknowns are what each action gains, and then what it loses.
    gains, sums = (now.occupancy[:, None] * now.advantages).ravel(), np.kron(np.eye(6), [1] * 3)
    for alpha in (found, 0.9 * found, found + 0.02):
        best = optimize.linprog(
            np.r_[-gains, gains],
            A_ub=np.c_[sums, 0 * sums],
            b_ub=[alpha] * 6,
            A_eq=np.c_[sums, -sums],
            b_eq=[0] * 6,
            bounds=[(0, most) for most in [1] * 18 + [*old.ravel()]],
        )
        assert now.gain(new) - penalty * found**2 >= -best.fun - penalty * alpha**2 - 1e-6


@given(seeds, st.floats(0.1, 0.95), st.sampled_from([None, 1, 4]))
def test_the_safe_penalty_gains_what_it_guarantees(learner_for, random_mdp, seed, gamma, deadline):
    mdp = load_mdp(random_mdp(seed, gamma), {"deadline": deadline})
    trpo = learner_for("trpo", mdp, access="model")
    for iteration in range(4):
        before, step = mdp.value(trpo.policy, mdp.discount), trpo.step()
        floor = step["predicted_improvement"] - step["tv_penalty"] * step["total_variation"] ** 2
        assert mdp.value(trpo.policy, mdp.discount) - before >= floor - 1e-6
        assert floor > (-1e-12 if iteration else 0)


@pytest.mark.parametrize(
    ("mdp", "options"), [("chain-walk", {}), ("inventory", {"tv_penalty": 100, "gamma": 0.9})]
)
def test_penalised_steps_end_at_the_optimum(train, mdp, options):
    result = train("trpo", mdp, access="model", **options).result
    assert result["converged"]
    assert result["value"] == pytest.approx(result["optimal_value"])


def test_a_fixed_kl_penalty_reaches_the_maximum_of_its_objective(learner_for):
    """Σ π A - C KL(old ‖ π) is largest at π = C old / (λ - A), for the λ that normalises it."""
    rewards, penalty = np.array([[0.0, 1.0, 3.0]]), 4.0
    mdp = TabularMDP(Model.from_arrays(np.ones((1, 3, 1)), rewards))
    options = {"objective": "kl-penalty", "kl_penalty": penalty, "hidden": [], "anneal": False}
    sizes = {"n_envs": 500, "rollout_steps": 20, "batch_size": 10_000, "epochs": 150}
    ppo = learner_for("ppo", mdp, gamma=0, learning_rate=0.01, search=False, **options, **sizes)
    ppo.step()
    advantages = (rewards[0] - rewards.mean()) / rewards.std()
    level = optimize.brentq(lambda x: np.mean(penalty / (x - advantages)) - 1, 1.4, 99)
    expected = penalty / 3 / (level - advantages)
    np.testing.assert_allclose(mdp.table(ppo.policy.sampling())[0], expected, atol=0.01)
    assert ppo.step()["kl_penalty"] == penalty


@pytest.mark.parametrize(
    ("options", "share"),
    [({}, 1), ({"branches": 2}, 1 / 2), ({"behaviour": "uniform", "branches": 12}, 11 / 12)],
    ids=["every action", "q is the policy", "q is uniform"],
)
def test_the_vine_estimates_the_exact_gradient(learner_for, random_mdp, options, share):
    mdp = random_mdp(0, 0.6)
    exact = learner_for("npg", mdp, access="model", hidden=[]).agent
    options = options | {"hidden": [], "samples": 6000, "discount_states": True}
    trpo = learner_for("trpo", mdp, access="generative", **options)
    weights = np.random.default_rng(0).normal(0, 0.5, len(exact.actor.values))
    exact.actor.values = trpo.agent.actor.values = weights
    # K draws that are compared with their own mean see (K - 1) / K of the differences.
    found = trpo.natural.gradient(trpo.agent.grow().steps(exact.head)) / share
    expected = (1 - 0.6) * exact.gradient(exact.evaluation())
    assert np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected)


def test_the_vine_finds_a_reward_that_the_first_policy_never_comes_near(train):
    run = train("trpo", "gridworld", access="generative", iterations=25)
    found = zoo_core.evaluate(run.policy, "gridworld", episodes=1)
    assert found["value"] > 0.7 * found["optimal_value"]


def test_the_branches_of_a_state_share_their_noise(learner_for):
    rng = np.random.default_rng(0)
    p, r = rng.dirichlet([1] * 5, (5, 1)), rng.normal(size=(5, 1))
    alike = TabularMDP(Model.from_arrays(p.repeat(2, axis=1), r.repeat(2, axis=1)))
    first, second = learner_for("trpo", alike, access="generative", horizon=9).agent.grow().returns
    assert first.std() > 0.5
    np.testing.assert_array_equal(first, second)


def test_the_vine_obeys_masks_and_says_when_its_budget_is_too_small(train):
    options = {"access": "generative", "mdp_args": {"capacity": 3}, "horizon": 10, "samples": 32}
    run = train("trpo", "inventory", iterations=3, hidden=[], **options)
    assert all(row["surrogate_gain"] > 0 for row in run.metrics() if "kl" in row)
    assert "raise --steps" in str(train("trpo", "inventory", steps=500, **options))


@pytest.mark.parametrize("arguments", [{}, {"num_envs": 3}], ids=["separate", "batched"])
def test_the_source_counts_the_steps_of_each_episode(arguments):
    def timed():
        return gymnasium.wrappers.TimeAwareObservation(gymnasium.make("CartPole-v1"))

    def batch_of(num_envs):
        return gymnasium.vector.SyncVectorEnv([timed] * num_envs, observation_mode="different")

    mdp, rng = load_mdp(batch_of if arguments else timed, arguments), np.random.default_rng(0)
    source = OnlineSource(mdp, rng, 0.9, Budget())
    source.open(3)
    source.count_times()

    def act(rows, masks):
        return rng.integers(2, size=len(rows))

    for batch in (source.collect(act, 7), source.collect(act, 60), source.collect_episodes(act)):
        np.testing.assert_array_equal(batch.times, batch.observations[:, -1])
        weights = sampled_weights(batch, 0.9)
        np.testing.assert_allclose(
            weights / weights.max(), 0.9 ** (batch.times - batch.times.min())
        )


def early_or_late():
    """Action 0 pays 1 at the first step and action 1 pays 2 at the second, which look alike.

    At γ = 0.25 action 0 is the better. With both steps weighted alike, action 1 seems so.
    """
    p = np.zeros((3, 2, 3))
    p[0, :, 1] = p[1:, :, 2] = 1
    r = np.array([[1.0, 0], [0, 2], [0, 0]])
    mdp = TabularMDP(Model.from_arrays(p, r, np.eye(3)[0], np.eye(3)[2]))
    mdp.discount = 0.25
    return mdp


@pytest.mark.parametrize("discount_states", [None, True, False])
@pytest.mark.parametrize(
    ("algorithm", "access"),
    [
        *((name, "online") for name in ("cpi", "npg", "trpo", "ppo")),
        *[("cpi", "model"), ("npg", "model"), ("trpo", "generative")],
    ],
)
def test_only_discounted_states_give_the_discounted_gradient(
    learner_for, algorithm, access, discount_states
):
    options = {"features": {"kind": "matrix", "matrix": np.ones((3, 1))}, "access": access}
    options |= {"alpha": 0.5} if algorithm == "cpi" else {"hidden": [], "search": False}
    options |= {"n_envs": 64, "rollout_steps": 16, "discount_states": discount_states}
    learner = learner_for(algorithm, mdp := early_or_late(), **options)
    before = mdp.table(learner.policy.sampling())[0, 0]
    learner.step()
    discounted = access == "model" if discount_states is None else discount_states
    assert (mdp.table(learner.policy.sampling())[0, 0] > before) == discounted


@pytest.mark.parametrize("algorithm", ["cpi", "ppo"])
def test_the_count_of_steps_resumes(train, algorithm):
    options = {"access": "online", "discount_states": True, "n_envs": 2, "rollout_steps": 30}
    options |= {"anneal": False, "hidden": []} if algorithm == "ppo" else {"sweeps": 1}
    whole, part = (train(algorithm, "garnet", iterations=n, **options) for n in (3, 1))
    zoo_core.resume(part, iterations=3)
    assert len({Path(run.path, "policy.safetensors").read_bytes() for run in (whole, part)}) == 1


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("ppo", {"kl_penalty": 1}, "needs objective=kl-penalty"),
        ("trpo", {"access": "model", "gamma": 1}, "safe tv_penalty is infinite"),
    ],
)
def test_what_cannot_work_is_refused(learner_for, algorithm, options, message):
    with pytest.raises(InputError, match=message):
        learner_for(algorithm, "FrozenLake-v1", **options)
