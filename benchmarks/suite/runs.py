"""Which runs there are, and the file that holds them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.suite import sides
from benchmarks.suite.problems import BY_NAME, Problem

MEASURED = Path(__file__).resolve().with_name("measured.json")
PEER, EQUAL_STEPS, EQUAL_TIME = SIDES = ("baselines", "equal-steps", "equal-time")
SEEDS = range(3)
TIME_SHARE = 0.9
"""Of the peer's time, what zoo's budget aims at: its rate varies within a run."""
Measured = dict[str, dict[str, Any]]
"""Each run, under `algorithm problem seed side`."""


class Contest(NamedTuple):
    """A run of each side."""

    algorithm: str
    problem: str
    seed: int

    def key(self, side: str) -> str:
        """Where a side's run is stored."""
        return f"{self.algorithm} {self.problem} {self.seed} {side}"

    def allowance(self, runs: Measured) -> float:
        """The peer's least time on any seed: all do the same work, and noise only adds."""
        same = f"{self.algorithm} {self.problem} "
        peers = (run for key, run in runs.items() if key.startswith(same) and key.endswith(PEER))
        return float(min(run["seconds"] for run in peers))

    def measure(self, among: tuple[str, ...], known: Measured) -> Measured:
        """The runs that `known` lacks. The one at equal time has its budget from the others."""
        problem, runs = BY_NAME[self.problem], dict(known)
        wanted = [side for side in among if self.key(side) not in known]
        for side in wanted:
            steps = problem.steps[self.algorithm]
            if side == EQUAL_TIME:
                rate = runs[self.key(EQUAL_STEPS)]["rate"]
                steps = round(TIME_SHARE * self.allowance(runs) * rate)
            learn = sides.baselines if side == PEER else sides.zoo
            run = learn(problem, self.algorithm, steps, self.seed)
            runs[self.key(side)] = {name: round(value, 4) for name, value in run.items()}
        return {self.key(side): runs[self.key(side)] for side in wanted}


def contests(problems: tuple[Problem, ...], seeds: range = SEEDS) -> Iterator[Contest]:
    """A seed of everything before the next seed."""
    for seed in seeds:
        for problem in problems:
            yield from (Contest(algorithm, problem.name, seed) for algorithm in problem.steps)


def without(measured: Measured, contests: list[Contest], pattern: str) -> Measured:
    """All but the runs that match, and those whose budget came from one that does."""
    stale = set()
    for contest in contests:
        if keys := [key for key in map(contest.key, SIDES) if re.search(pattern, key)]:
            stale |= {*keys, contest.key(EQUAL_TIME)}
    return {key: run for key, run in measured.items() if key not in stale}


def load(path: Path = MEASURED) -> Measured:
    """The stored runs."""
    return json.loads(path.read_text()) if path.exists() else {}


def store(measured: Measured, path: Path = MEASURED) -> None:
    """A line for each run. A kill leaves the old file or the new one."""
    lines = (f" {json.dumps(key)}: {json.dumps(run)}" for key, run in sorted(measured.items()))
    draft = path.with_suffix(".draft")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(path)
