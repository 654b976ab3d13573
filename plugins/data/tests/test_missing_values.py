"""Reading logs whose observations have missing values, many labels or dates."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_core import InputError, load_dataset, load_mdp
from zoo_core.columns import Columns
from zoo_core.spaces import Labels
from zoo_data import describe, save_dataset

VISITS = "episode,income,plan,a,r,done\n1,10,x,0,1,0\n1,,,1,2,0\n1,30,y,0,3,1\n2,NA,x,1,4,1\n"
ROLES = {"obs": "income,plan"}


def decisions(**columns):
    return pd.DataFrame(columns).assign(a=0, r=1.0, done=1)


def test_a_missing_number_is_a_typical_one_and_a_flag(logs):
    log = logs.read(VISITS, **ROLES)
    assert log.transitions.observations.tolist() == [[10, 0, 0], [20, 1, 2], [30, 0, 1], [20, 1, 0]]
    assert log.transitions.next_observations[0].tolist() == [20, 1, 2]
    assert list(map(log.column_name, range(3))) == ["income", "income is missing", "plan"]
    assert "'income' (2 rows), 'plan' (1 row)" in log.notes["remarks"][0]


def test_the_description_leaves_missing_values_out_of_the_range(logs, zoo):
    assert describe(logs.read(VISITS, **ROLES))["observations"] == [
        {"name": "income", "type": "number", "min": 10, "mean": 20, "max": 30, "missing": 0.5},
        {"name": "plan", "type": "category", "values": ["x", "y"], "missing": 0.25},
    ]
    assert "mean 20; 50% missing" in zoo("data log.csv --obs income,plan").out


def test_thin_coverage_names_where_a_value_is_missing():
    frame = decisions(x=[np.nan] * 50 + [0.5, 1.5] * 100).assign(a=[0] * 50 + [0, 0, 1, 1] * 50)
    thin = describe(load_dataset(frame, Columns(obs="x")))["thin"]
    assert "Action 1 was never taken where x is missing (20% of the steps)." in thin


def test_a_missing_next_value_counts_unless_the_episode_ends(logs):
    text = "x,y,a,r,next_x,next_y,done\n1.5,7,0,1,,8,{}\n2.5,9,0,1,3.5,9,1\n"
    assert logs.read(text.format(1), obs="x,y").spaces.observations.width == 2
    assert logs.read(text.format(0), obs="x,y").transitions.next_observations[0].tolist() == [
        2,
        1,
        8,
    ]


def test_arrays_and_grids_keep_their_shape():
    rest = {"a": [0, 1, 0], "r": [1, 1, 1], "done": [1, 1, 1]}
    vectors = np.array([[0.5, 1], [np.nan, 2], [1.5, 3]], "f4")
    log = load_dataset({"observations": vectors} | rest)
    assert log.transitions.observations.tolist() == [[0.5, 1, 0], [1, 2, 1], [1.5, 3, 0]]
    assert log.transitions.observations.dtype == np.float32
    assert log.column_name(2) == "observation[0] is missing"
    grid = load_dataset({"obs_0": [0, 2, 2], "obs_1": [1, None, 0]} | rest).spaces.observations
    assert grid.n_states == 3 * 2 * 2


@pytest.mark.parametrize("values", [["x", "y"], ["yes", "no"], [1.5, 2.5]], ids=str)
def test_a_column_that_starts_empty_is_read_by_its_later_cells(values):
    decisions(s=[None] * 2000 + values).to_csv("log.csv", index=False)
    log = load_dataset("log.csv")
    [column] = log.spaces.observations.to_columns(log.transitions.observations)
    assert column[-2:].tolist() == values
    assert pd.isna(column[:-2]).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,30", "1,high", "row 4, column 'income': 'high' is not a finite number"),
        ("1,30", "1,inf", "row 4, column 'income': 'inf' is not a finite number"),
        (",,,1,2", ",,,,2", "row 3, column 'a' is empty"),
        (",,,1,2", ",,,1,", "row 3, column 'r' is empty"),
    ],
)
def test_words_infinity_and_missing_actions_and_rewards_are_refused(logs, old, new, message):
    assert message in logs.refusal(VISITS.replace(old, new), **ROLES)


def test_an_empty_column_an_mdp_and_minari_take_no_missing_values(logs):
    assert "'x' has no value in any row" in logs.refusal("x,a,r,done\n,0,1,1\n", obs="x")
    lake = load_mdp("FrozenLake-v1").spaces
    assert "row 3, column 's' is empty" in logs.refusal("s,a,r,done\n1,0,1,1\n,0,1,1\n", lake)
    with pytest.raises(InputError, match="Minari cannot store missing values"):
        save_dataset(logs.read(VISITS, obs="income"), "folder")


@settings(max_examples=15, deadline=None)
@given(
    st.lists(
        st.tuples(st.none() | st.floats(-1e9, 1e9), st.sampled_from([None, "x", "y"])), max_size=8
    ),
    st.sampled_from(["csv", "parquet"]),
)
def test_missing_values_survive_saving(rows, ending):
    numbers, words = zip((0.5, "x"), *rows, strict=True)
    log = load_dataset(decisions(n=numbers, w=words), Columns(obs="n,w"))
    assert np.isfinite(log.transitions.observations).all()
    with tempfile.TemporaryDirectory() as folder:
        save_dataset(log, path := Path(folder, f"log.{ending}"))
        again = load_dataset(path)
    found = again.spaces.observations.decode_batch(again.transitions.observations)
    np.testing.assert_array_equal(found["n"], np.array(numbers, float))
    assert found["w"].tolist() == list(words)


def test_thousands_of_labels_are_read_unless_each_row_has_its_own():
    cities = [f"city {at}" for at in range(3000)]
    assert load_dataset(decisions(s=cities * 2)).spaces.observations.n_states == 3000
    with pytest.raises(InputError, match="3,000 different texts"):
        load_dataset(decisions(s=cities))


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-31", "2024-02-01", None],
        ["01/02/24", "12/25/23", "never"],
        ["Jan 31, 2024 9:30 PM", "Feb 1, 2024 9:30 AM"],
        ["2024-01", "2024-02"],
        ["2020Q1", "2020Q2"],
        pd.to_datetime(["2024-01-31 10:00", "2024-02-01 11:00"], utc=True),
    ],
    ids=lambda dates: str(dates[0]),
)
def test_a_date_is_a_category_only_if_it_is_declared(dates):
    frame = decisions(joined=dates)
    frame.to_parquet("log.parquet")
    for source in (frame, "log.parquet"):
        with pytest.raises(InputError, match=r"'joined' holds dates.*--categorical joined"):
            load_dataset(source, Columns(obs="joined"))
    for declared in ({"categorical": "joined"}, {"dates": "labels"}):
        log = load_dataset(frame, Columns(obs="joined", **declared))
        assert log.spaces.observations.n_states == len(dates)


def test_the_dates_that_order_a_log_are_no_observation(logs):
    text = "date,x,a,r\n2024-01-01,1,0,1\n2024-01-02,2,0,1\n"
    assert "'date' holds dates. Leave it out" in logs.refusal(text, obs="x,date")


@pytest.mark.parametrize("labels", [["May", "June"], ["am 2024", "pm 2024"], ["08:00", "12:30"]])
def test_what_only_looks_like_a_date_is_a_label(labels):
    assert load_dataset(decisions(s=labels)).spaces.observations.space == Labels(sorted(labels))
