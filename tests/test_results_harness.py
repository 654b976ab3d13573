"""The pass marks of docs/results.md. No algorithm is trained here."""

from types import SimpleNamespace

import pytest

from benchmarks.results import Case
from benchmarks.results import __main__ as results

MISSED = {
    "conservative": [
        "ppo | CartPole-v1 | 300k steps, no preset | return_mean: 472.1, needs at least 475"
    ],
    "pessimistic_hopper": [
        "rebrac | Hopper-v5 | medium-replay | return: 2689, needs at least 3184",
    ],
}
"""Marks that zoo does not meet yet. `nox -s results` fails on them."""


@pytest.mark.parametrize("name", results.MODULES)
def test_the_stored_numbers_meet_their_pass_marks(name):
    stored = results.stored(name)
    cases = [(case, stored.get(case.name, [])) for case in results.load(name).CASES]
    assert [case.name for case, found in cases if len(found) < case.seeds] == [], "measure these"
    missed = [results.check(case, found) for case, found in cases if not case.reaches(found)]
    assert missed == [f"MISSED  {line}" for line in MISSED.get(name, [])]


@pytest.mark.parametrize(
    ("marks", "status", "line"),
    [
        ({"at_least": 2}, 0, "ok      a | b | c | d: 2, needs at least 2"),
        ({"at_least": 2.5}, 1, "MISSED  a | b | c | d: 2, needs at least 2.5"),
        ({"at_most": 0}, 1, "MISSED  a | b | c | d: 2, needs at most 0"),
    ],
)
def test_a_pass_mark_is_printed_and_decides_the_status_but_stays_off_the_page(
    marks, status, line, tmp_path, monkeypatch, capsys
):
    case = Case("a", "b", "c", measure="d", function=float, **marks)
    (tmp_path / "measured").mkdir()
    (page := tmp_path / "results.md").write_text("# Results\n")
    monkeypatch.setattr(results, "HERE", tmp_path)
    monkeypatch.setattr(results, "PAGE", page)
    monkeypatch.setattr(results, "MODULES", ["one"])
    monkeypatch.setattr(results, "load", lambda _: SimpleNamespace(TITLE="One", CASES=[case]))
    monkeypatch.setattr("sys.argv", ["results"])
    assert results.main() == status
    assert capsys.readouterr().out == f"{line}\n"
    assert page.read_text().endswith("| `a` | b | c | d | 5 | **2** | 0 to 4 |\n")


def test_counts_over_seeds_share_a_row(monkeypatch):
    cases = [Case("a", "b", "c", measure=name, statistic=sum) for name in ("hits", "misses")]
    numbers = {cases[0].name: [1, 1, 0], cases[1].name: [0, 0, 1]}
    monkeypatch.setattr(results, "load", lambda _: SimpleNamespace(TITLE="One", CASES=cases))
    monkeypatch.setattr(results, "stored", lambda _: numbers)
    header, _, row = results.section("one").splitlines()[-3:]
    assert header == "| Algorithm | Problem | Conditions | Hits | Misses |"
    assert row == "| `a` | b | c | **2** of 3 | **1** of 3 |"
