import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from sklearn import neighbors, svm

from zoo_approx import FeatureSettings, Probe, RegressorSettings
from zoo_core import InputError, save_policy
from zoo_core.policies import GreedyPolicy
from zoo_core.settings import validate
from zoo_core.spaces import Encoder, Spaces

PLANE = Spaces.of(Box(-np.inf, np.inf, (2,), np.float64), Discrete(3))
NETWORK = {"kind": "network", "updates": 200, "hidden": [32], "learning_rate": 0.02}
LINEAR = ["least-squares", "ridge", "lasso"]
KINDS = [*LINEAR, "neighbours", "svr", "extra-trees", "boosted-trees", NETWORK]
seeds = st.integers(0, 2**31)


def rng():
    return np.random.default_rng(0)


def of_rows(kind, features="auto", encoder=PLANE.observations):
    settings = validate(RegressorSettings, kind, "regressor")
    return settings.build(encoder, FeatureSettings.model_validate(features), rng())


def of_pairs(kind, features="auto", spaces=PLANE):
    settings = validate(RegressorSettings, kind, "regressor")
    return settings.build_pairs(spaces, FeatureSettings.model_validate(features), rng())


def curve(rows):
    return np.sin(2 * rows[:, 0]) + rows[:, 1] ** 2


def points(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 2))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_each_learns_a_curve_in_any_units(kind):
    def stretch(rows):
        return rows * [1e-5, 1e3] + [0, 1e12]

    rows, fresh = points(600), points(200, 1)
    targets = 1e-7 * np.column_stack([curve(rows) + 100, -curve(rows)])
    found = 1e7 * of_rows(kind).prepare(stretch(rows))(targets, rng())(stretch(fresh))
    assert np.sqrt(np.mean((found[:, 0] - 100 - curve(fresh)) ** 2)) < 0.15
    assert np.sqrt(np.mean((found[:, 1] + curve(fresh)) ** 2)) < 0.15


@pytest.mark.parametrize("kind", [*KINDS, {"kind": "extra-trees", "joint": True}], ids=str)
def test_a_fit_is_repeatable_and_survives_a_file_bit_for_bit(kind, reloaded):
    rows, actions = points(150), np.arange(150) % 3
    fit = of_pairs(kind).prepare(rows, actions)
    function = fit(curve(rows) + actions, rng())
    fit(-curve(rows), rng())
    q = function(rows)
    assert (q[:, 2] - q[:, 0]).mean() == pytest.approx(2, abs=0.2)
    assert np.array_equal(fit(curve(rows) + actions, rng())(rows), q)
    assert np.array_equal(reloaded(function, PLANE)(rows), q)
    assert np.vstack([function(row[None]) for row in rows]) == pytest.approx(q, abs=1e-5)
    assert Probe(rows)(function) == pytest.approx(q)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_an_action_with_no_weight_gets_the_lowest_target_or_the_given_value(kind):
    rows, actions = points(60), np.arange(60) % 3
    fit = of_pairs(kind).prepare(rows, actions, 1.0 * (actions != 0))
    targets = curve(rows) - 5
    assert fit(targets, rng())(rows)[:, 0] == pytest.approx(targets.min())
    assert fit(targets, rng(), unseen=7.0)(rows)[:, 0] == pytest.approx(7)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_weights_decide_between_samples_that_disagree(kind):
    rows = points(50).repeat(2, axis=0)
    targets, weights = np.tile([0.0, 1.0], 50), np.tile([1e-9, 9e-9], 50)
    found = of_rows(kind).prepare(rows, weights)(targets, rng())(rows)
    assert found.mean() == pytest.approx(0.9, abs=0.1)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("count", [1, 20])
def test_constant_inputs_and_targets_give_the_constant(kind, count, reloaded):
    rows = np.full((count, 2), 0.1)
    function = of_rows(kind).prepare(rows)(np.full(count, 0.3), rng())
    assert reloaded(function, PLANE)(rows) == pytest.approx(0.3)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_categories_and_numbers_mix(kind, sample):
    spaces = Spaces.of(Tuple([Box(0, 1, (1,)), Discrete(3, start=4)]), Discrete(1))
    rows = sample(spaces, 300)
    targets = rows[:, 0] * (rows[:, 1] == 1)
    function = of_rows(kind, encoder=spaces.observations).prepare(rows)(targets, rng())
    assert np.std(function(rows)[:, 0] - targets) < 0.05


@given(seeds)
def test_least_squares_equals_the_direct_solution(seed):
    generator, rows = np.random.default_rng(seed), points(30, seed)
    targets, weights = generator.normal(size=30), generator.uniform(0.1, 1, 30)
    design, root = np.column_stack([np.ones(30), rows]), np.sqrt(weights)
    expected = design @ np.linalg.lstsq(design * root[:, None], targets * root)[0]
    regressor = of_rows("least-squares", {"kind": "polynomial", "degree": 1})
    found = regressor.prepare(rows, weights)(targets, generator)(rows)
    assert found[:, 0] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("kind", LINEAR)
def test_linear_regressors_take_sparse_features(kind):
    rows = points(1000)
    function = of_rows(kind, "tiles").prepare(rows)(curve(rows), rng())
    assert np.std(function(rows)[:, 0] - curve(rows)) < 0.05


def test_auto_on_a_finite_space_is_a_table_of_means():
    regressor = of_pairs("auto", spaces=Spaces.of(Discrete(2), Discrete(2)))
    fit = regressor.prepare(np.array([[0], [0], [1]]), np.array([0, 0, 1]), np.array([1, 3, 1]))
    assert fit(np.array([4.0, 8.0, 5.0]), rng()).values.tolist() == [[7, 4], [4, 5]]


def test_penalties_shrink_and_lasso_selects():
    rows = points(200)
    targets, quartic = 3 + rows[:, 0], {"kind": "polynomial", "degree": 4}
    ridge = of_rows({"kind": "ridge", "penalty": 1e6}, quartic).prepare(rows)(targets, rng())
    assert ridge(rows) == pytest.approx(targets.mean(), abs=1e-3)
    lasso = of_rows({"kind": "lasso", "penalty": 0.01}, quartic).prepare(rows)(targets, rng())
    assert np.flatnonzero(lasso.weights).tolist() == [1]


def test_neighbours_and_svr_predict_as_scikit_learn_does():
    rows, fresh = points(200), points(50, 1)
    inputs, new = ((each - rows.mean(0)) / rows.std(0) for each in (rows, fresh))
    targets = (curve(rows) - curve(rows).mean()) / curve(rows).std()
    theirs = {
        "neighbours": neighbors.KNeighborsRegressor(10),
        "svr": svm.SVR(gamma=1.0, C=3.0, epsilon=0.05),
    }
    for kind, model in theirs.items():
        found = of_rows(kind).prepare(rows)(targets, rng())(fresh)[:, 0]
        assert found == pytest.approx(model.fit(inputs, targets).predict(new), abs=5e-3)


def test_neighbours_average_all_samples_of_a_repeated_state():
    rows = np.arange(3).repeat(20)[:, None]
    targets = rng().normal(size=60)
    function = of_rows("neighbours", encoder=Encoder(Discrete(3))).prepare(rows)(targets, rng())
    assert function(rows[::20])[:, 0] == pytest.approx(targets.reshape(3, 20).mean(axis=1))


def test_full_trees_interpolate_and_a_loop_in_one_is_refused():
    rows = points(100)
    function = of_rows({"kind": "extra-trees", "leaf_size": 1}).prepare(rows)(curve(rows), rng())
    assert function(rows)[:, 0] == pytest.approx(curve(rows))
    with pytest.raises(ValueError, match="loop"):
        replace(function.features, children=np.zeros_like(function.features.children))


def test_trees_follow_a_long_tail():
    rows, fresh = rng().exponential(size=(6000, 1)), np.array([[0.1], [1.0], [4.0], [6.0]])
    regressor = of_rows("extra-trees", encoder=Encoder(Box(0, np.inf, (1,))))
    assert regressor.prepare(rows)(rows, rng())(fresh) == pytest.approx(fresh, rel=0.03)


def test_a_saved_forest_acts_without_scikit_learn():
    rows, actions = points(90), np.arange(90) % 3
    function = of_pairs("extra-trees").prepare(rows, actions)(1.0 * (actions == 1), rng())
    save_policy(GreedyPolicy(PLANE, function), "policy.safetensors")
    code = (
        "import sys, zoo_core; sys.modules['sklearn'] = None; "
        "assert zoo_core.load_policy('policy.safetensors')([0.0, 0.0]) == 1"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("kind", "features", "message"),
    [
        ("extra_trees", "auto", "Did you mean 'extra-trees'"),
        ({"kind": "ridge", "trees": 5}, "auto", "trees is an option of extra-trees"),
        ({"kind": "network", "hidden": [10**7, 10**7]}, "auto", "GB of memory"),
        ("ridge", {"kind": "rbf", "centres": 101}, "at most 10,000"),
    ],
)
def test_bad_settings_are_refused(kind, features, message):
    with pytest.raises(InputError, match=message):
        of_rows(kind, features)
