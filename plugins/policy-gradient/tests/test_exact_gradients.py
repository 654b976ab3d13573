"""What the learners estimate, against finite differences of the exact value."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from zoo_core import exact
from zoo_neural.agent import Steps
from zoo_policy_gradient.a2c import A2C
from zoo_policy_gradient.actor_critic import ActorCritic
from zoo_policy_gradient.finite_difference import central_differences
from zoo_policy_gradient.reinforce import Reinforce, weights


def error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def angle_error(estimate, truth):
    return error(estimate / np.linalg.norm(estimate), truth / np.linalg.norm(truth))


def episode_gradients(learner, rollout, each):
    """The sum of weight · ∇log π in each episode, through the learner's own loss."""
    ends = np.flatnonzero(rollout.batch.ended) + 1
    for start, stop in zip([0, *ends], ends, strict=False):
        steps = (None if array is None else array[start:stop] for array in rollout.steps(each))
        yield (stop - start) * learner.gradient(Steps(*steps))


@pytest.mark.parametrize("discount", [0.6, 1.0])
def test_reinforce_is_unbiased_and_its_baseline_lowers_the_variance(small, discount):
    problem = small(discount=discount, offset=2.0)
    learner = problem.learner(Reinforce, n_envs=32, critic_learning_rate=0.1)
    for _ in range(4):
        learner.step()
    rollout = learner.agent.collect_episodes(15_000)
    variances = {}
    for baseline in (False, True):
        each = weights(rollout, baseline, discount)
        samples = np.array(list(episode_gradients(learner, rollout, each)))
        variances[baseline] = samples.var(axis=0).sum()
        standard_error = np.sqrt(variances[baseline] / len(samples))
        assert standard_error < 0.2 * np.linalg.norm(problem.gradient)
        assert np.linalg.norm(samples.mean(axis=0) - problem.gradient) < 3 * standard_error
    assert variances[True] < 0.6 * variances[False]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Reinforce, {"baseline": False, "rollout_steps": 8}),
        (A2C, {"rollout_steps": 8, "gae_lambda": 0.5}),
        *((ActorCritic, {"critic": name}) for name in ("td-error", "q", "advantage", "compatible")),
        (ActorCritic, {"behaviour": "uniform"}),
    ],
    ids=lambda value: str(getattr(value, "__name__", value)),
)
def test_the_steps_point_up_the_exact_gradient(small, kind, options):
    problem = small()
    learner = problem.learner(kind, n_envs=64, critic_learning_rate=0.03, **options)
    while learner.source.steps < 20_000:
        learner.step()
    later = learner.taken[len(learner.taken) // 2 :]
    truth = problem.gradient
    if "behaviour" in options:  # Off-policy, the states are weighed as the behaviour visits them.
        truth = off_policy_gradient(problem, 0.9 / 3 + 0.1 * problem.table(problem.weights))
    assert angle_error(np.mean(later, axis=0), truth) < 0.2


def off_policy_gradient(problem, behaviour):

    visits = exact.occupancy(problem.model, behaviour, 1.0)
    q = problem.model.backup(problem.values, 1.0)
    return problem.gradients(lambda weights: visits @ (problem.table(weights) * q).sum(axis=1))


@pytest.mark.parametrize("critic", ["td-error", "q"])
def test_off_policy_critics_learn_the_values_of_the_actor(small, critic):
    problem = small()
    problem.weights = 4 * problem.weights
    options = {"critic": critic, "behaviour": "uniform", "critic_learning_rate": 0.03}
    learner = problem.learner(ActorCritic, n_envs=32, **options)
    for _ in range(12):
        learner.step()
    live = np.arange(3)
    estimated = learner.critic.v(live[:, None])
    uniform = small()
    uniform.weights = 0 * uniform.weights
    assert abs(uniform.values - problem.values)[live].max() > 0.9
    assert estimated == pytest.approx(problem.values[live], abs=0.3)


def natural_gradient(problem, damping):
    """(F + damping)⁻¹ ∇J for each step, with both from finite differences."""
    scores = problem.gradients(lambda weights: np.log(problem.table(weights)).ravel())
    steps = problem.visits.sum()
    fisher = scores * problem.visits.ravel() @ scores.T / steps
    # F is singular, and an inverse would magnify the differences' noise in its null space.
    inverse = np.linalg.pinv(fisher + damping * np.eye(len(fisher)), rcond=1e-7)
    return inverse @ problem.gradient / steps


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), discount=st.sampled_from([0.7, 1.0]))
@example(seed=116, discount=0.7)
def test_compatible_weights_fitted_to_exact_values_are_the_natural_gradient(small, seed, discount):
    problem = small(seed, discount)
    learner = problem.learner(ActorCritic, critic="compatible", damping=1e-9)
    agent, compatible = learner.agent, learner.compatible
    states, actions = np.divmod(np.arange(problem.visits.size), problem.actions)
    inputs, shares = agent.inputs(states[:, None]), problem.visits.ravel() / problem.visits.mean()
    choices = Steps(inputs, None, None, agent.head.encode(actions), None)
    q = problem.model.backup(problem.values, discount).ravel()
    for _ in range(1500):
        compatible.learn(choices, shares, q, rate=1.0)
    assert error(compatible.weights, natural_gradient(problem, 1e-9)) < 0.01
    through_critic = choices._replace(advantages=shares * compatible.of(choices))
    gradient = learner.gradient(through_critic) * problem.visits.sum()
    assert error(gradient, problem.gradient) < 0.01


def test_the_natural_actor_critic_steps_along_the_natural_gradient(small):
    problem = small()
    options = {"critic": "natural", "damping": 1e-3, "learning_rate": 1e-5, "compatible_rate": 0.5}
    learner = problem.learner(ActorCritic, n_envs=64, critic_learning_rate=0.03, **options)
    for iteration in range(12):
        if iteration == 6:
            before = learner.agent.actor.values.copy()
        learner.step()
    moved, natural = learner.agent.actor.values - before, natural_gradient(problem, 1e-3)
    assert angle_error(moved, natural) < 0.15
    assert angle_error(problem.gradient, natural) > 0.3


def test_central_differences_of_the_exact_value_give_its_gradient(small):
    problem, noise = small(), 1e-3
    size = len(problem.weights)
    # Orthogonal directions of this length have exactly the second moment of Gaussian ones.
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0] * size**0.5
    ahead, behind = (
        np.array([problem.value(problem.weights + sign * noise * u) for u in directions])
        for sign in (1, -1)
    )
    assert error(central_differences(directions, ahead, behind, noise), problem.gradient) < 1e-4
