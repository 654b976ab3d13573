"""The tables of docs/costs.md and the pass marks, from the stored measurements."""

from collections.abc import Iterator
from typing import Any

from benchmarks.calls.catalogue import Call, calls
from benchmarks.calls.marks import MARKS, Mark
from benchmarks.speed.page import figure, fill_in, table

Measured = dict[str, Any]
"""By name: the costs of a call at each size, or a mark's cost and yardstick. Also the `machine`."""
MOST_GROWTH = 15
"""For ten times the input."""
LEAST_SECONDS = 1.0
"""A call that takes less even on the tenfold input has no growth worth a mark."""


def _marks(measured: Measured) -> Iterator[tuple[Mark, float, float]]:
    for mark in MARKS:
        if found := measured.get(mark.name):
            yield mark, found["cost"], found["yardstick"]


def marks(measured: Measured) -> str:
    """Each call beside its yardstick."""
    rows = []
    for mark, cost, yardstick in _marks(measured):
        rule = f"+ {mark.plus:g} {mark.unit}" if mark.plus else f"× {mark.times:g}"
        found = (
            f"+ {cost - yardstick:.1f} {mark.unit}" if mark.plus else f"× {cost / yardstick:.1f}"
        )
        verdict = "met" if cost <= mark.limit(yardstick) else "**missed**"
        beside = f"{mark.yardstick}: {figure(yardstick)} {mark.unit}"
        rows.append((mark.title, f"{figure(cost)} {mark.unit}", beside, found, rule, verdict))
    return table("Call|Cost|Yardstick|Found|At most|Mark", rows)


def growth(costs: list[dict[str, float]]) -> float:
    """Of the time from Python, for ten times the input."""
    return costs[-1]["python"] / costs[0]["python"]


def _cells(call: Call, costs: list[dict[str, float]]) -> list[str]:
    def span(key: str, digits: int = 2) -> str:
        return " → ".join(f"{each[key]:.{digits}f}" for each in costs)

    size = f"{call.size:,} {call.unit}" if call.size else ""
    times = f"× {growth(costs):.1f}" if call.size else ""
    return [size, span("command", 1), span("python"), times, span("megabytes", 0)]


def _outside(part: float, whole: float) -> str:
    return f"{max(1 - part / whole, 0):.0%}"


def algorithm_costs(measured: Measured) -> str:
    """A row for each algorithm and access."""
    rows = []
    for call in calls():
        if call.algorithm and (costs := measured.get(call.name)):
            shares = (
                _outside(costs[-1]["learning"], costs[-1][way]) for way in ("command", "python")
            )
            name = f"`{call.algorithm}`, {call.name.split()[1]}"
            rows.append((name, *_cells(call, costs), " / ".join(shares)))
    return table(
        "Algorithm|Small input|Command, s|Python, s|Growth|Peak MB|Overhead, command / Python", rows
    )


def command_costs(measured: Measured) -> str:
    """A row for each use of another command."""
    rows = [
        (
            f"`zoo {call.name}`",
            *_cells(call, costs),
            _outside(costs[-1]["python"], costs[-1]["command"]),
        )
        for call in calls()
        if not call.algorithm and (costs := measured.get(call.name))
    ]
    return table("Call|Small input|Command, s|Python, s|Growth|Peak MB|Overhead", rows)


def lacking(measured: Measured) -> str:
    """So that no call is missing from the tables unseen."""
    names = [each.name for each in MARKS] + [each.name for each in calls()]
    missing = ", ".join(f"`{name}`" for name in names if name not in measured)
    return f"Not measured yet: {missing}." if missing else "Every call has been measured."


def fill(page: str, measured: Measured) -> str:
    """The page with its tables made anew."""
    texts = {
        section.__name__: section(measured)
        for section in (marks, algorithm_costs, command_costs, lacking)
    }
    return fill_in(page, texts | {"machine": measured["machine"]})


def checks(measured: Measured) -> Iterator[tuple[str, bool, str]]:
    """A name, whether its pass mark is met, and a line that says what was compared."""
    for mark, cost, yardstick in _marks(measured):
        most = mark.limit(yardstick)
        yield mark.name, cost <= most, f"{figure(cost)} {mark.unit}, may take {figure(most)}"
    for call in calls():
        if call.size and (costs := measured.get(call.name)) and costs[-1]["python"] > LEAST_SECONDS:
            times = growth(costs)
            yield call.name, times <= MOST_GROWTH, f"grows × {times:.1f}, may grow × {MOST_GROWTH}"
