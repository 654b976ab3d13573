"""Where episodes end, in both shapes of a log."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

STEPS = "episode,t,s,a,r\n"
TRANSITIONS = "s,a,r,sp,done\n"


def test_the_last_row_of_an_episode_is_only_a_successor_and_that_is_said(logs, caplog):
    caplog.set_level(logging.WARNING, "zoo")
    log = logs.read(STEPS + "x,0,1,0,5\nx,1,2,1,6\nx,2,3,0,7\ny,0,4,1,8\ny,1,5,0,9\nz,0,1,0,1\n")
    assert logs.steps(log) == [(1, 0, 5, 2, ""), (2, 1, 6, 3, "cut"), (4, 1, 8, 5, "cut")]
    assert "In 3 episodes the last row has no successor" in caplog.text


def test_an_action_that_only_a_last_row_has_is_not_offered(logs):
    log = logs.read(STEPS + "x,0,1,go,5\nx,1,2,stay,6\nx,2,3,NA,NA\n")
    assert log.spaces.actions.space.labels == ["go", "stay"]


def test_ends_terminated_keeps_the_last_reward(logs):
    log = logs.read(STEPS + "x,0,1,0,0\nx,1,2,1,6\ny,0,4,1,8\n", ends="terminated")
    assert logs.steps(log) == [(1, 0, 0, 2, ""), (2, 1, 6, 2, "end"), (4, 1, 8, 4, "end")]


@pytest.mark.parametrize("flags", [("0", "1"), ("1", ""), ("1", "1")])
def test_a_final_observation_may_have_a_row_of_its_own(logs, flags):
    text = "episode,s,a,r,done\nx,1,0,5,0\nx,2,1,6,{}\nx,3,,,{}\ny,4,1,8,0\ny,5,,,0\n"
    log = logs.read(text.format(*flags))
    assert logs.steps(log) == [(1, 0, 5, 2, ""), (2, 1, 6, 3, "end"), (4, 1, 8, 5, "cut")]
    assert log.notes["remarks"] == []


def test_a_reward_without_an_action_is_not_dropped(logs):
    message = logs.refusal("episode,s,a,r,done\nx,1,0,0,0\nx,2,,100,1\n")
    assert "row 3, column 'r': '100' has no action" in message


def test_a_missing_action_inside_an_episode_is_refused(logs):
    assert "row 4, column 'a' is empty" in logs.refusal(
        "episode,s,a,r,done\nx,1,0,0,0\nx,2,1,1,1\ny,1,,,0\ny,2,1,0,1\n"
    )


def test_flags_alone_divide_a_log_of_steps(logs):
    text = (
        "s,a,r,terminal,timeout\n1,0,1,0,0\n2,1,2,1,0\n3,0,3,0,0\n4,1,4,0,1\n5,0,5,0,0\n6,0,6,0,0"
    )
    assert logs.steps(logs.read(text)) == [
        (1, 0, 1, 2, ""),
        (2, 1, 2, 2, "end"),
        (3, 0, 3, 4, "cut"),
        (5, 0, 5, 6, "cut"),
    ]


def test_done_at_a_time_limit_is_no_termination(logs):
    log = logs.read("s,a,r,sp,done,truncated\n1,0,1,2,1,1\n2,1,1,3,1,0\n")
    assert logs.steps(log) == [(1, 0, 1, 2, "cut"), (2, 1, 1, 3, "end")]


def test_a_time_that_starts_again_divides_episodes(logs):
    log = logs.read("t,s,a,r\n0,1,0,1\n1,2,1,2\n0,3,0,3\n1,4,1,4\n2,5,0,5\n")
    assert log.lengths.tolist() == [1, 2]


def test_a_repeated_time_is_refused_with_both_rows(logs):
    message = logs.refusal(STEPS + "x,0,1,0,5\ny,1,1,0,5\nx,1,2,1,6\nx,1,3,0,7\n")
    assert "row 5, column 't': '1' is also the time of row 4" in message
    assert "--episode" in logs.refusal("t,s,a,r\n0,1,0,1\n0,2,1,2\n1,3,0,3\n1,4,1,4\n")


@pytest.mark.parametrize(
    ("times", "obs"), [("70 20 45", "T"), ("3 1 2", "T"), ("3 2 1", "s"), ("0.5 2 1.25", "s")]
)
def test_a_column_that_may_be_no_time_reorders_nothing_unasked(logs, times, obs):
    text = "episode,T,s,a,r\n" + "".join(f"x,{t},0,0,{r}\n" for r, t in enumerate(times.split(), 1))
    assert "--time T to sort by it, or --time ''" in logs.refusal(text, obs=obs)
    assert logs.read(text, obs=obs, time="").transitions.rewards.tolist() == [1, 2]
    assert logs.read(text, obs=obs, time="T").transitions.rewards.tolist() != [1, 2]


def test_outcomes_in_last_rows_are_not_dropped_unasked(logs):
    text = STEPS + "x,0,1,0,-1\nx,1,2,1,100\ny,0,4,1,-1\ny,1,4,1,0\n"
    assert "--ends terminated" in logs.refusal(text)
    assert logs.read(text, ends="terminated").returns().tolist() == [99, -1]
    assert logs.read(text, ends="truncated").returns().tolist() == [-1, -1]


@pytest.mark.parametrize("names", ["state_before,state_after", "state_t,state_t1", "s,s_new"])
def test_the_next_state_is_known_by_its_name(logs, names):
    log = logs.read(f"{names},a,r,done\n1,2,0,1,0\n2,3,0,1,1\n")
    assert logs.steps(log) == [(1, 0, 1, 2, ""), (2, 0, 1, 3, "end")]


def test_a_next_state_under_another_name_is_no_part_of_the_observation(logs):
    text = "s1,s2,a,r,done\n" + "".join(f"{at},{at + 1},0,1,0\n" for at in range(20))
    assert "'s2' holds the next row's 's1'" in logs.refusal(text)
    assert len(logs.read(text, obs="s1", next_obs="s2")) == 20


@pytest.mark.parametrize("names", ["s,s_", "s,s2", "obs,obs2", "x,new_x", "x,x_after"])
def test_a_column_that_may_be_the_next_state_is_not_passed_over(logs, names):
    now, later = names.split(",")
    text = f"{names},a,r,done\n1,2,0,1,0\n7,8,0,1,1\n"
    assert f"--next-obs {later}." in logs.refusal(text, obs=now)
    assert logs.steps(logs.read(text, obs=now, next_obs=later))[0] == (1, 0, 1, 2, "cut")
    assert logs.steps(logs.read(text, obs=now, next_obs=""))[0] == (1, 0, 1, 7, "")


def test_an_empty_name_gives_any_role_to_no_column(logs):
    text = "s,next_s,a,reward,cost,done,action_mask_0\n1,5,0,2,3,0,0\n2,9,0,2,3,1,0\n"
    log = logs.read(text, next_obs="", mask="", cost="")
    assert logs.steps(log) == [(1, 0, 2, 2, ""), (2, 0, 2, 2, "end")]


def test_a_time_of_day_does_not_mix_days(logs):
    text = "episode,date,time,s,a,r\nx,2024-01-01,14:00,1,0,1\nx,2024-01-02,09:00,2,0,1\n"
    assert "'time', which has no date" in logs.refusal(text)
    assert logs.steps(logs.read(text, time="date")) == [(1, 0, 1, 2, "cut")]
    assert logs.steps(logs.read(text.replace("09:", "19:"))) == [(1, 0, 1, 2, "cut")]


def test_rows_that_lack_an_episode_are_not_joined(logs):
    text = "episode,s,a,r\n1,1,0,1\nNA,3,0,1\n1,2,0,1\nNA,6,0,1\n"
    assert "row 3, column 'episode': 'NA' stands for a missing value" in logs.refusal(text)
    assert logs.read(text, categorical="episode").n_episodes == 2


@pytest.mark.parametrize("last", ["sp", "unused"])
def test_an_end_inside_an_episode_is_mentioned(logs, last):
    log = logs.read(f"episode,s,a,r,done,{last}\nx,1,0,0,1,2\nx,2,0,0,1,3\nx,3,0,1,1,4\n")
    assert log.n_episodes == 3
    assert "In 2 places an end is marked before" in log.notes["remarks"][0]


def test_the_advice_on_a_last_row_can_be_followed(logs):
    [remark] = logs.read("s,a,r,done\n1,0,1,0\n2,0,1,0\n").notes["remarks"]
    assert remark.endswith("mark it in 'done'.")


@pytest.mark.parametrize("time", ["{}", "2024-0{}"])
def test_missing_transitions_split_an_episode(logs, time):
    rows = "".join(f"x,{time.format(at)},{at},0,1,{at + 1}\n" for at in (1, 2, 3, 7, 8))
    log = logs.read("episode,t,s,a,r,sp\n" + rows)
    assert log.lengths.tolist() == [3, 2]
    [remark] = log.notes["remarks"]
    assert "a new episode begins" in remark


@pytest.mark.parametrize("drift", [0, 0.5])
def test_uneven_times_split_no_episode(logs, drift):
    rows = (f"x,{time},{at},0,1,{at + 1 + drift}\n" for at, time in enumerate((1, 2, 7, 30)))
    assert logs.read("episode,t,s,a,r,sp\n" + "".join(rows)).n_episodes == 1


def test_a_skipped_step_is_mentioned(logs):
    log = logs.read(STEPS + "x,0,1,0,5\nx,1,2,1,6\nx,2,3,0,7\nx,4,3,0,7\n")
    assert "'t' skips ahead in 1 place" in log.notes["remarks"][0]


def test_a_transition_that_does_not_follow_on_starts_an_episode(logs):
    log = logs.read(TRANSITIONS + "1,0,1,2,0\n2,1,1,3,0\n7,0,1,8,0\n8,0,1,,1\n8,0,1,9,0\n")
    assert [step[3:] for step in logs.steps(log)] == [
        (2, ""),
        (3, "cut"),
        (8, ""),
        (8, "end"),
        (9, "cut"),
    ]


def test_rounding_and_rereading_split_no_episode(logs):
    rounded = "s,a,r,sp\n0.0,0,1,0.50004\n0.5,0,1,1.00003\n1.0,0,1,1.5\n"
    reread = "episode,t,s,a,r,sp\nx,0,0.0,0,1,0.6\nx,1,0.5,0,1,1.2\nx,2,1.0,0,1,1.5\n"
    assert logs.read(rounded).n_episodes == logs.read(reread).n_episodes == 1


def test_shuffled_transitions_are_not_joined_by_chance(logs):
    log = logs.read(TRANSITIONS + "1,0,1,2,0\n2,1,1,3,0\n7,0,1,8,0\n4,0,1,5,0\n1,0,1,2,0\n")
    assert log.lengths.tolist() == [1] * 5
    assert not log.transitions.terminated.any()


def test_rows_that_are_decisions_of_their_own(logs):
    text = "s,a,r\n1,0,1\n2,1,2\n"
    assert "--ends terminated" in logs.refusal(text)
    dated = "time,s,a,r\n2024-01-01,1,0,1\n2024-01-02,2,1,2\n2024-01-02,2,1,2\n"
    for each, count in ((text, 2), (dated, 3)):
        log = logs.read(each, ends="terminated")
        assert log.n_episodes == log.transitions.terminated.sum() == count


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        ("9 10 11", None),
        ("1999-9 1999-10 2000-01", None),
        ("2024-1-9 2024-1-10 2024/02/01", None),
        ("31.12.2023 01.01.2024 02.01.2024", None),
        ("11.2023 12.2023 01.2024", None),
        ("9:30 10:15 10:15:30", None),
        ("2024-10-27T02:30:00+02:00 2024-10-27T02:10:00+01:00 2024-10-27T01:20:00Z", None),
        ("02/01/24 01/02/24 01/01/25", "%d/%m/%y"),
    ],
)
def test_times_are_ordered_by_meaning(logs, times, time_format):
    rows = [f"x,{time},{state},0,1\n" for state, time in enumerate(times.split())]
    log = logs.read(STEPS + "".join(reversed(rows)), time="t", time_format=time_format)
    assert [step[0] for step in logs.steps(log)] == [0, 1]


@pytest.mark.parametrize("days", [("31.12.2023", "01.01.2024"), ("31 Dec 2023", "1 Jan 2024")])
def test_a_date_may_have_a_time_to_the_second(logs, days):
    log = logs.read(STEPS + "x,{1} 09:30:00,2,0,1\nx,{0} 14:00:05,1,0,1\n".format(*days))
    assert logs.steps(log) == [(1, 0, 1, 2, "cut")]


@pytest.mark.parametrize("date", ["01/02/2024", "15/01/24", "15-01-24"])
def test_an_unclear_date_asks_for_its_format(logs, date):
    assert "--time-format" in logs.refusal(STEPS + f"x,{date},1,0,1\n")


@given(st.lists(st.tuples(st.integers(2, 5), st.booleans()), min_size=1, max_size=12), st.data())
def test_any_order_of_rows_gives_the_same_episodes(episodes, data):
    from zoo_core import load_dataset

    rows, expected = [], []
    for name, (length, ended) in enumerate(episodes):
        for time in range(length):
            last = time == length - 1
            rows.append((name, time, name * 10 + time, time % 2, len(rows), ended and last))
            if ended or not last:
                expected.append((name * 10 + time, name * 10 + time + (not last), last))
    shuffled = zip(*data.draw(st.permutations(rows)), strict=True)
    log = load_dataset(dict(zip(("episode", "step", "s", "a", "r", "done"), shuffled, strict=True)))
    steps = log.transitions
    found = zip(
        steps.observations[:, 0], steps.next_observations[:, 0], steps.terminated, strict=True
    )
    assert list(found) == expected
    assert log.n_episodes == len(episodes)
