"""Runs a learner on a part of a log, here or on other cores. The policy is the same either way."""

import contextlib
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from zoo_core import Dataset, DatasetSource, Policy, load_policy
from zoo_core.plugin import Budget
from zoo_core.registry import load_target
from zoo_core.runs import find_algorithm
from zoo_core.settings import validate
from zoo_lab.advice.candidates import Candidate, Roster
from zoo_lab.jobs.processes import open_pool
from zoo_lab.offpolicy.cross_fitting import CrossFitting, learned, work_of
from zoo_lab.offpolicy.estimation import one_thread

LEAST_WORK = 50_000
"""On a smaller log, starting processes would take longer than the fits."""


@dataclass(frozen=True)
class Fit:
    """A policy with its critic, and what its learner had to say."""

    policy: Policy
    notes: list[str]


def fit(
    wanted: object, values: Mapping[str, Any], data: Dataset, discount: float, seed: list[int]
) -> Fit:
    """With the learner's own budget. All strengths of one learner draw the same random numbers."""
    algorithm = find_algorithm(wanted)
    kind, budget = load_target(algorithm.target), algorithm.access["dataset"]
    settings = validate(kind.settings_class, values, f"setting for {algorithm.name}")
    source = DatasetSource(data, None, discount, Budget(None, budget.iterations or 100))
    source.load_policy = load_policy
    rng = np.random.default_rng([*seed, zlib.crc32(algorithm.name.encode())])
    with one_thread():
        policy = learned(learner := kind(settings, source, rng))
    return Fit(policy, [*filter(None, [learner.remark]), *source.notes])


class Fitter:
    """The fits of each learner: one without each fold, and one, for None, to the whole log."""

    def __init__(self, folds: CrossFitting, roster: Roster, jobs: int) -> None:
        self.folds, self.jobs = folds, jobs if work_of(folds.data) >= LEAST_WORK else 1
        self.roster = roster
        self._stack = contextlib.ExitStack()
        self._pool: Any = None
        self._results: dict[tuple[Candidate, int | None], Callable[[], Fit]] = {}

    def start(self, candidate: Candidate, *folds: int | None) -> None:
        """Let spare cores begin."""
        for fold in (each for each in folds if (candidate, each) not in self._results):
            seed = [self.folds.seed, 0 if fold is None else 1 + fold]
            # Never by a name from a checkpoint alone, which nobody has allowed to run.
            wanted = self.roster.given[str(candidate.algorithm)]
            job = partial(
                fit, wanted, candidate.settings, self.folds.without(fold), self.folds.discount, seed
            )
            if self.jobs > 1:
                self._pool = self._pool or self._stack.enter_context(open_pool(None, self.jobs))
            self._results[candidate, fold] = (
                self._pool.submit(job).result if self._pool else cache(job)
            )

    def result(self, candidate: Candidate, fold: int | None) -> Fit:
        """Wait for a fit, or do it."""
        self.start(candidate, fold)
        return self._results[candidate, fold]()

    def close(self) -> None:
        """End the processes, and whatever they are still doing."""
        self._stack.close()
        self._pool, self._results = None, {}
