import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import zoo_core
from zoo_approx import value_range
from zoo_core import InputError, Transitions
from zoo_core.model import Model
from zoo_core.policies import UniformPolicy
from zoo_core.runs.progress import Meter
from zoo_data import collect

seeds = st.integers(0, 10**6)


def independent_log(mdp, count, rng):
    states = rng.integers(mdp.model.n_states, size=count)
    actions = rng.integers(mdp.model.n_actions, size=count)
    successors, rewards, ended = mdp.model.sample(states, actions, rng)
    rewards = rewards + rng.normal(size=count)
    steps = Transitions(states[:, None], actions, rewards, successors[:, None], ended, ~ended)
    if mdp.model.masks is not None:
        steps.masks, steps.next_masks = mdp.model.masks[states], mdp.model.masks[successors]
    return steps


def empirical_model(steps, model):
    pairs = steps.observations[:, 0] * model.n_actions + steps.actions
    counts = np.bincount(pairs, minlength=model.n_states * model.n_actions)
    assume(counts.all())
    outcomes = (1 / counts[pairs], steps.next_observations[:, 0], steps.rewards, steps.terminated)
    return Model(model.n_states, model.n_actions, pairs, *outcomes, model.initial, model.masks)


@given(seeds, st.floats(0, 0.9), st.booleans(), st.booleans())
def test_tabular_fqi_is_planning_on_the_empirical_model(
    train, tabular, random_model, learned_q, optimal_q, seed, gamma, ends, masks
):
    mdp = tabular(random_model(seed, ends=ends, masks=masks))
    steps = independent_log(mdp, 200, np.random.default_rng(seed))
    run = train("fqi", dataset=zoo_core.Dataset(steps, mdp.spaces), gamma=gamma, holdout=0)
    planned = optimal_q(empirical_model(steps, mdp.model), gamma)
    assert learned_q(run) == pytest.approx(planned, abs=1e-4)


@given(seeds, st.floats(0, 0.99), st.floats(-2, 2))
def test_no_value_lies_outside_the_range(tabular, random_model, optimal_q, seed, gamma, shift):
    mdp = tabular(random_model(seed, ends=True))
    steps = independent_log(mdp, 200, np.random.default_rng(seed))
    steps.rewards += 3 * shift
    low, high = value_range(steps, gamma, 1000)
    q = optimal_q(empirical_model(steps, mdp.model), gamma)
    v_max = abs(steps.rewards).max() / (1 - gamma)
    assert -v_max - 1e-9 <= low <= q.min() <= q.max() <= high <= v_max + 1e-9


def test_values_that_would_run_away_are_truncated_and_reported(train, tabular, learned_q):
    """With features 1 and 2, least squares on the first state alone doubles the value."""
    model = Model.from_arrays(np.eye(2)[[[1], [1]]], np.ones((2, 1)), initial=np.array([1.0, 0]))
    features = {"kind": "matrix", "matrix": [[1], [2]]}
    run = train("fqi", tabular(model, limit=1), episodes=10, features=features, gamma=0.9)
    assert learned_q(run)[:, 0] == pytest.approx([10, 10])
    assert "were truncated" in run.result["findings"][0]


@pytest.mark.parametrize(
    "regressor",
    [
        "least-squares",
        "ridge",
        "lasso",
        "neighbours",
        "svr",
        {"kind": "extra-trees", "trees": 2},
        {"kind": "network", "hidden": [16], "updates": 100, "learning_rate": 0.02},
    ],
)
def test_every_regressor_solves_the_short_chain(train, regressor):
    run = train("fqi", "chain-walk", regressor=regressor, samples=400, backups=4)
    assert run.result["value"] == pytest.approx(run.result["optimal_value"])


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"steps": 90}, [90]),
        ({"samples": 30, "redraw": True, "iterations": 4}, [30] * 4),
        ({"steps": 90, "rounds": 3}, [30] * 3),
        ({"episodes": 3}, [3] * 20),
        ({"access": "online", "steps": 400}, [40] * 10),
        ({"access": "online", "episodes": 3, "rounds": 1, "n_envs": 1}, [60]),
    ],
)
def test_samples_are_drawn_as_asked(train, tabular, random_model, draws, options, sizes):
    train("fqi", tabular(random_model(0)), gamma=0.5, listeners=[draws], **options)
    assert [len(batch) for batch in draws.batches] == sizes


def test_the_behaviour_chooses_the_sampled_actions(train, draws):
    train("fqi", "baird", behaviour="target", samples=50, listeners=[draws])
    assert draws.batches[0].actions.all()


def test_an_action_that_the_log_never_tried_is_not_chosen_for_costing_nothing(
    train, tabular, random_model
):
    mdp = tabular(random_model(0))
    steps = independent_log(mdp, 200, np.random.default_rng(0))
    steps.rewards -= 10
    log = zoo_core.Dataset(steps[steps.actions > 0], mdp.spaces)
    policy = zoo_core.load_policy(train("fqi", dataset=log, gamma=0.5, holdout=0).path)
    assert all(policy.predict(range(6)))


def test_saved_values_make_the_first_targets(train, tabular):
    mdp = zoo_core.load_mdp("CliffWalking-v1")
    best = train("value-iteration", mdp)
    run = train("fqi", mdp, init=best.path, iterations=1)
    assert run.result["value"] == pytest.approx(best.result["value"])
    with pytest.raises(InputError, match="has none"):
        train("fqi", mdp, init=UniformPolicy(mdp.spaces))


def test_it_balances_the_cart_pole(train):
    assert train("fqi", "CartPole-v1", eval_episodes=5).return_mean >= 475


def test_where_all_steps_look_alike_it_explores_further_than_uniform_actions_do(train, draws):
    """The valley's floor is at -0.5, and the goal at 0.5."""
    train("fqi", "MountainCar-v0", steps=8000, backups=1, listeners=[draws])
    uniform, *later = (batch.observations[:, 0].max() for batch in draws.batches)
    assert uniform < -0.1
    assert max(later) > 0.2


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("fqi", {"backups": 3}), ("api", {"memory": 150}), ("lspi", {"solves": 2, "memory": 150})],
)
def test_on_placed_gaussians_a_run_resumes_exactly(train, algorithm, options):
    """Within a round, whose features were adapted to a Q that is gone."""
    whole, parts = (
        train(algorithm, "CartPole-v1", samples=200, iterations=count, **options)
        for count in (8, 5)
    )
    first, second = (run.policy.scores for run in (whole, zoo_core.resume(parts, iterations=8)))
    assert np.ptp(first.features.relevance) > 0
    assert np.array_equal(first.weights, second.weights)


def test_too_many_samples_are_refused(zoo):
    assert "GB" in zoo.refusal("train fqi chain-walk --set samples=1000000000000")


def test_a_draw_that_misses_a_rare_reward_does_not_erase_it(train, tabular, learned_q, draws):
    probabilities, rewards, ends = np.array([0.9, 0.1]), np.array([0.0, 1]), np.zeros(2, bool)
    model = Model(
        1, 1, np.zeros(2, int), probabilities, np.zeros(2, int), rewards, ends, np.ones(1)
    )
    run = train("fqi", tabular(model), gamma=0.9, redraw=True, samples=2, listeners=[draws])
    means = np.array([batch.rewards.mean() for batch in draws.batches])
    assert learned_q(run)[0, 0] == pytest.approx(means[::-1] @ 0.9 ** np.arange(len(means)))


def test_progress_counts_the_fits_that_end_the_run(monkeypatch):
    shares = []
    monkeypatch.setattr(Meter, "show", lambda _, share, facts: shares.append(share))
    quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
    log = collect("gridworld", 2000)
    zoo_core.train("fqi", "gridworld", dataset=log, backups=4, progress=True, **quiet)
    assert shares == [0.25, 0.5, 0.75, 1]
