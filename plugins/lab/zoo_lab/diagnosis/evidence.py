"""All that is known of a run at its end, and the levels of return that the findings compare."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from zoo_core import Dataset
from zoo_core.runs import Plan
from zoo_lab.diagnosis.history import History, Level

Snapshot = Mapping[str, Any]
NEAR_OPTIMUM, HEADROOM = 0.05, 0.25
"""Shares of the way from random play to the optimum, and to the best episode."""
FEW_EPISODES = 5
LUCK = 6
"""Standard deviations of the return."""


def late(snapshots: Sequence[Snapshot]) -> Sequence[Snapshot]:
    """The snapshots at the later half of a run; of a short run, all but the first."""
    last = snapshots[-1]["iteration"] if snapshots else 0
    return [each for each in snapshots if each["iteration"] > (last / 2 if last > 8 else 1)]


def exact_measures(snapshots: Sequence[Snapshot]) -> list[dict[str, float]]:
    """What the model showed, at those snapshots for which it was solved."""
    return [each["exact"] for each in snapshots if "exact" in each]


def exact_values(snapshots: Sequence[Snapshot]) -> list[float]:
    """The finite values of the policies before and after those snapshots' updates."""
    return [value for each in snapshots for value in each.get("values", []) if math.isfinite(value)]


@dataclass(frozen=True)
class Evidence:
    """What the findings are drawn from."""

    plan: Plan
    result: Mapping[str, Any]
    snapshots: Sequence[Snapshot]
    final: Mapping[str, Any]
    """The measures of the saved policy."""
    history: History
    curve: Sequence[Sequence[float]]
    """The steps and the mean return at each evaluation along the way."""
    episodes: Dataset | None
    """Some of the final evaluation."""
    largest_reward: float
    horizon: float
    diverged: bool
    has_q: bool
    """Whether the critic values actions, so that its errors steer the policy."""

    @property
    def steps(self) -> int:
        """That the run learned from."""
        return int(self.result["steps"])

    @cached_property
    def early(self) -> Level | None:
        """The return while learning, at first."""
        return self.history.level(0, 0.1) or self.history.level(0, 0.25)

    @cached_property
    def recent(self) -> Level | None:
        """The return while learning, at the end."""
        return self.history.level(0.9, 1) or self.history.level(0.75, 1)

    @cached_property
    def saved(self) -> Level | None:
        """The return of the saved policy."""
        if (mean := self.result.get("return_mean")) is None:
            return None
        count, deviation = self.result["episodes"], self.result.get("return_std")
        return _level(
            mean, None if deviation is None else deviation / count**0.5, count, self.recent
        )

    def baseline(self, name: str) -> Level | None:
        """The return of `random` play, or of the `first` policy."""
        found = (self.result.get("baselines") or {}).get(name, {})
        if found.get("return_mean") is None:
            return None
        count = found["episodes"] or math.inf
        return _level(found["return_mean"], found["return_error"], count, self.early)

    def exact_baseline(self, name: str) -> float | None:
        """Its value, on a model. With no discount, that may be infinitely bad."""
        found = (self.result.get("baselines") or {}).get(name, {})
        if "value" not in found or "loss" not in self.final:
            return None
        return -math.inf if found["value"] is None else float(found["value"])

    @property
    def floor(self) -> float:
        """The return that gains are counted from."""
        return min(
            (each.mean for each in (self.baseline("random"), self.early) if each), default=0.0
        )

    @property
    def harmless(self) -> bool:
        """Whether the model shows that the policy is all but the best, whatever its faults."""
        if "loss" not in (final := self.final):
            return False
        optimum, random = final["earned"] + final["loss"], self.exact_baseline("random")
        # Random play can be so bad that any policy looks good beside it.
        at_stake = min(optimum - random, 2 * abs(optimum)) if random is not None else 0
        return bool(final["loss"] <= max(0.01 * abs(optimum), NEAR_OPTIMUM * at_stake))

    def falls_short(self, level: Level | None) -> bool:
        """Whether more can be had: by the model, or since some episode earned far more."""
        if "loss" in self.final:
            return not self.harmless
        best = self.history.state["best"]
        return bool(level and best - level.mean > HEADROOM * abs(best - self.floor) > 0)

    @property
    def outdone(self) -> bool:
        """Whether the saved policy falls short by far more than its own luck explains."""
        if "loss" in self.final or not self.falls_short(self.saved):
            return self.falls_short(self.saved)
        lead = self.history.state["best"] - self.result["return_mean"]
        return bool(lead > LUCK * self.result.get("return_std", math.inf))


def _level(mean: float, error: float | None, count: float, like: Level | None) -> Level:
    """A few episodes say little of their spread, which is then taken from similar ones."""
    if like and count < FEW_EPISODES:
        error = max(error or 0.0, like.error * math.sqrt(like.episodes / count))
    return Level(mean, error or 0.0, count)
