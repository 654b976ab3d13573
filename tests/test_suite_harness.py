"""The bookkeeping and arithmetic of the comparison of defaults. Nothing is timed here."""

from pathlib import Path

import pytest

from benchmarks.suite import page, runs, sides
from benchmarks.suite.problems import BY_NAME, DEVELOP, REPORT, STEPS
from benchmarks.suite.runs import EQUAL_STEPS, EQUAL_TIME, PEER, SIDES, Contest

PAGE = Path(__file__).parents[1] / "docs" / "defaults.md"


def invented(score, seconds=lambda side: 1.0):
    """Every run, with the return whose score is `score(contest, side)`."""
    measured = {}
    for contest in runs.contests(REPORT):
        low, high = BY_NAME[contest.problem].random, BY_NAME[contest.problem].reference
        for side in SIDES:
            earned = low + (high - low) * score(contest, side)
            measured[contest.key(side)] = {"steps": 9, "seconds": seconds(side), "return": earned}
    return measured


def test_the_page_is_current_and_of_every_run():
    text, measured = PAGE.read_text("utf-8"), runs.load()
    assert page.fill(text, measured) == text, "run `nox -s suite -- --keep`"
    assert len(page.standings(measured)) == len(STEPS)
    for contest in runs.contests(REPORT):
        assert measured[contest.key(PEER)]["steps"] == STEPS[contest.algorithm]
        assert measured[contest.key(EQUAL_STEPS)]["steps"] <= STEPS[contest.algorithm]


def test_the_halves_are_apart_and_have_problems_for_each_algorithm():
    assert not set(DEVELOP) & set(REPORT)
    for half in (DEVELOP, REPORT):
        assert all(sum(name in each.steps for each in half) >= 3 for name in STEPS)
        assert all(each.random < each.reference for each in half)


def test_the_mean_is_of_the_middle_half_and_a_lost_problem_is_named():
    ours = {"InvertedDoublePendulum-v5": 0.1, "Pusher-v5": 0.5, "InvManagement-v0": 0.7}
    measured = invented(lambda c, side: ours.get(c.problem, 0.3) if side == EQUAL_STEPS else 0.3)
    standing = page.Standing("sac", measured)
    assert standing.mean(EQUAL_STEPS) == pytest.approx((0.1 + 3 * 0.5 + 0.7) / 5)
    assert standing.losses(EQUAL_STEPS) == ["InvertedDoublePendulum-v5"]
    assert standing.losses(EQUAL_TIME) == []
    # Seeds that agree leave no doubt, however much the problems differ.
    assert "**0.46** (0.46 to 0.46)" in page.means(measured)


@pytest.mark.parametrize(
    ("scores", "seconds", "outcomes"),
    [
        ((0.3, 0.31, 0.41), 1.0, [True, True, True, True]),
        ((0.3, 0.29, 0.39), 1.0, [False, False, True, True]),
        ((0.3, 0.31, 0.30), 1.1, [True, False, False, False]),
    ],
)
def test_each_pass_mark_can_be_missed(scores, seconds, outcomes):
    measured = invented(
        lambda _, side: scores[SIDES.index(side)], lambda side: seconds if side != PEER else 1
    )
    assert [passed for passed, _ in page.checks(measured)] == outcomes * len(STEPS)
    del measured[Contest("sac", "Pusher-v5", 2).key(EQUAL_TIME)]
    assert list(page.checks(measured))[-1] == (False, "sac: some runs are missing")


def test_only_missing_runs_are_made_and_equal_time_follows_the_others(monkeypatch, tmp_path):
    monkeypatch.setattr(sides, "zoo", lambda _, __, steps, ___: {"steps": steps, "rate": 100})
    contest, other = Contest("dqn", "Taxi-v4", 1), Contest("dqn", "Taxi-v4", 2)
    known = {
        each.key(side): {"seconds": 30 - 10 * each.seed}
        for each in (contest, other)
        for side in SIDES
    }
    runs.store(runs.without(known, [contest, other], "1 equal-steps"), tmp_path / "runs.json")
    left = runs.load(tmp_path / "runs.json")
    assert other.measure(SIDES, left) == {}
    made = contest.measure(SIDES, left)
    assert [run["steps"] for run in made.values()] == [STEPS["dqn"], 900]


def test_scores_run_from_random_play_to_the_best_route():
    cliff = BY_NAME["CliffWalking-v1"]
    assert cliff.score(cliff.play(lambda at, _: 0 if at == 36 else 2 if at == 35 else 1)) == 1
    assert cliff.score(cliff.play_randomly()) == pytest.approx(0, abs=1e-3)


def test_zoo_is_scored_on_what_it_learned():
    blackjack = BY_NAME["Blackjack-v1"]
    run = sides.zoo(blackjack, "dqn", 1500, 100, hidden=[16])
    assert run["steps"] == 1500
    assert 0.5 < blackjack.score(run["return"]) < 1.2
