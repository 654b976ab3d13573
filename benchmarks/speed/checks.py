"""The pass marks that the measurements must meet. Those of the ratios are in `works`."""

from collections.abc import Iterator

from benchmarks.speed import works
from benchmarks.speed.page import Measured, Runs, contests, figure, variants

TWO_CORES = 1.5
CEILINGS = (
    (works.TRACKING, "share", "tracking's share of the learning time", 0.03),
    (works.LONG, "times", "time for ten times the steps, as a multiple", 11),
)


def checks(measured: Measured) -> Iterator[tuple[bool, str]]:
    """Whether each pass mark is met, and a line that says what was compared."""
    for ours, peer, theirs in contests(measured):
        name, ratio = f"{ours.work.name} {peer.name}", theirs.cost() / ours.cost()
        if least := next(mark for each, mark in ours.work.peers if each == peer):
            yield ratio >= least, f"{name}: ratio {figure(ratio)}, needs at least {least:g}"
        if (least := ours.work.least_result) is not None:
            lower = min(ours.median("result"), theirs.median("result"))
            yield lower >= least, f"{name}: lower return {figure(lower)}, needs at least {least:g}"
    for two in variants(measured, works.TWO_CORES):
        if one := Runs.of(measured, two.work, two.work.ours):
            ratio = one.cost() / two.cost()
            yield (
                ratio >= TWO_CORES,
                f"{two.work.name} two cores: ratio {figure(ratio)}, needs at least {TWO_CORES}",
            )
    for side, key, meaning, most in CEILINGS:
        for runs in variants(measured, side):
            found = runs.median(key)
            yield (
                found <= most,
                f"{runs.work.name}: {meaning} {figure(found)}, needs at most {most}",
            )
