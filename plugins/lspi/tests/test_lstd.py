from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import zoo_core
from zoo_approx import features as approx_features
from zoo_core import Dataset, InputError, exact
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy, ProbabilityPolicy
from zoo_core.testing.problems import make_log
from zoo_lspi.lstd import traces

seeds = st.integers(0, 2**31)


def random_policy(mdp, seed):
    table = np.random.default_rng(seed).dirichlet([2] * mdp.model.n_actions, mdp.model.n_states)
    return ProbabilityPolicy(mdp.spaces, Table(mdp.spaces.observations, table)), table


def matrix(values):
    return {"kind": "matrix", "matrix": values}


@given(seeds, st.booleans(), st.integers(1, 70))
def test_traces_equal_their_recursion(seed, is_sparse, count):
    rng = np.random.default_rng(seed)
    inputs, carries = rng.normal(size=(count, 3)), rng.random(count) * (rng.random(count) < 0.95)
    trace = before = rng.normal(size=(1, 3))
    expected = [trace := row + carry * trace for row, carry in zip(inputs, carries, strict=True)]
    form = sparse.csr_array if is_sparse else np.array
    found = traces(form(inputs), carries, form(before))
    assert np.allclose(found.toarray() if is_sparse else found, np.vstack(expected), atol=1e-10)


@given(seeds, st.sampled_from([0.3, 0.8, 0.95]), st.sampled_from([0, 0.5, 1]), st.integers(1, 4))
def test_the_error_under_the_stationary_distribution_is_bounded(
    learn, random_mdp, seed, gamma, decay, size
):
    mdp = random_mdp(seed, discount=gamma)
    policy, table = random_policy(mdp, seed)
    basis = np.random.default_rng(seed).normal(size=(6, size))
    options = {"access": "model", "trace_decay": decay, "ridge": 1e-12}
    _, saved = learn("lstd", mdp, policy=policy, features=matrix(basis), **options)

    moves, rewards = exact.chain(mdp.model, table)
    visits = np.linalg.matrix_power(moves.toarray(), 10**4)[0]
    truth = np.linalg.solve(np.eye(6) - gamma * moves.toarray(), rewards)
    root = np.sqrt(visits)
    nearest = basis @ np.linalg.lstsq(basis * root[:, None], truth * root)[0]
    least = np.linalg.norm(root * (truth - nearest))
    error = np.linalg.norm(root * (truth - saved.critic.v(mdp.spaces.observations.rows())))
    # The modulus of the λ operator is gamma at λ = 0, and at λ = 1 the bound is an equality.
    modulus = gamma * (1 - decay) / (1 - gamma * decay)
    assert least - 1e-6 <= error <= least / np.sqrt(1 - modulus**2) + 1e-6


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"access": "model"}, 1e-3), ({"steps": 10_000}, 0.4), ({"access": "generative"}, 0.3)],
)
def test_it_recovers_the_boyan_weights(learn, options, tolerance):
    _, policy = learn("lstd", "boyan-chain", **options)
    assert policy.critic.function.weights[:, 0] == pytest.approx([-24, -16, -8, 0], abs=tolerance)


@settings(max_examples=5)
@given(seeds, st.sampled_from(["v", "q"]), st.sampled_from([0, 0.7]))
def test_a_table_from_the_model_is_exact_off_policy(learn, random_mdp, seed, values, decay):
    mdp = random_mdp(seed, discount=1.0, ends=True)
    policy, table = random_policy(mdp, seed)
    options = {"behaviour": "uniform", "values": values, "trace_decay": decay}
    record, _ = learn("lstd", mdp, access="model", policy=policy, **options)
    scale = abs(exact.state_values(mdp.model, table, 1.0)).max()
    assert record["result"]["scores"]["value_error"] < 1e-6 * scale


@pytest.mark.parametrize("values", ["v", "q"])
def test_off_policy_samples_tend_to_the_limit_that_the_model_gives(learn, random_mdp, values):
    mdp = random_mdp(0, discount=0.8, ends=True)
    mdp.max_episode_steps = None
    basis = np.column_stack([np.ones(6), np.random.default_rng(0).normal(size=6)])
    shared = {"behaviour": "uniform", "values": values, "trace_decay": 0.6}
    shared |= {"policy": random_policy(mdp, 1)[0], "features": matrix(basis)}
    rows = mdp.spaces.observations.rows()[:5]
    limit = learn("lstd", mdp, access="model", **shared)[1].critic.v(rows)
    found = learn("lstd", mdp, steps=30_000, **shared)[1].critic.v(rows)
    uncorrected = learn("lstd", mdp, access="model", **shared | {"policy": "uniform"})[1]
    assert abs(found - limit).max() < 0.08 < abs(uncorrected.critic.v(rows) - limit).max()


def test_lambda_one_is_regression_on_returns_in_pieces_of_any_size(learn, random_mdp, monkeypatch):
    mdp = random_mdp(3, ends=True)
    mdp.max_episode_steps = None
    steps = make_log(mdp, 400).transitions
    steps = steps[: np.flatnonzero(steps.terminated)[-1] + 1]
    returns, total = np.zeros(len(steps)), 0.0
    for t in reversed(range(len(steps))):
        returns[t] = total = steps.rewards[t] + 0.9 * total * ~steps.terminated[t]
    basis = np.random.default_rng(0).normal(size=(6, 3))
    expected = np.linalg.lstsq(basis[steps.observations[:, 0]], returns)[0]
    monkeypatch.setattr(approx_features, "CHUNK_NUMBERS", 21)
    options = {"behaviour": "uniform", "trace_decay": 1, "features": matrix(basis), "ridge": 1e-12}
    _, policy = learn("lstd", mdp, dataset=Dataset(steps, mdp.spaces), **options)
    assert policy.critic.function.weights[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("propensities", [False, True])
def test_a_log_predicts_another_policy(learn, random_mdp, propensities):
    mdp = random_mdp(1, discount=0.7)
    steps = make_log(mdp, 8000).transitions
    if propensities:
        steps = replace(steps, propensities=np.full(len(steps), 1 / 3))
    policy, table = random_policy(mdp, 2)
    log = Dataset(steps, mdp.spaces)
    record, saved = learn("lstd", mdp, dataset=log, policy=policy, trace_decay=0.5)
    assert saved.critic.kind == ("v-critic" if propensities else "q-critic")
    gap = exact.state_values(mdp.model, table, 0.7)
    gap -= exact.state_values(mdp.model, np.full((6, 3), 1 / 3), 0.7)
    assert record["result"]["scores"]["value_error"] < min(0.1, np.sqrt(np.mean(gap**2)) / 2)


def test_baird_has_a_singular_system_and_values_of_zero(learn):
    record, _ = learn("lstd", "baird", steps=1000)
    assert record["result"]["scores"]["value_error"] == 0


def test_a_long_undiscounted_walk_is_not_shrunk_by_the_ridge(learn):
    record, _ = learn("lstd", "random-walk", mdp_args={"states": 500}, access="model")
    assert record["result"]["scores"]["value_error"] < 1e-5


def test_what_cannot_be_predicted_is_refused(learn, random_mdp):
    mdp = random_mdp(0)
    narrow = GreedyPolicy(mdp.spaces, Table(mdp.spaces.observations, np.zeros((6, 3))))
    log = make_log(mdp, 50)
    with pytest.raises(InputError, match="never takes some actions"):
        learn("lstd", mdp, behaviour=narrow)
    with pytest.raises(InputError, match="--propensity"):
        learn("lstd", dataset=log, values="v")
    with pytest.raises(InputError, match="log has an action"):
        learn("lstd", dataset=log, policy=narrow, behaviour=narrow)
    with pytest.raises(InputError, match="burn_in is 20"):
        learn("lstd", mdp, burn_in=20)
    with pytest.raises(InputError, match="policy=RUN"):
        zoo_core.train("lstd", mdp, init="uniform", track=False)
