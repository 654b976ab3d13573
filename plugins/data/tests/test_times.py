"""Dates, gaps and time limits, in both shapes of a log."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import InputError, load_dataset
from zoo_core.columns import Columns

SHAPES = pytest.mark.parametrize("whole_rows", [False, True], ids=["steps", "transitions"])


def log_of(whole_rows, roles=None, **columns):
    states = np.arange(len(next(iter(columns.values())))) + 0.5
    rest = {"s": states, "a": 0, "r": 1.0} | ({"sp": states + 1} if whole_rows else {})
    return load_dataset(pd.DataFrame(rest | columns), Columns(**roles or {}))


def dates(frequency, count=60, **more):
    return pd.date_range("2023-10-02", periods=count, freq=frequency, **more)


CALENDARS = {
    "days": dates("D"),
    "daylight saving": dates("D", tz="America/New_York"),
    "hours": dates("h", 800, tz="Europe/Berlin")[600:],
    "weeks": dates("W"),
    "months": dates("MS"),
    "business month ends": dates("BME"),
    "quarters": dates("QE"),
    "business days": dates("B"),
    "business days in Tokyo": dates("B", tz="Asia/Tokyo"),
    "holidays": dates("B", 90).drop(pd.to_datetime(["2023-11-23", "2023-12-25", "2023-12-26"])),
    "three days a week": dates(pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri")),
    "office hours": dates("bh", 320),
    "office hours in Sydney": dates("bh", 320).tz_localize("Australia/Sydney"),
    "20231002": dates("B").strftime("%Y%m%d").astype(int),
    "202310": dates("MS").strftime("%Y%m").astype(int),
    "202340": dates("W-MON").strftime("%G%V").astype(int),
    "2023.4": pd.Index(dates("QS").year + dates("QS").quarter / 10),
    "seconds since 1970": dates("B").as_unit("s").astype(int),
    "Excel's days": (dates("B") - pd.Timestamp("1899-12-30")).days,
    "a counter": pd.Index(range(60)),
    "a clock with jitter": pd.Index(np.arange(60) + np.random.default_rng(0).normal(0, 0.05, 60)),
}


@SHAPES
@pytest.mark.parametrize("calendar", CALENDARS)
def test_only_a_gap_splits_evenly_spaced_rows(calendar, whole_rows):
    times = CALENDARS[calendar]
    assert log_of(whole_rows, episode=[1] * len(times), date=times).n_episodes == 1
    cut = times.delete(range(20, 25))
    log = log_of(whole_rows, episode=[1] * len(cut), date=cut)
    assert log.lengths.tolist() == [19 + whole_rows, len(cut) - 21 + whole_rows]
    assert not log.transitions.terminated.any()


def test_one_weekend_is_no_gap():
    assert log_of(False, date=dates("B", 8)[3:]).n_episodes == 1


def test_a_day_on_which_other_episodes_have_rows_is_no_holiday():
    days = dates("B", 20)
    log = log_of(False, episode=[1] * 20 + [2] * 19, date=days.append(days.delete(7)))
    assert log.lengths.tolist() == [19, 6, 11]


def test_an_episode_may_have_a_pace_of_its_own():
    days = dates("D", 40).append(dates("W", 5))
    assert log_of(False, episode=[1] * 40 + [2] * 5, date=days).lengths.tolist() == [39, 4]


@SHAPES
@given(st.integers(0, 1000), st.sampled_from(["s", "D"]), st.sampled_from([2, 5, 40]))
def test_events_at_uneven_times_are_not_split(whole_rows, seed, unit, mean):
    waits = 1 + np.random.default_rng(seed).exponential(mean * {"s": 5000, "D": 1}[unit], 80)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(waits.astype(int).cumsum(), unit)
    assert log_of(whole_rows, episode=[1] * 80, date=times).n_episodes == 1


def test_a_flag_overrules_the_spacing():
    assert log_of(False, {"gaps": "keep"}, step=[0, 1, 2, 3, 9, 10]).n_episodes == 1
    uneven = [0, 1, 2, 5, 6, 7, 12, 13, 19, 20]
    assert "--gaps split" in log_of(False, time=uneven).notes["remarks"][0]
    assert log_of(False, {"gaps": "split"}, time=uneven).lengths.tolist() == [2, 2, 1, 1]


@SHAPES
def test_a_gap_is_no_true_end(whole_rows):
    log = log_of(whole_rows, {"ends": "terminated"}, episode=[1] * 6, step=[0, 1, 2, 7, 8, 9])
    assert log.n_episodes == 2
    assert np.flatnonzero(log.transitions.terminated).tolist() == [len(log) - 1]


def ends(*lengths):
    return np.concatenate([np.arange(length) == length - 1 for length in lengths])


@SHAPES
def test_done_at_one_length_is_a_question_that_a_flag_answers(whole_rows):
    done = ends(20, 20, 20, 7)[:-1]
    with pytest.raises(InputError, match="every episode after 20 steps"):
        log_of(whole_rows, done=done)
    for roles, true_ends in (({"truncated": "done"}, 0), ({"terminated": "done"}, 3)):
        log = log_of(whole_rows, roles, done=done)
        assert (log.n_episodes, log.transitions.terminated.sum()) == (4, true_ends)
    assert log_of(whole_rows, terminated=done).transitions.terminated.sum() == 3
    assert log_of(whole_rows, {"time_limit": 0}, done=done).transitions.terminated.sum() == 3


@SHAPES
def test_done_that_piles_up_at_the_top_length_is_a_question_too(whole_rows):
    done = ends(3, 50, 17, 50, 50, 31, 50, 50, 50)
    with pytest.raises(InputError, match="--time-limit 50"):
        log_of(whole_rows, done=done)
    log = log_of(whole_rows, {"time_limit": 50}, done=done)
    assert log.lengths[log.transitions.terminated[log.transitions.ended]].tolist() == [3, 17, 31]
    with pytest.raises(InputError, match="an episode of 50 steps"):
        log_of(whole_rows, {"time_limit": 40}, done=done)
    assert log_of(whole_rows, done=ends(*range(5, 30))).transitions.terminated.sum() == 25


@pytest.mark.parametrize("flags", [("0", "1"), ("1", ""), ("1", "1")])
def test_a_row_with_the_final_observation_is_no_step_towards_the_limit(logs, flags):
    episode = "{0},1,0,1,0\n{0},2,0,1,0\n{0},3,0,1,{1}\n{0},4,,,{2}\n"
    text = "episode,s,a,r,done\n" + "".join(episode.format(name, *flags) for name in "xyz")
    assert "after 3 steps" in logs.refusal(text)
    log = logs.read(text, time_limit=3)
    assert (log.lengths.tolist(), log.transitions.terminated.any()) == ([3, 3, 3], False)


@pytest.mark.parametrize(
    "text",
    [
        "episode,s,a,r,sp\nx,1,0,0,2\nx,2,0,9,3\ny,1,0,0,2\ny,2,0,-9,4\n",
        "s,a,r,sp\n1,0,0,2\n2,0,9,3\n1,0,0,2\n2,0,-9,4\n",
        "episode,s,a,r\nx,1,0,0\nx,2,0,9\nx,3,,\ny,1,0,0\ny,2,0,-9\ny,4,,\n",
    ],
)
def test_an_outcome_in_last_rows_is_a_question_in_every_shape(logs, text):
    assert "--ends terminated" in logs.refusal(text)
    assert logs.read(text, ends="terminated").transitions.terminated.tolist() == [0, 1, 0, 1]
    assert not logs.read(text, ends="truncated").transitions.terminated.any()


@pytest.mark.parametrize(
    "times",
    [
        "12/25/2023;1/2/2024;02/01/2024",
        "25/12/2023;02/01/2024;01/02/2024",
        "12-25-23;01-02-24;02-13-24",
        "12.25.2023;01.02.2024;02.01.2024",
        "2019Q4;2020-Q1;Q2 2020",
        "2023-W52;2024-W01;2024-W02",
        "2024.9;2024.10;2024.11",
        "11/2023;12/2023;1/2024",
        "12:05 AM;9:30 am;1:15 P.M.",
        "12/25/2023 12:30 AM;12/25/2023 11:30:05 AM;12/25/2023 1:30 PM",
        "2024-01-05 12:30 AM;2024-01-05 09:30 AM;2024-01-05 01:30:00 PM",
        "December 31, 2023;Feb 1, 2024;1 April 2024",
        "31DEC2023;01-Feb-24;2024-04-01",
    ],
)
def test_dates_with_one_meaning_need_no_flag(logs, times):
    rows = [f"x;{time};{state};0;1\n" for state, time in enumerate(times.split(";"))]
    log = logs.read("episode;t;s;a;r\n" + "".join(reversed(rows)), time="t", gaps="keep")
    assert [step[0] for step in logs.steps(log)] == [0, 1]


def test_a_day_far_down_settles_the_order_of_day_and_month():
    days = pd.date_range("2024-01-01", periods=13).strftime("%d/%m/%Y").repeat(100)
    assert log_of(False, episode=np.tile(np.arange(100), 13), date=days).n_episodes == 100
    with pytest.raises(InputError, match="'02/01/2024' can be read as more than one date"):
        log_of(False, episode=np.tile(np.arange(100), 12), date=days[:1200])
    with pytest.raises(InputError, match="--time-format"):
        log_of(False, date=["25/12/2023", "12/26/2023"])


def test_a_date_that_is_written_as_a_number_does_not_sort_as_one():
    days = [30012024, 31012024, 1022024]
    with pytest.raises(InputError, match="--time-format"):
        log_of(False, date=days)
    log = log_of(False, {"time_format": "%d%m%Y"}, date=days)
    assert log.transitions.observations.ravel().tolist() == [0.5, 1.5]


def test_dates_without_a_role_that_run_backwards_are_a_question():
    with pytest.raises(InputError, match="--time visit"):
        log_of(False, episode=[1] * 5, visit=dates("D", 5)[::-1])
    assert len(log_of(False, {"time": ""}, episode=[1] * 5, visit=dates("D", 5)[::-1])) == 4
    assert len(log_of(False, episode=[1] * 5, visit=dates("D", 5), due=dates("D", 5)[::-1])) == 4


@SHAPES
@pytest.mark.parametrize("frequency", ["h", "15min"])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2024-03-29"),
        ("Europe/London", "2024-10-25"),
        ("America/New_York", "2019-11-01"),
        ("Australia/Sydney", "2023-09-29"),
    ],
)
def test_daylight_saving_changes_nothing_in_local_time(whole_rows, frequency, zone, day):
    zoned = pd.date_range(day, periods=400, freq=frequency, tz=zone)
    local, expected = (log_of(whole_rows, date=each) for each in (zoned.tz_localize(None), zoned))
    assert local.n_episodes == 1
    assert np.array_equal(local.transitions.observations, expected.transitions.observations)


@pytest.mark.parametrize(("day", "zone"), [("2024-06-02", None), ("2024-03-31", "UTC")])
def test_another_missing_hour_is_a_gap_and_another_repeated_one_is_refused(day, zone):
    hours = pd.date_range(day, periods=100, freq="h", tz=zone)
    assert log_of(False, date=hours.delete(2)).n_episodes == 2
    with pytest.raises(InputError, match="is also the time of row"):
        log_of(False, date=hours.insert(2, hours[2]))
