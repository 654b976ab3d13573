"""The rows of docs/results.md. Each module beside this one has a `TITLE` and its `CASES`.

Seeds from 0 are reported. Settings are tuned on seeds from 100.
"""

import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zoo_core

NOT_APPLICABLE = -1


def share(numbers: Sequence[float]) -> float:
    """Of ones, among the seeds to which a measure applies. With none, nothing was missed."""
    return statistics.fmean([each for each in numbers if each != NOT_APPLICABLE] or [1])


@dataclass(frozen=True)
class Case:
    """One row: an algorithm on a problem, with its shipped settings unless `options` say more."""

    algorithm: str
    problem: str
    conditions: str = ""
    """The budget and whatever else the reader needs, such as `100k steps, no preset`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For `zoo_core.train`."""
    measure: str = "return_mean"
    """A key of the run's result or of its scores; with `function`, what that measures."""
    function: Callable[[int], float] | None = None
    """Gives a seed's number, where one plain run does not."""
    seeds: int = 5
    statistic: Callable[[Sequence[float]], float] = statistics.median
    at_least: float | None = None
    at_most: float | None = None
    """The pass marks of `statistic`. They are checked, and are not shown on the page."""
    published: str = ""

    @property
    def name(self) -> str:
        """Unique within a module."""
        return " | ".join([self.algorithm, self.problem, self.conditions, self.measure])

    def run(self, seed: int) -> float:
        """Measure one seed."""
        if self.function is not None:
            return float(self.function(seed))
        with tempfile.TemporaryDirectory() as scratch:
            quiet = {"track": False, "diagnose": False, "evaluations": 0, "out": Path(scratch)}
            options: dict[str, Any] = {"mdp": self.problem, **quiet, **self.options}
            run = zoo_core.train(self.algorithm, seed=seed, **options)
            return float((run.result | run.scores)[self.measure])

    def reaches(self, numbers: Sequence[float]) -> bool:
        """Whether these seeds meet the pass marks."""
        result = self.statistic(numbers)
        high_enough = self.at_least is None or result >= self.at_least
        return high_enough and (self.at_most is None or result <= self.at_most)
