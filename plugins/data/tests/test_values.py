"""Identifiers, codes and numbers stay as they are written, in every format."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import InputError, load_dataset
from zoo_core.columns import Columns
from zoo_core.spaces import Labels

LONG = [1234567890123456701, 1234567890123456702]
CODES = [LONG, [2**63 + 1, 2**63 + 2], ["007", "010"], ["07", "7"], ["1.1", "1.10"], [1, "1a"]]


def as_csv(columns):
    pd.DataFrame(columns).to_csv("log.csv", index=False)
    return "log.csv"


def as_lines(columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "log.jsonl"


def as_parquet(columns):
    pd.DataFrame(columns).to_parquet("log.parquet")
    return "log.parquet"


def as_arrays(columns):
    return {name: np.array(values) for name, values in columns.items()}


def as_objects(columns):
    return pd.DataFrame(columns, dtype=object)


STORES = [as_csv, as_lines, as_parquet, as_arrays, as_objects, dict, pd.DataFrame]


def decisions(**columns):
    count = len(next(iter(columns.values())))
    return {"s": [0] * count, "a": [0] * count, "r": [1.0] * count, "done": [1] * count} | columns


@pytest.mark.parametrize("codes", [CODES[1], CODES[2], CODES[4]], ids=str)
@pytest.mark.parametrize("store", STORES)
def test_codes_of_states_and_actions_come_back(logs, store, codes):
    source = store(decisions(s=codes, a=codes[::-1]))
    log = load_dataset(source)
    assert [step[:2] for step in logs.steps(log)] == [tuple(codes), tuple(codes[::-1])]
    logs.assert_same(load_dataset(source, None, log.spaces), log)


@pytest.mark.parametrize("store", [as_csv, as_lines, as_objects, dict])
def test_episodes_of_like_names_stay_apart(store):
    names = [name for codes in CODES for name in codes] + [2.5]
    log = load_dataset(store(decisions(episode=names * 2, done=[0] * 2 * len(names))))
    assert log.lengths.tolist() == [1] * len(names)


@pytest.mark.parametrize(("first", "late"), [("7", "007"), ("1", LONG[0]), ("1.1", "1.10")])
def test_a_code_far_down_makes_labels(logs, first, late):
    log = logs.read("s,a,r,done\n" + f"0,{first},1,1\n" * 1500 + f"0,{late},1,1\n")
    assert list(map(str, log.spaces.actions.space.labels)) == sorted([first, str(late)])
    assert "--numeric a" in log.notes["remarks"][0]


def test_a_code_among_the_next_states_makes_labels_of_both(logs):
    assert logs.read("s,a,r,sp\n7,0,1,07\n").spaces.observations.space == Labels(["07", "7"])


def test_a_leading_zero_makes_a_code_of_all_but_a_month_or_an_hour(logs):
    text = "zip,month,a,r,done\n02134,01,0,1,1\n10001,12,0,1,1\n"
    assert [step[0] for step in logs.steps(logs.read(text, obs="zip,month"))] == [
        ("02134", 1),
        ("10001", 12),
    ]
    assert logs.steps(logs.read(text, obs="zip", numeric="zip"))[0][0] == 2134


def test_two_spellings_of_a_fraction_in_an_observation_are_a_question(logs):
    text = "version,a,r,done\n1.1,0,1,1\n1.10,0,1,1\n"
    assert "'1.1' and '1.10'" in logs.refusal(text, obs="version")
    assert logs.steps(logs.read(text, obs="version", numeric="version"))[1][0] == 1.1


@pytest.mark.parametrize("labels", [["1.10", "2.5"], ["+5", "5"], ["1000", "1e3"], ["-07", "3"]])
def test_declared_labels_are_not_restyled(labels):
    log = load_dataset(decisions(a=labels), Columns(categorical="a"))
    assert log.spaces.actions.space == Labels(labels)


@pytest.mark.parametrize("word", ["yes", "False", "1_000", "x"])
@pytest.mark.parametrize("column", ["s", "r"])
@pytest.mark.parametrize("store", [as_csv, as_objects])
def test_a_word_among_numbers_is_refused_however_far_down(store, column, word):
    with pytest.raises(InputError, match=f"column '{column}': '{word}'"):
        load_dataset(store(decisions(**{column: [0, 1] * 600 + [word]})))


def test_a_number_among_words_is_refused(logs):
    message = logs.refusal("s,a,r,done\n" + "0,go,1,1\n" * 1100 + "0,1e3,1,1\n")
    assert "row 1102, column 'a': '1e3' is a number among words" in message


def test_a_column_of_only_yes_and_no_is_a_reward(logs):
    log = logs.read("s,a,r,done\n0,0,yes,1\n0,1,No,1\n")
    assert log.transitions.rewards.tolist() == [1, 0]


def test_an_object_column_is_not_typed_by_its_first_cells():
    rewards = [1] * 5000 + [2.5, 1]
    log = load_dataset(as_objects(decisions(r=rewards)))
    assert log.transitions.rewards.tolist() == rewards


@pytest.mark.parametrize("store", [as_objects, as_lines])
def test_a_number_keeps_its_value_beside_text_with_a_decimal_comma(store):
    source = store(decisions(r=[1.234, "1,5"]))
    with pytest.raises(InputError, match="'1,5'"):
        load_dataset(source)
    assert load_dataset(source, Columns(decimal=",")).transitions.rewards.tolist() == [1.234, 1.5]


@pytest.mark.parametrize("rows_before", [0, 1100])
@pytest.mark.parametrize(("ambiguous", "other"), [("3.801", "10,5"), ("3,801", "10.5")])
def test_another_column_never_makes_thousands(logs, ambiguous, other, rows_before):
    text = "obs_0;a;r;done\n" + f"1;0;{other};1\n" * rows_before + f"{ambiguous};0;{other};1\n"
    assert f"column 'obs_0': '{ambiguous}' could have decimals or thousands" in logs.refusal(text)
    own = logs.read(text + f"0{ambiguous[1]}5;0;1;1\n").transitions
    assert (own.observations[-2, 0], own.rewards[-2]) == (3.801, 10.5)


@given(st.lists(st.integers(-(10**7), 10**7), min_size=1, max_size=6), st.sampled_from(".,"))
def test_numbers_are_right_or_asked_about(thousandths, mark):
    values = [each / 1000 for each in thousandths]
    swap = str.maketrans(".,", ".," if mark == "." else ",.")
    cells = [f"{value:,}".removesuffix(".0").translate(swap) for value in values]
    Path("log.csv").write_text("s;a;r;done\n" + "".join(f"0;0;{cell};1\n" for cell in cells))
    try:
        log = load_dataset("log.csv")
    except InputError as error:
        asked = str(error)
        log = load_dataset("log.csv", Columns(decimal=mark))
    else:
        asked = "--decimal"
    assert "--decimal" in asked
    assert log.transitions.rewards.tolist() == values


@pytest.mark.parametrize("gap", ["NA", "<NA>", "NaT", "nan", "NULL", "None", "\\N", "?", "-", "."])
def test_every_spelling_of_missing_is_missing(gap):
    with pytest.raises(InputError, match=r"row 3, column 'episode': .* stands for a missing"):
        load_dataset(as_csv(decisions(episode=["x", gap])))
    words, numbers = (load_dataset(as_csv(decisions(s=[first, gap]))) for first in ("x", "0.5"))
    assert words.spaces.observations.space == Labels(["x", None])
    assert numbers.transitions.observations.tolist() == [[0.5, 0], [0.5, 1]]


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT], ids=repr)
@pytest.mark.parametrize("store", [as_objects, dict])
def test_every_object_that_means_missing_is_missing(store, gap):
    with pytest.raises(InputError, match="row 1, column 'episode' is empty"):
        load_dataset(store(decisions(episode=["x", gap])), Columns(categorical="episode"))
    log = load_dataset(store(decisions(s=["x", gap])), Columns(categorical="s"))
    assert log.spaces.observations.space == Labels(["x", None])


@pytest.mark.parametrize(
    "states", [np.array([1.0, np.nan]), np.ma.masked_equal([1, -9], -9), pd.array([1, None])]
)
def test_a_gap_among_typed_codes_is_missing(states):
    for columns in (Columns(categorical="s"), Columns()):
        log = load_dataset(decisions(s=states), columns)
        assert log.spaces.observations.space == Labels([1, None])


def test_what_only_looks_missing_is_a_label():
    for labels in (["none", "some"], ["High", "None"], ["+", "-"]):
        assert load_dataset(decisions(a=labels)).spaces.actions.space == Labels(labels)
    regions = load_dataset(as_parquet(decisions(s=["EU", "NA"])))
    assert regions.spaces.observations.space == Labels(["EU", "NA"])
    with pytest.raises(InputError, match="missing"):
        load_dataset(as_parquet(decisions(episode=["x", "NA"])))


def test_rs_missing_values_may_stand_where_cells_may_be_empty(logs):
    steps = logs.read("episode,s,a,r,done\nx,lo,go,1,0\nx,hi,NA,NA,1\n")
    assert logs.steps(steps) == [("lo", "go", 1, "hi", "end")]
    text = "s,a,r,sp,done\nlo,go,1,NA,1\n"
    assert logs.steps(logs.read(text, logs.read(text).spaces)) == [("lo", "go", 1, "lo", "end")]


def test_episodes_that_excel_rounded_are_refused(logs):
    assert "was rounded" in logs.refusal("episode,s,a,r\n" + "1.23457E+18,0,0,1\n" * 2)


FRAME = pd.DataFrame({"episode": [7, 7, 7], "s": [3, 2, 1], "a": 0, "r": 1.0})
DAYS = pd.to_datetime(["2024-01-03", "2024-01-02", "2024-01-01"])


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_index(DAYS),
        FRAME.set_index(DAYS.rename("date").tz_localize("Europe/Berlin")),
        FRAME.set_index(pd.RangeIndex(2, -1, -1, name="step")),
        FRAME.set_index(pd.PeriodIndex(["2024Q2", "2024Q1", "2023Q4"], freq="Q", name="date")),
        FRAME.set_index(pd.PeriodIndex(["2024-02", "2024-01", "2023-12"], freq="M")),
        FRAME.assign(time=DAYS - DAYS[2]).set_index(["episode", "time"]),
    ],
)
def test_an_index_is_a_column(logs, frame):
    frame.to_parquet("log.parquet")
    named = Columns(time="time") if "time" in frame.index.names else None
    for source in (frame, "log.parquet"):
        assert [step[0] for step in logs.steps(load_dataset(source, named))] == [1, 2]


def test_a_column_without_a_header_can_have_a_role(logs):
    text = ",s,a,r,\nx,1,0,1,9\nx,2,0,1,8\n"
    log = logs.read(text, episode="column_1", reward="column_5")
    assert logs.steps(log) == [(1, 0, 9, 2, "cut")]
    assert "more cells" in logs.refusal(text + "x,3,0,1,5,\n", episode="column_1")


@pytest.mark.parametrize(
    "times",
    [
        np.array(["2024-03", "2024-02", "2024-01"], "datetime64[M]"),
        np.array(["2024-01-01T10", "2024-01-01T09", "2024-01-01T08"], "datetime64[h]"),
        np.array([10, 9, 8], "timedelta64[D]"),
        [datetime.datetime(2024, 1, 1, hour) for hour in (10, 9, 8)],
        np.array([b"2024-01-10", b"2024-01-09", b"2024-01-08"]),
    ],
)
def test_typed_times_are_ordered(logs, times):
    log = load_dataset(FRAME.to_dict("list") | {"date": times})
    assert [step[0] for step in logs.steps(log)] == [1, 2]


def test_a_table_of_arrow_keeps_its_categories_and_its_nested_columns():
    nested = pyarrow.StructArray.from_arrays([[0.5], [1.5]], ["x", "X"])
    table = pyarrow.table(decisions(a=pyarrow.array(["1"]).dictionary_encode(), obs=nested))
    log = load_dataset(table, Columns(obs="obs.*"))
    assert list(log.spaces.observations.space) == ["x", "X"]
    assert log.transitions.observations.tolist() == [[0.5, 1.5]]
    assert log.spaces.actions.space == Labels([1])


@pytest.mark.parametrize("column", ["s", "x"])
@pytest.mark.parametrize(
    ("values", "form"),
    [
        (10 ** np.linspace(14, 18, 150), "{}"),
        (np.linspace(9.1e15, 9.9e15, 150), "{}"),
        ([1e15, 5e15, 1e16], "{}"),
        (np.arange(-5, 15, 0.5), "{:04.1f}"),
        (np.arange(0, 2, 0.25), "{:06.2f}"),
    ],
)
def test_large_and_padded_measurements_are_numbers(column, values, form):
    source = as_csv(decisions(**{column: [form.format(each) for each in values]}))
    log = load_dataset(source, Columns(obs=column))
    assert log.transitions.observations[:, 0].tolist() == list(values)
    assert not log.spaces.observations.categorical.any()


@pytest.mark.parametrize(
    "codes",
    [["10E1", "1E2", "2E1"], ["10e1", "1e2"], ["01.1", "02.1"], ["10mg", "5mg", "None"]],
    ids=str,
)
def test_actions_that_look_like_numbers_or_gaps_stay_as_written(codes):
    assert load_dataset(as_csv(decisions(a=codes))).spaces.actions.space == Labels(codes)


def test_an_observed_e_is_a_code_in_capitals_and_else_an_exponent(logs):
    log = logs.read(
        "bin,dose,icd,a,r,done\n1E2,1e3,038.9,0,1,1\n2E1,5,042,0,1,1\n", obs="bin,dose,icd"
    )
    assert [step[0] for step in logs.steps(log)] == [("1E2", 1000, "038.9"), ("2E1", 5, "042")]
