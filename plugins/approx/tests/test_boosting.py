import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from zoo_approx import BoostedTrees, CrossEntropy, OnColumns, SquaredError, column_encoder
from zoo_approx.binning import inputs_of
from zoo_core import save_policy
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Encoder, Spaces

seeds = st.integers(0, 2**31)
NUMBER_AND_LABEL = np.array([False, True])


def trees(categorical=NUMBER_AND_LABEL, **options):
    return replace(BoostedTrees(np.array(categorical), 60, 8, 10, 0.3), **options)


def labelled(count, labels, rng):
    """Rows of a number and a label, and a function in which the labels have no order."""
    rows = np.column_stack([rng.normal(size=count), rng.integers(labels, size=count)])
    effects = np.random.default_rng(0).normal(size=labels)
    return rows, np.sin(rows[:, 0]) + effects[rows[:, 1].astype(int)]


def by_scikit_learn(kind, regressor, rows, targets, weights, held):
    model = kind(
        learning_rate=regressor.shrinkage,
        max_iter=regressor.rounds,
        max_leaf_nodes=regressor.leaves,
        min_samples_leaf=regressor.leaf_samples,
        l2_regularization=regressor.ridge,
        categorical_features=regressor.categorical,
        early_stopping=True,
        n_iter_no_change=regressor.patience,
    )
    checks = {"X_val": rows[held], "y_val": targets[held], "sample_weight_val": weights[held]}
    with threadpool_limits(1):
        return model.fit(rows[~held], targets[~held], weights[~held], **checks)


@settings(max_examples=15, deadline=None)
@given(seeds, st.sampled_from([2, 8, 9, 64]), st.sampled_from([3, 40]), st.integers(1, 3))
def test_forests_predict_as_scikit_learns_do(seed, leaves, labels, classes):
    rng = np.random.default_rng(seed)
    rows, targets = labelled(1500, labels, rng)
    rows[:, 0], targets = np.round(16 * rows[:, 0]), targets + rng.normal(size=len(rows))
    weights, held = rng.lognormal(size=len(rows)), (rows[:, 1] == 1) | (rng.random(len(rows)) < 0.1)
    regressor = trees(rounds=5, leaves=leaves, ridge=0.5, patience=2, best_only=False)
    kind, loss = HistGradientBoostingRegressor, SquaredError(targets)
    if classes > 1:
        targets = targets.argsort().argsort() * classes // len(targets)
        kind, loss = HistGradientBoostingClassifier, CrossEntropy(targets)
    model = by_scikit_learn(kind, regressor, rows, targets, weights, held)
    found = np.hstack([each(rows) for each in regressor.forests(rows, loss, weights, held)])
    if classes > 1:
        assert pytest.approx(model.predict_proba(rows), abs=1e-5) == loss.probabilities(found.T).T
    else:
        assert found[:, 0] == pytest.approx(model.predict(rows), abs=1e-5)


@given(seeds, st.sampled_from([1e-9, 1.0, 1e15]), st.sampled_from([5, 1000]))
def test_each_bin_has_rows_and_no_edge_is_a_value(seed, scale, count):
    values = scale * np.random.default_rng(seed).lognormal(size=(count, 1))
    [column] = inputs_of(values, np.array([False]))
    assert np.unique(column(values)).tolist() == list(range(min(count, 255)))
    assert not np.isin(column.edges, values).any()


def test_hundreds_of_labels_are_told_apart():
    rng = np.random.default_rng(0)
    (rows, targets), (fresh, truth) = labelled(30_000, 600, rng), labelled(2000, 600, rng)
    function = trees().prepare(rows)(targets + rng.normal(0, 0.5, len(rows)), rng)
    assert np.std(function(fresh)[:, 0] - truth) < 0.2


def test_a_flag_beside_a_filled_value_gets_its_own_answer():
    rng = np.random.default_rng(0)
    missing = rng.random(2000) < 0.1
    rows = np.column_stack([np.where(missing, 0, rng.normal(size=2000)), missing])
    function = trees([False, False]).prepare(rows)(np.where(missing, 5, rows[:, 0]), rng)
    assert function(np.array([[0.0, 0], [0, 1]]))[:, 0] == pytest.approx([0, 5], abs=0.1)


def test_noise_is_hardly_fitted():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 2))
    assert trees([False, False]).prepare(rows)(rng.normal(size=3000), rng)(rows).std() < 0.1


def test_a_branch_with_few_episodes_joins_its_sibling():
    episodes, rng = np.arange(40).repeat(30), np.random.default_rng(0)
    rows, targets = 1.0 * episodes[:, None], (episodes >= 20) + 100.0 * (episodes == 39)
    probes = np.array([[30.0], [39]])
    assert np.ptp(trees([False]).prepare(rows)(targets, rng)(probes)) > 90
    function = trees([False]).on_episodes(episodes, 10).prepare(rows)(targets, rng)
    leaves = function.leaves(rows)
    assert min(len(set(episodes[(leaves == at).any(axis=1)])) for at in np.unique(leaves)) >= 10
    assert np.ptp(function(probes)) == 0


def test_a_lone_tree_keeps_only_significant_splits_and_gives_means():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(2, size=4000), rng.normal(size=4000)])
    targets = rows[:, 0] * (rng.random(4000) < 0.3)
    tree = trees([False, False], rounds=1, shrinkage=1.0, significance=40.0)
    found = tree.prepare(rows)(targets, rng)(rows)[:, 0]
    assert found == pytest.approx(rows[:, 0] * targets[rows[:, 0] == 1].mean(), abs=1e-6)


def test_a_saved_forest_acts_without_numba_and_a_damaged_one_is_refused():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 1))
    function = trees([False]).prepare(rows)(np.hstack([-rows, rows]), rng)
    spaces = Spaces.of(Box(-9, 9, (1,)), Discrete(2))
    save_policy(GreedyPolicy(spaces, function), "policy.safetensors")
    code = (
        "import sys, zoo_core; sys.modules['numba'] = None; "
        "policy = zoo_core.load_policy('policy.safetensors'); "
        "assert (policy([-1.0]), policy([1.0])) == (0, 1)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(ValueError, match="edges"):
        replace(function.functions[0], edges=[np.zeros(0)])


def test_a_table_reads_its_columns_of_mixed_rows():
    encoder = Encoder(Tuple([Box(0, 1, (1,)), Discrete(3, start=4), Box(2, 3, (), np.int64)]))
    some = column_encoder(encoder, [1, 2])
    function = OnColumns(Table(some, np.arange(6.0)[:, None]), [1, 2], some)
    assert function(np.array([[0.5, 0, 3], [0.1, 2, 2]]))[:, 0].tolist() == [1, 4]
