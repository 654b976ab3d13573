"""The tables of docs/defaults.md and the pass marks, from the stored runs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.speed.page import figure, fill_in, table
from benchmarks.suite.problems import DEVELOP, REPORT, STEPS, Problem
from benchmarks.suite.runs import EQUAL_STEPS, EQUAL_TIME, PEER, SEEDS, SIDES, Contest, Measured
from zoo_core.arrays import Array
from zoo_lab.comparison.statistics import interquartile_mean, interval, is_significant

WELL_ABOVE = 0.1
"""The lead that equal time must give, as a share of the way from random play to the reference."""
NOTICEABLE = 0.02
"""A problem is won or lost by more than this share."""
TITLES = {EQUAL_STEPS: "equal steps", EQUAL_TIME: "equal time"}


@dataclass(frozen=True)
class Standing:
    """Every run of one algorithm. Arrays have a row for each problem, and a column for a seed."""

    algorithm: str
    measured: Measured

    @property
    def problems(self) -> list[Problem]:
        """Those of the reporting half that it can take."""
        return [problem for problem in REPORT if self.algorithm in problem.steps]

    def keys(self, side: str) -> list[list[str]]:
        """Where the runs are stored."""
        contests = (
            [Contest(self.algorithm, p.name, seed) for seed in SEEDS] for p in self.problems
        )
        return [[contest.key(side) for contest in row] for row in contests]

    @property
    def complete(self) -> bool:
        """Part of the runs would give another mean."""
        return all(key in self.measured for side in SIDES for row in self.keys(side) for key in row)

    def values(self, side: str, name: str) -> Array:
        """One stored number."""
        return np.array([[self.measured[key][name] for key in row] for row in self.keys(side)])

    def scores(self, side: str) -> list[Array]:
        """Normalised returns."""
        return list(map(Problem.score, self.problems, self.values(side, "return")))

    def mean(self, side: str) -> float:
        """The interquartile mean."""
        return float(interquartile_mean(np.concatenate(self.scores(side))))

    def time_share(self, side: str) -> float:
        """Its time in all, over the peer's."""
        return float(self.values(side, "seconds").sum() / self.values(PEER, "seconds").sum())

    def losses(self, side: str) -> list[str]:
        """The problems on which the peer's mean is higher."""
        gaps = np.mean(self.scores(PEER), axis=1) - np.mean(self.scores(side), axis=1)
        return [p.name for p, gap in zip(self.problems, gaps, strict=True) if gap > NOTICEABLE]


def standings(measured: Measured) -> list[Standing]:
    """Of the algorithms whose runs are all there."""
    return [each for name in STEPS if (each := Standing(name, measured)).complete]


def means(measured: Measured) -> str:
    """The main table."""
    rows = []
    for each in standings(measured):
        cells = []
        for side in SIDES:
            low, high = interval(each.scores(side))
            cells.append(f"**{each.mean(side):z.2f}** ({low:z.2f} to {high:z.2f})")
        rows.append((f"`{each.algorithm}`", len(each.problems), *cells))
    return table("Algorithm|Problems|Stable-Baselines3|zoo, equal steps|zoo, equal time", rows)


def losses(measured: Measured) -> str:
    """The problems that zoo loses."""
    rows = [
        (f"`{each.algorithm}`", *(", ".join(each.losses(side)) or "None" for side in TITLES))
        for each in standings(measured)
    ]
    return table("Algorithm|Lost at equal steps|Lost at equal time", rows)


def returns(measured: Measured) -> str:
    """Each problem's mean return, and its worst seed's."""
    rows = []
    for each in standings(measured):
        columns = [each.values(side, "return") for side in SIDES]
        for problem, *sides in zip(each.problems, *columns, strict=True):
            cells = (f"{figure(seeds.mean())} ({figure(seeds.min())})" for seeds in sides)
            rows.append((f"`{each.algorithm}`", problem.name, *cells))
    return table("Algorithm|Problem|Stable-Baselines3|zoo, equal steps|zoo, equal time", rows)


def costs(measured: Measured) -> str:
    """The budgets, and the time that was really used."""
    rows = []
    for each in standings(measured):
        steps = each.values(EQUAL_TIME, "steps")
        seconds = f"{figure(each.values(PEER, 'seconds').mean())} s"
        shares = [f"{each.time_share(side):.0%}" for side in TITLES]
        longer = f"{figure(steps.min())} to {figure(steps.max())}"
        rows.append((f"`{each.algorithm}`", f"{STEPS[each.algorithm]:,}", seconds, *shares, longer))
    shared = "zoo's share of it, equal steps|The same, equal time|zoo's steps at equal time"
    return table(f"Algorithm|Steps|Stable-Baselines3's mean time|{shared}", rows)


def problems(_: Measured) -> str:
    """Both halves."""
    rows = []
    for half, each in [("report", p) for p in REPORT] + [("develop", p) for p in DEVELOP]:
        actions = "continuous" if each.continuous else "discrete"
        ends = f"{each.random:,g}", f"{each.reference:,g}, {each.source}"
        rows.append((half, each.package, each.name, actions, f"{each.episodes:,}", *ends))
    return table("Half|Package|Problem|Actions|Episodes|Random|Reference", rows)


def fill(page: str, measured: Measured) -> str:
    """The page with its tables made anew."""
    sections = (means, losses, returns, costs, problems)
    return fill_in(page, {section.__name__: section(measured) for section in sections})


def checks(measured: Measured) -> Iterator[tuple[bool, str]]:
    """Whether each pass mark is met, and a line that says what was compared."""
    for each in (Standing(name, measured) for name in STEPS):
        if not each.complete:
            yield False, f"{each.algorithm}: some runs are missing"
            continue
        for side, lead in ((EQUAL_STEPS, 0), (EQUAL_TIME, WELL_ABOVE)):
            ours, least = each.mean(side), each.mean(PEER) + lead
            yield ours >= least, f"{each.algorithm}, {TITLES[side]}: {ours:.3f}, needs {least:.3f}"
        ahead = is_significant(each.scores(EQUAL_TIME), each.scores(PEER))
        yield ahead, f"{each.algorithm}, equal time: needs a significant lead"
        share = each.time_share(EQUAL_TIME)
        yield share <= 1, f"{each.algorithm}, equal time: {share:.0%} of the peer's, may use 100%"
