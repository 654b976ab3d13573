import dataclasses
import gc
import weakref

import numpy as np
import pytest

import zoo_core
from zoo_core import exact
from zoo_core.errors import Diverged
from zoo_core.model import Model
from zoo_value.control import LinearControl

CONTROLLERS = ["q-learning", "sarsa", "gq"]


@pytest.mark.parametrize("algorithm", ["q-learning", "gq"])
def test_off_policy_methods_find_the_best_allowed_values_while_acting_at_random(
    train, tabular, ring, learned_q, optimal_q, draws, algorithm
):
    allowed = ring.masks
    options = {
        "gamma": 0.7,
        "steps": 3000,
        "learning_rate": 1,
        "epsilon": 1,
        "listeners": [draws],
    }
    run = train(algorithm, tabular(ring), **options)
    assert learned_q(run)[allowed] == pytest.approx(optimal_q(ring, 0.7)[allowed], abs=0.08)
    assert all(allowed[batch.observations[:, 0], batch.actions].all() for batch in draws.batches)
    assert all(allowed[state, zoo_core.load_policy(run.path)(state)] for state in range(5))


def test_the_compiled_loop_keeps_no_arrays_of_past_rollouts(train, tabular, ring, monkeypatch):
    kept, make = [], LinearControl._senses  # noqa: SLF001

    def senses(learner):
        kept.append(weakref.ref((made := make(learner)).row))
        return made

    monkeypatch.setattr(LinearControl, "_senses", senses)
    train("q-learning", tabular(ring), steps=50, rollout_steps=10)
    gc.collect()
    assert len(kept) >= 5
    assert all(each() is None for each in kept)


def test_sarsa_finds_the_values_of_the_policy_that_explores(train, tabular, ring, learned_q):
    options = {"gamma": 0.7, "steps": 5000, "epsilon": 1, "rollout_steps": 100}
    run = train("sarsa", tabular(ring), **options)
    allowed = ring.masks
    q = ring.backup(exact.state_values(ring, allowed / 2, 0.7), 0.7)
    assert learned_q(run)[allowed] == pytest.approx(q[allowed], abs=0.08)


def test_q_learning_walks_along_the_cliff_and_sarsa_keeps_away(train):
    mdp = zoo_core.load_mdp("CliffWalking-v1")
    options = {"steps": 10_000, "exploration_share": 0, "trace_decay": 0, "learning_rate": 0.7}
    bold, careful = (train(name, mdp, **options).result for name in ("q-learning", "sarsa"))
    assert bold["value"] == pytest.approx(bold["optimal_value"])
    assert -20 < careful["value"] < -13


def test_q_learning_plays_blackjack_far_better_than_random_play(train):
    """Random play earns -0.39, and the best -0.04."""
    run = train("q-learning", "Blackjack-v1", steps=6000, eval_episodes=1500)
    assert run.result["return_mean"] > -0.25


@pytest.mark.parametrize("algorithm", CONTROLLERS)
def test_the_units_of_rewards_and_features_change_nothing(
    train, tabular, ring, learned_q, algorithm
):
    features = np.random.default_rng(1).random((5, 4))

    def learned(reward_unit, feature_unit):
        model = dataclasses.replace(ring, reward=ring.reward * reward_unit)
        matrix = {"kind": "matrix", "matrix": features * feature_unit}
        return learned_q(train(algorithm, tabular(model), steps=300, features=matrix)) / reward_unit

    assert learned(2.0**30, 2.0**-20) == pytest.approx(learned(1, 1))


def test_q_learning_can_diverge_where_gq_does_not(train, tabular, learned_q):
    """The w -> 2w example (Tsitsiklis and Van Roy 1996): only the first state is ever updated."""
    model = Model.from_arrays(np.eye(2)[[[1], [1]]], np.ones((2, 1)), initial=np.array([1.0, 0]))
    options = {"features": {"kind": "matrix", "matrix": [[1], [2]]}, "steps": 2000, "gamma": 0.9}
    with pytest.raises(Diverged, match="gq"):
        train("q-learning", tabular(model, limit=1), **options)
    run = train("gq", tabular(model, limit=1), **options)
    assert learned_q(run)[0, 0] == pytest.approx(1 / (1 - 0.9 * 2), abs=0.01)


def test_a_saved_table_is_taken_over(train):
    best = train("value-iteration", "CliffWalking-v1")
    run = train("q-learning", "CliffWalking-v1", steps=200, init=best.path)
    assert run.result["value"] == pytest.approx(best.result["value"])


def test_saved_tiles_are_taken_over_with_their_scale(train):
    first = train("sarsa", "CartPole-v1", steps=500)
    second = train("gq", "CartPole-v1", steps=20, init=first.path, learning_rate=1e-9, seed=1)
    rows = np.random.default_rng(0).normal(0, 0.1, (20, 4)).astype(np.float32)
    before, after = (
        zoo_core.load_policy(r.path).critic.action_values(rows) for r in (first, second)
    )
    assert before.any()
    assert after == pytest.approx(before, abs=1e-5)


def test_a_policy_of_another_form_guides_until_its_values_are_learned(train, tabular, ring, draws):
    mdp = tabular(ring)
    guide = zoo_core.load_policy(train("value-iteration", mdp, gamma=0.7).path)
    guide.critic = None
    options = {"steps": 2000, "gamma": 0.7, "epsilon": 0.3, "listeners": [draws]}
    run = train("q-learning", mdp, init=guide, **options)
    batch = draws.batches[0]
    assert np.mean(guide.act(batch.observations, batch.masks) == batch.actions) > 0.8
    assert run.result["value"] == pytest.approx(run.result["optimal_value"])
