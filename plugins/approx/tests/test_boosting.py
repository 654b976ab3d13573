import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from zoo_approx import BoostedTrees, OnColumns, column_encoder
from zoo_approx.boosting import inputs_of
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


@settings(max_examples=15)
@given(seeds, st.sampled_from([2, 8, 9, 31, 64]), st.sampled_from([3, 40, 300]))
def test_a_forest_predicts_as_scikit_learn_does(seed, leaves, labels):
    rng = np.random.default_rng(seed)
    rows, targets = labelled(3000, labels, rng)
    regressor, inputs = trees(rounds=4, leaves=leaves), inputs_of(rows, NUMBER_AND_LABEL)
    codes = np.column_stack([each(rows) for each in inputs])
    unseen = rows[:, 1] == 1
    model = HistGradientBoostingRegressor(
        max_iter=4,
        max_leaf_nodes=leaves,
        min_samples_leaf=5,
        categorical_features=[each.categorical for each in inputs],
    ).fit(codes[~unseen], targets[~unseen])
    grown = [tree for [tree] in model._predictors]  # noqa: SLF001
    forest = regressor._copy(grown, inputs, codes, unseen)  # noqa: SLF001
    found = forest(rows)[:, 0] + targets[~unseen].mean()
    assert found == pytest.approx(model.predict(codes), abs=1e-9)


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


def test_the_number_of_threads_changes_nothing():
    rows, targets = labelled(20_000, 5, np.random.default_rng(0))
    fit, found = trees(rounds=5).prepare(rows), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(fit(targets, np.random.default_rng(0))(rows))
    assert np.array_equal(*found)


def test_a_saved_forest_acts_without_scikit_learn_and_a_damaged_one_is_refused():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 1))
    function = trees([False]).prepare(rows)(np.hstack([-rows, rows]), rng)
    spaces = Spaces.of(Box(-9, 9, (1,)), Discrete(2))
    save_policy(GreedyPolicy(spaces, function), "policy.safetensors")
    code = (
        "import sys, zoo_core; sys.modules['sklearn'] = None; "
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
