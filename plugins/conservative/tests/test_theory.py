"""The identities and bounds that the family rests on, on random MDPs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_conservative.exact import improvement
from zoo_conservative.natural import NaturalSettings, conjugate_gradient, natural_step
from zoo_core import exact
from zoo_core.exact import PolicyEvaluation

seeds = st.integers(0, 10_000)
discounts = st.floats(0.1, 0.99)


def two_policies(seed):
    return np.random.default_rng(seed).dirichlet([0.5] * 3, (2, 6))


@given(seeds, discounts)
def test_the_performance_difference_identity(random_mdp, seed, discount):
    model, (old, new) = random_mdp(seed).model, two_policies(seed)
    difference = exact.value(model, new, discount) - exact.value(model, old, discount)
    visits = exact.occupancy(model, new, discount)
    assert PolicyEvaluation(model, old, discount).gain(new, visits) == pytest.approx(difference)


@given(seeds, discounts, st.floats(1e-4, 1))
def test_the_surrogate_errs_by_no_more_than_its_bound(random_mdp, seed, discount, share):
    model, (old, other) = random_mdp(seed).model, two_policies(seed)
    new = (1 - share) * old + share * other
    now = PolicyEvaluation(model, old, discount)
    step = improvement(now, PolicyEvaluation(model, new, discount))
    variation = abs(new - old).sum(axis=1).max() / 2
    bound = 4 * abs(now.advantages).max() * discount * variation**2 / (1 - discount) ** 2
    assert abs(step["realised_improvement"] - step["predicted_improvement"]) <= bound


@given(seeds, st.floats(0.1, 0.95), st.sampled_from([1e-3, 1, 1e3]), st.booleans())
def test_cpi_with_the_bound_gains_what_it_guarantees(
    learner_for, random_mdp, seed, discount, scale, poor
):
    matrix = np.random.default_rng(seed).normal(size=(6, 2))
    features = {"kind": "matrix", "matrix": matrix} if poor else "tabular"
    mdp = random_mdp(seed, discount, scale)
    cpi = learner_for("cpi", mdp, alpha="bound", features=features)
    span = np.ptp(mdp.model.rewards)
    for _ in range(5):
        before, step = mdp.value(cpi.policy, discount), cpi.step()
        gained = (1 - discount) * (mdp.value(cpi.policy, discount) - before)
        advantage = (1 - discount) ** 2 * step["predicted_improvement"] / (step["alpha"] or 1)
        assert gained >= advantage**2 / (8 * span) - 1e-13 * scale
        assert poor or gained > 0


@given(seeds, st.integers(1, 6))
def test_conjugate_gradient_solves_in_as_many_steps_as_there_are_unknowns(seed, size):
    rng = np.random.default_rng(seed)
    root, target = rng.normal(size=(size, size)), rng.normal(size=size)
    matrix = root @ root.T + np.eye(size)
    solution = conjugate_gradient(matrix.dot, target, size)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, target), atol=1e-4)


def test_a_natural_step_has_the_radius_at_any_scale_of_the_gradient():
    fisher, settings = np.diag([4.0, 1.0]), NaturalSettings(damping=0)
    for scale in (1e-30, 1, 1e30):
        step = natural_step(scale * np.array([4, 2], np.float32), fisher.dot, settings, 0.4)
        np.testing.assert_allclose(step, np.sqrt(0.1) * np.array([1, 2]), rtol=1e-6)
    assert not natural_step(np.zeros(2), fisher.dot, settings, 0.4).any()
    assert not natural_step(np.ones(2), lambda vector: 0 * vector, settings, 0.4).any()


@pytest.mark.parametrize("compiled", [True, False])
def test_the_exact_gradient_is_the_derivative_of_the_exact_value(learner_for, random_mdp, compiled):
    mdp = random_mdp(1)
    agent = learner_for("npg", mdp, access="model", hidden=[5], compiled=compiled).agent
    start, direction = np.random.default_rng(0).normal(size=(2, len(agent.actor.values)))
    values = []
    for move in (1e-3, -1e-3, 0):
        agent.actor.values = start + move * direction
        values.append(mdp.value(agent.policy.sampling(), mdp.discount))
    gradient = agent.gradient(agent.evaluation()) @ direction
    assert gradient == pytest.approx((values[0] - values[1]) / 2e-3, rel=0.01)


def test_tabular_npg_adds_a_multiple_of_the_advantages_to_the_logits(learner_for, random_mdp):
    npg = learner_for("npg", random_mdp(0), access="model", hidden=[], damping=1e-6)
    advantages, step = npg.agent.evaluation().advantages, npg.step()
    logits = npg.agent.distribution()
    moved = logits - logits.mean(axis=1, keepdims=True)
    unit = [array / np.linalg.norm(array) for array in (moved, advantages)]
    np.testing.assert_allclose(*unit, atol=2e-3)
    assert step["kl"] == pytest.approx(npg.settings.kl_radius, rel=0.1)
