"""Off-policy evaluation, against values that are known exactly."""

import json
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import Dataset, InputError, TabularMDP, Transitions, exact, load_mdp
from zoo_core.functions import MLP, Table
from zoo_core.model import Model
from zoo_core.policies import (
    DeterministicPolicy,
    GaussianPolicy,
    GreedyPolicy,
    ProbabilityPolicy,
    UniformPolicy,
)
from zoo_core.spaces import Spaces
from zoo_data import collect, save_dataset
from zoo_data.example import Habit, Machines
from zoo_lab.offpolicy import appraise, evaluate

DISCOUNT = 0.9
TWO_BY_TWO = Spaces.of(Discrete(2), Discrete(2))


def estimate_on(policy, log, discount=DISCOUNT):
    return appraise(policy, log, discount, np.random.default_rng(0))


def tabular(spaces, table):
    return ProbabilityPolicy(spaces, Table(spaces.observations, np.array(table, float)))


def linear(spaces, weights, bias):
    return MLP(spaces.observations, [np.array(weights, "f")], [np.array(bias, "f")])


def garnet(steps, seed=0):
    sizes = {"states": 6, "actions": 2, "successors": 3, "seed": seed, "max_episode_steps": steps}
    mdp = load_mdp("garnet", sizes)
    return mdp, exact.optimal_policy(mdp.model, DISCOUNT)


def true_value(mdp, table, steps, discount=DISCOUNT):
    values = np.zeros(mdp.model.n_states)
    for _ in range(steps):
        values = (table * mdp.model.backup(values, discount)).sum(axis=1)
    return mdp.model.initial @ values


def holds(estimate, truth, stretch=2.0):
    """Twice a 90% interval misses once in a thousand."""
    return abs(estimate.value - truth) <= stretch * (estimate.interval()[1] - estimate.value)


def changed(log, **fields):
    return replace(log, transitions=replace(log.transitions, **fields))


def log_of(spaces, observations, actions, rewards, length=1, terminated=True, propensities=None):
    """Episodes of one length."""
    rows = np.asarray(observations, spaces.observations.dtype).reshape(len(rewards), -1)
    last = np.arange(len(rows)) % length == length - 1
    successors = np.where(last[:, None], rows, np.roll(rows, -1, axis=0))
    arrays = (np.asarray(actions, spaces.actions.dtype), np.asarray(rewards, float), successors)
    steps = Transitions(rows, *arrays, last & terminated, last & (not terminated))
    return Dataset(replace(steps, propensities=propensities), spaces)


def test_the_estimators_on_a_log_small_enough_to_do_by_hand():
    probabilities = np.array([0.5, 0.5, 0.5, 0.25, 0.5, 0.75])
    log = log_of(
        TWO_BY_TWO, [0, 1] * 3, [0, 0, 0, 1, 1, 1], [1, 2, 3, 4, 5, 6], 2, True, probabilities
    )
    found = estimate_on(tabular(TWO_BY_TWO, [[1, 0], [0.5, 0.5]]), log, 0.5)
    # The weights are 2, 2, 0 after one step, and 2, 4, 0 after two.
    assert found.estimators["wpdis"].value == pytest.approx(8 / 4 + 0.5 * (4 + 16) / 6)
    assert found.effective_size == pytest.approx(36 / 20)
    assert found.logged.value == pytest.approx(3 + 0.5 * 4)
    assert (found.verdict, found.reason[:22]) == ("cannot tell", "3 episodes are too few")


@pytest.mark.parametrize("logged_propensities", [True, False])
def test_short_episodes_are_judged_by_weights(logged_propensities):
    mdp, best = garnet(3)
    log = collect(mdp, episodes=3000)
    log = log if logged_propensities else changed(log, propensities=None)
    for table, verdict in ((best, "better"), (1 - best, "worse")):
        found = estimate_on(tabular(mdp.spaces, table), log)
        assert (found.verdict, found.recommended, found.horizon) == (verdict, "dr", 3)
        assert all(holds(each, true_value(mdp, table, 3)) for each in found.estimators.values())
        assert found.effective_size == pytest.approx(3000 / 8, rel=0.2)
        assert ("to overturn the verdict" in str(found)) != logged_propensities
    assert found.logged.value == pytest.approx(log.returns(DISCOUNT).mean())


def test_the_logged_policy_does_not_beat_itself():
    mdp, _ = garnet(5)
    found = estimate_on(UniformPolicy(mdp.spaces), collect(mdp, episodes=500))
    assert found.estimators["wpdis"].value == pytest.approx(found.logged.value)
    assert found.effective_size == pytest.approx(500)
    assert holds(found.gain, 0)


def test_intervals_cover_and_are_not_idly_wide():
    covered, ratios = [], []
    for seed in range(40):
        mdp, best = garnet(60 if seed % 2 else 3, seed)
        found = estimate_on(tabular(mdp.spaces, best), collect(mdp, 3000, seed=seed))
        assert found.recommended == ("fqe" if seed % 2 else "dr")
        truth = true_value(mdp, best, mdp.episode_limit)
        covered.append(holds(found.estimate, truth, 1))
        ratios.append(abs(found.estimate.value - truth) / np.ptp(found.estimate.interval()))
    assert sum(covered) >= 30
    assert np.mean(ratios) > 0.14  # It is 0.24 for an exact normal interval.


def test_records_of_different_lengths_are_compared_over_one_horizon():
    mdp, best = garnet(8)
    whole = collect(mdp, episodes=3000)
    kept = np.repeat(np.tile([2, 5, 8], 1000), 8)
    log = changed(whole, truncated=whole.times() == kept - 1)
    log = replace(log, transitions=log.transitions[whole.times() < kept])
    found = estimate_on(tabular(mdp.spaces, best), log)
    assert found.horizon == 5
    assert holds(found.logged, true_value(mdp, np.full((6, 2), 0.5), 5))
    assert all(holds(each, true_value(mdp, best, 5)) for each in found.estimators.values())
    whole = true_value(mdp, best, 500) - true_value(mdp, np.full((6, 2), 0.5), 500)
    assert holds(found.whole_gain, whole)
    assert found.beyond.share == pytest.approx(DISCOUNT**5, abs=1e-3)


def test_a_policy_may_outlive_every_logged_episode():
    # Staying pays 1 for ever, and the logged policy soon quits.
    moves = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], float)
    mdp = TabularMDP(Model.from_arrays(moves, np.array([[1.0, 0], [0, 0]]), None, np.array([0, 1])))
    found = estimate_on(tabular(mdp.spaces, [[1, 0], [1, 0]]), collect(mdp, episodes=200), 0.99)
    assert found.estimate.value == pytest.approx(100, rel=1e-3)
    assert (found.verdict, found.recommended) == ("better", "fqe")


def test_episodes_that_end_by_the_clock():
    actions = np.random.default_rng(0).integers(2, size=20 * 200)
    late = np.arange(len(actions)) % 20 >= 15
    log = log_of(TWO_BY_TWO, 0 * actions, actions, actions * np.where(late, 5, -1), 20)
    found = estimate_on(tabular(TWO_BY_TWO, [[0, 1], [0, 1]]), log)
    discounts = DISCOUNT ** np.arange(20)
    assert found.estimate.value == pytest.approx(discounts @ np.where(late[:20], 5, -1))
    assert found.verdict == "worse"


def test_shuffled_transitions_are_not_judged_by_one_step():
    # Investing costs now and pays later, so a one-step comparison has the wrong sign.
    moves = np.array([[[1, 0], [0, 1]], [[1, 0], [1, 0]]], float)
    mdp = TabularMDP(Model.from_arrays(moves, np.array([[0, -1.0], [5, 5]])))
    steps = collect(mdp, 2000).transitions
    log = Dataset(replace(steps, truncated=np.ones(2000, bool)), mdp.spaces)
    found = estimate_on(tabular(mdp.spaces, [[0, 1], [0, 1]]), log)
    for estimate, table in ((found.estimate, [[0, 1], [0, 1]]), (found.logged, [[0.5, 0.5]] * 2)):
        values = exact.state_values(mdp.model, np.array(table, float), DISCOUNT)
        assert estimate.value == pytest.approx(values[steps.observations].mean(), rel=0.03)
    assert (found.verdict, found.effective_size) == ("better", None)


def test_an_action_that_the_log_never_took():
    spaces = Spaces.of(Discrete(2), Discrete(3))
    states, actions = np.arange(4000) % 2, np.arange(4000) // 2 % 2
    found = estimate_on(
        tabular(spaces, [[0, 1, 0], [0, 0.96, 0.04]]), log_of(spaces, states, actions, actions)
    )
    assert found.gain.value > 0.4
    assert (found.verdict, "never taken" in found.reason) == ("cannot tell", True)
    rarely = tabular(spaces, [[0, 0.998, 0.002]] * 2)
    assert estimate_on(rarely, log_of(spaces, states, actions, actions)).verdict == "better"


@pytest.mark.parametrize("category", [False, True])
def test_a_confounder_among_many_columns_gives_no_false_verdict(category):
    rng = np.random.default_rng(0)
    space = MultiDiscrete([60, 200]) if category else Box(-9, 9, (60,))
    rows = rng.integers([60, 200], size=(8000, 2)) if category else rng.normal(size=(8000, 60))
    illness = rng.normal(size=60)[rows[:, 0]] if category else rows[:, 0]
    treated = rng.random(8000) < 1 / (1 + np.exp(-1.5 * illness))
    spaces = Spaces.of(space, Discrete(2))
    never = GreedyPolicy(spaces, linear(spaces, np.zeros((spaces.observations.size, 2)), [1, 0]))
    found = estimate_on(never, log_of(spaces, rows, treated, 0.4 * treated - illness))
    assert found.verdict != "better"
    assert holds(found.gain, -0.2)


@pytest.mark.parametrize("propensities", [None, np.ones(2000)])
def test_an_action_that_the_log_never_took_in_that_state(propensities):
    states = np.arange(2000) % 2
    log = log_of(TWO_BY_TWO, states, states, states, propensities=propensities)
    found = estimate_on(tabular(TWO_BY_TWO, [[0, 1], [0, 1]]), log)
    assert (found.verdict, found.unsupported) == ("cannot tell", pytest.approx(0.5))


def test_a_hidden_trait_is_named_and_judged_with():
    rng = np.random.default_rng(0)
    actions, traits = rng.integers(2, size=100 * 50), np.repeat(rng.normal(size=100), 50)
    policy = tabular(TWO_BY_TWO, [[0, 1], [0, 1]])
    plain, hidden = (
        estimate_on(policy, log_of(TWO_BY_TWO, 0 * actions, actions, actions + noise, 50, False))
        for noise in (rng.permutation(traits), traits)
    )
    assert ["past rewards" in str(each) for each in (plain, hidden)] == [False, True]
    assert all(holds(each.gain, 0.5 * (1 - DISCOUNT**50) / 0.1) for each in (plain, hidden))


@pytest.mark.parametrize(("steps", "episodes", "name"), [(4, 1500, "dr"), (60, 300, "fqe")])
def test_numeric_observations_with_estimated_propensities(steps, episodes, name):
    mdp = Machines()
    mdp.max_episode_steps = steps
    policy = Habit(mdp.spaces, 3.0, 1e6)
    truth = collect(mdp, 150_000, policy=policy, seed=1).returns(DISCOUNT).mean()
    found = estimate_on(
        policy, changed(collect(mdp, episodes=episodes, policy="crews"), propensities=None)
    )
    assert (found.verdict, found.recommended, found.propensities) == ("better", name, "estimated")
    assert holds(found.estimate, truth)


def test_long_episodes_of_a_physical_system_get_no_verdict():
    log = collect("CartPole-v1", 5000)
    policy = GreedyPolicy(log.spaces, linear(log.spaces, [[0, 0], [0, 0], [0, 1], [0, 0]], [0, 0]))
    found = estimate_on(policy, log, 0.99)
    assert (found.verdict, found.reliable) == ("cannot tell", False)
    assert "weights collapse" in found.reason


def test_fixed_real_actions_in_a_physical_system_get_no_verdict():
    log = collect("Pendulum-v1", episodes=30, mdp_args={"max_episode_steps": 50})
    found = estimate_on(
        DeterministicPolicy(log.spaces, linear(log.spaces, [[0], [0], [-1]], [0])), log
    )
    assert (found.verdict, list(found.estimators)) == ("cannot tell", ["fqe"])
    assert found.plain()["estimators"]["dr"] is None


def test_real_actions_in_single_decisions():
    spaces, rng = Spaces.of(Box(-1, 1, (1,)), Box(-1, 1, (1,))), np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (2, 6000, 1))
    rewards = -((actions - states / 2) ** 2)[:, 0] + rng.normal(0, 0.1, 6000)
    log = log_of(spaces, states, actions, rewards, propensities=np.full(6000, 0.5))
    ideal = linear(spaces, [[0.5]], [0])
    fixed = estimate_on(DeterministicPolicy(spaces, ideal), log)
    assert (fixed.verdict, fixed.estimate.value) == ("better", pytest.approx(0, abs=0.03))
    drawn = estimate_on(GaussianPolicy(spaces, ideal, np.log([0.2]), stochastic=True), log)
    assert (drawn.verdict, drawn.recommended) == ("better", "dr")
    assert holds(drawn.estimate, -0.04)
    narrow = log.select(actions[:, 0] < -0.2)
    assert estimate_on(DeterministicPolicy(spaces, ideal), narrow).verdict == "cannot tell"


def test_several_choices_at_once_and_masks():
    spaces, rng = Spaces.of(Discrete(1), MultiDiscrete([2, 3])), np.random.default_rng(0)
    actions = rng.integers(2, size=(2000, 2))
    masks = np.tile([True, True, True, True, False], (2000, 1))
    log = log_of(spaces, np.zeros(2000), actions, actions.prod(axis=1))
    policy = GreedyPolicy(spaces, Table(spaces.observations, np.array([[0, 1, 0, 1, 2.0]])))
    found = estimate_on(policy, changed(log, masks=masks, next_masks=masks))
    assert (found.verdict, found.estimate.value) == ("better", pytest.approx(1))
    assert estimate_on(policy, log).verdict == "cannot tell"


def test_estimates_from_one_seed_are_paired():
    mdp, best = garnet(3)
    log = collect(mdp, episodes=1000)
    one, other = (
        estimate_on(tabular(mdp.spaces, best + extra), log).estimate for extra in (0.5, 0.55)
    )
    assert 0 < (one - other).interval()[0] < np.ptp(one.interval())


@given(
    episodes=st.integers(2, 40),
    length=st.integers(1, 6),
    width=st.sampled_from([1, 3, 40]),
    terminated=st.booleans(),
    discount=st.sampled_from([0.0, 0.9, 1.0]),
    spread=st.sampled_from([0, 1]),
    scale=st.sampled_from([1e-6, 1e6]),
)
def test_any_log_gets_an_answer_in_its_own_units(
    episodes, length, width, terminated, discount, spread, scale
):
    spaces, rng = Spaces.of(Box(-9, 9, (width,)), Discrete(2)), np.random.default_rng(0)
    count = episodes * length
    arrays = (rng.normal(0, spread, (count, width)), rng.integers(1 + spread, size=count))
    log = log_of(
        spaces, *arrays, rng.normal(1, spread, count), length, terminated, np.ones(count) / 2
    )
    policy = GreedyPolicy(spaces, linear(spaces, np.ones((width, 2)) * [0, 1], [0, 0]))
    plain, scaled = (
        evaluate(policy, each, discount, np.random.default_rng(0))
        for each in (log, changed(log, rewards=log.transitions.rewards * scale))
    )
    json.dumps(scaled, allow_nan=False)
    assert scaled["verdict"] == plain["verdict"]
    assert scaled["interval"] == pytest.approx(
        np.multiply(plain["interval"], scale), 1e-4, 1e-9 * scale
    )


def test_a_small_log_may_lack_the_last_of_many_actions():
    spaces = Spaces.of(Discrete(1), Discrete(50))
    log = log_of(spaces, [0] * 4, [0, 1, 0, 1], [1] * 4, 1)
    found = estimate_on(tabular(spaces, np.eye(50)[[-1]]), log)
    assert found.reason == "100% of its actions were never taken in these episodes."


def test_one_episode_has_no_interval():
    with pytest.raises(InputError, match="at least two episodes"):
        estimate_on(UniformPolicy(TWO_BY_TWO), log_of(TWO_BY_TWO, [0, 1], [0, 1], [1, 1], 2))


def test_training_gives_the_verdict_on_episodes_that_it_did_not_see(zoo):
    save_dataset(collect(garnet(3)[0], episodes=2000), "log.csv")
    answer = zoo("train vi-lcb --dataset log.csv --gamma 0.9 --out run --no-track --no-diagnose")
    assert "\n\nVerdict: better than the logged policy.\nThe gain for each" in answer.out
    assert zoo.json("eval run --dataset log.csv")["estimates"]["off-policy"]["episodes"] == 400
