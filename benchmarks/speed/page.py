"""The tables of docs/speed.md and the chart, from the stored measurements."""

import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.speed import works
from benchmarks.speed.arithmetic import MULTIPLY_ADDS
from benchmarks.speed.job import STRETCH
from benchmarks.speed.works import WORKS, Side, Work

MISSING = "Not measured."
Measured = dict[str, dict[str, list[dict[str, Any]]]]
"""The runs of each side of each work."""


@dataclass(frozen=True)
class Runs:
    """The runs of one side, summed up by their medians."""

    work: Work
    runs: list[dict[str, Any]]

    @classmethod
    def of(cls, measured: Measured, work: Work, side: Side) -> "Runs":
        """There may be none."""
        return cls(work, measured.get(work.name, {}).get(side.name, []))

    def __bool__(self) -> bool:
        return bool(self.runs)

    def median(self, key: str) -> float:
        """Of one stored number."""
        return float(statistics.median(run[key] for run in self.runs))

    def cost(self) -> float:
        """Seconds for one unit of the work, or for the whole if it is timed whole."""
        costs = [run["seconds"] / (run["count"] if self.work.rate else 1) for run in self.runs]
        return float(statistics.median(costs))

    def speed(self) -> str:
        """As a rate or a time."""
        if self.work.rate:
            return f"{figure(1 / self.cost())} {self.work.unit}/s"
        return f"{figure(self.cost())} s"

    def result(self) -> str:
        """What was learned."""
        return "" if self.runs[0]["result"] is None else figure(self.median("result"))


def figure(number: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{number:.3g}'):,.10g}"


def table(header: str, rows: Sequence[Sequence[object]]) -> str:
    """Markdown."""
    lines = [header.split("|"), ["---"] * len(header.split("|")), *rows]
    text = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    return text if rows else MISSING


def contests(measured: Measured) -> Iterator[tuple[Runs, Side, Runs]]:
    """Our runs, a peer and its runs, wherever both sides were measured."""
    for work in WORKS:
        for peer, _ in work.peers:
            ours, theirs = (Runs.of(measured, work, side) for side in (work.ours, peer))
            if ours and theirs:
                yield ours, peer, theirs


def variants(measured: Measured, side: Side) -> list[Runs]:
    """The runs of one side, for each work that has any."""
    return [runs for work in WORKS if (runs := Runs.of(measured, work, side))]


def peers(measured: Measured) -> str:
    """The main table."""
    rows = []
    for ours, peer, theirs in contests(measured):
        memory = " / ".join(figure(side.median("megabytes")) for side in (ours, theirs))
        label = "" if ours.work.result == "return" else f" ({ours.work.result})"
        results = f"{ours.result()} / {theirs.result()}{label}" if ours.result() else ""
        count = min(len(ours.runs), len(theirs.runs))
        speeds = ours.speed(), theirs.speed(), f"**{figure(theirs.cost() / ours.cost())}**"
        share = limit_share(measured, ours)
        rows.append((ours.work.title, peer.name, *speeds, share, memory, results, count))
    header = "Work|Peer|zoo|Peer's|Ratio|zoo's share of the limit|Peak MB, zoo / peer"
    return table(f"{header}|Return, zoo / peer|Runs", rows)


def limit_share(measured: Measured, ours: Runs) -> str:
    """The time that the work's multiply-adds take at BLAS's best rate, as a share of zoo's."""
    limits = variants(measured, works.LIMIT)
    if not limits or ours.work.name not in MULTIPLY_ADDS:
        return ""
    return f"{MULTIPLY_ADDS[ours.work.name] * limits[0].cost() / ours.cost():.0%}"


def two_cores(measured: Measured) -> str:
    """One run's speed on two cores, beside that on one."""
    rows = []
    for two in variants(measured, works.TWO_CORES):
        if one := Runs.of(measured, two.work, two.work.ours):
            rows.append(
                (two.work.title, one.speed(), two.speed(), f"**{figure(one.cost() / two.cost())}**")
            )
    return table("Work|One core|Two cores|Ratio", rows)


def workloads(_: Measured) -> str:
    """The settings of each work."""
    rows = [(work.title, f"{work.length:,} {work.unit}", work.settings) for work in WORKS]
    return table("Work|Length|Settings", rows)


def tracking(measured: Measured) -> str:
    """What tracking costs while a run learns, and once for each run."""
    rows = []
    for runs in variants(measured, works.TRACKING):
        costs = f"{runs.median('share'):.1%}", f"{runs.median('fixed_seconds'):.1f} s"
        rows.append((runs.work.title, f"{STRETCH * runs.work.length:,}", *costs))
    return table("Work|Steps|Share of learning time|CPU time in the first half", rows)


def scaling(measured: Measured) -> str:
    """Time and memory for ten times the steps."""
    rows = []
    for runs in variants(measured, works.LONG):
        steps = f"{runs.work.length:,} to {runs.work.length * STRETCH:,}"
        memory = f"{runs.median('short_megabytes'):.0f} to {runs.median('megabytes'):.0f}"
        rows.append((runs.work.title, steps, f"× {runs.median('times'):.1f}", memory))
    return table("Work|Steps|CPU time|Peak MB", rows)


def paths(measured: Measured) -> str:
    """Returns and speed on the traced path and in eager torch."""
    rows = []
    for work in WORKS:
        for name, side in (("traced", works.COMPILED), ("eager", works.TORCH)):
            if runs := Runs.of(measured, work, side):
                returns = [run["result"] for run in runs.runs]
                spread = f"{figure(min(returns))} to {figure(max(returns))}"
                rows.append((work.title, name, len(returns), runs.result(), spread, runs.speed()))
    return table("Work|Path|Seeds|Median return|Range|Speed", rows)


def compiling(measured: Measured) -> str:
    """The first run's compile time."""
    for runs in variants(measured, works.FIRST_RUN):
        return f"The first `ppo` run takes {figure(runs.cost())} s longer."
    return MISSING


SECTIONS = (peers, two_cores, workloads, tracking, scaling, paths, compiling)


def fill(page: str, machine: str, measured: Measured) -> str:
    """The page with its tables made anew."""
    texts = {section.__name__: section(measured) for section in SECTIONS}
    return fill_in(page, texts | {"machine": machine})


def fill_in(page: str, texts: dict[str, str]) -> str:
    """The page, with each text between its `<!-- name -->` and `<!-- /name -->`."""
    return re.sub(
        r"(?s)<!-- (\w+) -->.*?<!-- /\1 -->",
        lambda found: f"<!-- {found[1]} -->\n{texts[found[1]]}\n<!-- /{found[1]} -->",
        page,
    )


def draw(measured: Measured, path: Path) -> None:
    """A bar for each work beside its fastest peer, on a logarithmic axis."""
    from matplotlib.figure import Figure

    fastest: dict[str, tuple[float, str, str]] = {}
    for ours, peer, theirs in contests(measured):
        share = limit_share(measured, ours)
        label = peer.name + f"; {share} of the arithmetic limit" * bool(share)
        bar = (theirs.cost() / ours.cost(), ours.work.title, label)
        fastest[ours.work.name] = min(bar, fastest.get(ours.work.name, bar))
    bars = sorted(fastest.values())
    ratios = [ratio for ratio, _, _ in bars]
    chart = Figure((8.5, 1 + 0.27 * len(bars)), layout="constrained")
    axes = chart.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#c0503c" for ratio in ratios]
    axes.barh(range(len(bars)), [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
    for row, (ratio, _, peer) in enumerate(bars):
        axes.text(max(ratio, 1) * 1.05, row, f"{figure(ratio)} × {peer}", va="center", size=9)
    axes.set_yticks(range(len(bars)), [title for _, title, _ in bars], size=9)
    axes.set_xscale("log")
    ticks = [tick for tick in (0.5, 1, 2, 5, 10, 20, 50, 100, 200) if tick < 1.5 * max(ratios)]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks], size=9)
    axes.set_xlim(min(0.5, 0.95 * min(ratios)), max(ratios) ** 1.3 * 1.5)
    axes.set_title(
        "zoo's speed as a multiple of the fastest peer's, on one core", loc="left", size=11
    )
    axes.minorticks_off()
    axes.margins(y=0.02)
    axes.tick_params(left=False)
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    chart.savefig(path, dpi=200)
