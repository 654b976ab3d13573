"""The finite-sample bounds of FQI and LSPI, and each of their terms."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_core import TabularMDP
from zoo_core.errors import BudgetSpent
from zoo_core.model import Model
from zoo_core.runs import make_plan
from zoo_lab.diagnosis.exact import ExactAnalysis
from zoo_lab.diagnosis.finite_sample import FiniteSampleBound, likeliest_visits

seeds = st.integers(0, 10**6)
QUIET = {"track": False, "evaluations": 0, "eval_episodes": 1}


def random_mdp(rng, states=5):
    p = rng.dirichlet(np.full(states, 0.3), (states, 2))
    terminal = np.arange(states) == 0 if rng.random() < 0.5 else None
    return TabularMDP(Model.from_arrays(p, rng.normal(size=(states, 2)), terminal=terminal))


def followed(algorithm, mdp, iterations, **options):
    """The bound after each iteration, the learner, and the counts of its samples."""
    plan = make_plan({"algorithm": algorithm, "mdp": mdp, **options})
    learner, counts = plan.make_learner(plan.make_source()), np.zeros_like(mdp.model.rewards)
    learner.source.watchers.append(
        lambda b: np.add.at(counts, (b.observations[:, 0], b.actions), 1)
    )
    bound, rows = (
        FiniteSampleBound(ExactAnalysis(mdp, plan.discount), plan.algorithm.iterates, {}),
        [],
    )
    bound.begin(learner.policy)
    while len(rows) < iterations and not learner.converged:
        try:
            learner.step()
        except BudgetSpent:
            break
        bound.follow(learner.policy, learner.critic, counts)
        rows.append(bound.conclude(learner.policy, counts))
    return rows, learner, counts


@pytest.mark.parametrize("algorithm", ["fqi", "lspi"])
@given(seeds, st.sampled_from([0.0, 0.1, 0.5, 0.9]), st.integers(0, 4), st.sampled_from([60, 3000]))
def test_the_bound_holds_after_every_iteration(algorithm, seed, gamma, size, steps):
    mdp = random_mdp(rng := np.random.default_rng(seed))
    features = {"kind": "matrix", "matrix": rng.normal(size=(5, size))} if size else "tabular"
    options = {"gamma": gamma, "features": features, "steps": steps, "seed": seed}
    for row in followed(algorithm, mdp, 4, **options)[0]:
        assert -1e-9 <= row["loss"] <= row["bound"] + 1e-9
        assert np.isfinite(row["bound"]) == (row["missing"]["count"] == 0)
        assert size or row["terms"]["inherent"] == 0


@given(seeds)
def test_no_policy_visits_a_state_more_than_concentrability_allows(seed):
    model = random_mdp(np.random.default_rng(seed), 3).model
    moves = model.transitions.toarray().reshape(3, 2, 3)
    chains = [moves[range(3), actions] for actions in itertools.product(range(2), repeat=3)]
    laws, most = model.initial[None], model.initial
    for _ in range(4):
        laws = np.concatenate([laws @ chain for chain in chains])
        most = np.maximum(most, laws.max(axis=0))
    limit = likeliest_visits(model)[:, 0]
    assert (most <= limit + 1e-12).all()
    assert (limit <= np.maximum(model.initial, moves.max(axis=(0, 1))) + 1e-12).all()


@pytest.mark.parametrize("algorithm", ["fqi", "lspi"])
def test_the_terms_are_those_of_a_projection_written_out(algorithm):
    mdp, gamma = random_mdp(rng := np.random.default_rng(1)), 0.5
    phi, model = rng.normal(size=(5, 2)), mdp.model
    options = {"gamma": gamma, "features": {"kind": "matrix", "matrix": phi}, "steps": 500}
    [row], learner, counts = followed(algorithm, mdp, 1, **options)
    q, shares = learner.critic.action_values(np.arange(5)[:, None]), counts / counts.sum()
    # fqi starts from zero, and lspi from the uniform policy.
    target = model.backup(q.mean(axis=1) * (algorithm == "lspi"), gamma)
    fits = [
        np.linalg.solve(phi.T * w @ phi, phi.T * w @ y)
        for w, y in zip(shares.T, target.T, strict=True)
    ]
    projected = phi @ np.transpose(fits)
    for name, error in (("inherent", target - projected), ("sampling", q - projected)):
        assert row["terms"][name] == pytest.approx((1 - gamma) * np.sum(shares * error**2) ** 0.5)
    assert (row["terms"]["features"], row["terms"]["samples"]) == (4, 500)


@pytest.mark.parametrize("steps", [200, 5000])
def test_the_sampling_term_is_the_noise_times_the_root_of_d_over_n(steps):
    """Every reward is ±3, whatever happens."""
    p, r = np.full((2, 2, 2), 0.5), np.tile([3.0, -3.0], (2, 2, 1))
    mdp = TabularMDP(Model.from_arrays(p, r))
    rows = [followed("fqi", mdp, 1, gamma=0, steps=steps, seed=seed)[0][0] for seed in range(40)]
    found = np.sqrt(np.mean([row["terms"]["sampling"] ** 2 for row in rows]))
    assert found == pytest.approx(3 * np.sqrt(4 / steps), rel=0.15)


def test_a_run_names_the_pairs_that_its_data_lacks(zoo):
    options = {"behaviour": "refill", "mdp_args": {"capacity": 2}, "steps": 300}
    run = zoo_core.train("fqi", "inventory", **options, **QUIET)
    every = run.diagnosis["bounds"][-1]
    assert (every["bound"], every["terms"]["concentrability"]) == (None, None)
    lacking = {(each["state"], each["action"]) for each in every["missing"]["likeliest"]}
    assert lacking == {(0, 0), (0, 1), (1, 0)}
    assert zoo("report", run.path).status == 0
    assert "lacks 3 pairs: action 0 in state 0" in Path(run.path, "report.html").read_text("utf-8")


def test_a_resumed_run_has_the_same_bound():
    whole, part = (
        zoo_core.train("fqi", "garnet", iterations=n, samples=4000, **QUIET) for n in (6, 2)
    )
    resumed = zoo_core.resume(part, iterations=6).diagnosis["bounds"][-1]
    assert resumed == whole.diagnosis["bounds"][-1]
    assert resumed["terms"]["iterations"] == 6


def test_the_example_falls_to_the_floor_of_its_features(example):
    rows = np.array([line[-4:] for line in example("finite_samples")[1:]], float)
    (loss, inherent, sampling, bound) = rows.T.reshape(4, 2, 2, 2)  # Features, method, size.
    assert (loss <= bound).all()
    assert (loss[0, :, 1] < loss[0, :, 0] / 4).all()
    assert (loss[1, :, 1] > 2 * loss[0, :, 1]).all()
    assert inherent[0].max() < 1e-3 < inherent[1].min()
    assert (sampling[..., 1] < sampling[..., 0] / 5).all()
