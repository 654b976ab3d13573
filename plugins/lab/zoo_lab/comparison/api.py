"""`compare`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo_core import InputError, Run
from zoo_core.envs import MDPLike
from zoo_core.runs import RECORD, RunLike, counted
from zoo_lab.arguments import require_count
from zoo_lab.comparison.contestants import Contestants, enter, read_contestants, share_settings
from zoo_lab.comparison.ranking import ProblemRuns, rank
from zoo_lab.jobs.cross_fitted import CrossFitted
from zoo_lab.jobs.files import find_files
from zoo_lab.jobs.identity import Work
from zoo_lab.jobs.job import Job, common_options
from zoo_lab.jobs.runner import Placement, describe_failures, folder_name, open_runner
from zoo_lab.measures import Measure
from zoo_lab.results import Comparison, problem_name


def compare(
    contestants: Contestants,
    mdp: MDPLike | Sequence[MDPLike] | None = None,
    *,
    seeds: int = 5,
    jobs: int | None = None,
    cluster: str | None = None,
    send: Sequence[str | os.PathLike[str]] = (),
    config: RunLike | Mapping[str, Any] | None = None,
    out: RunLike | None = None,
    track: bool = True,
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Train every contestant on every MDP with each seed, at one budget, and rank them.

    A contestant is a name, `"name,setting=value"`, a TOML file or a `Learner` class. A dict
    gives each a label, and there a contestant may be a config too. `config` and `options` are
    those of `zoo_core.train`, and hold for all. `send` names files that the code opens itself.
    On a log alone, each run is cross-fitted, unless a `holdout` is given.
    """
    require_count(seeds, "--seeds")
    common = common_options(config, options)
    common.pop("algorithm", None)
    mdps = list(mdp) if isinstance(mdp, list | tuple) else [mdp or common.get("mdp")]
    if common.get("dataset") is not None and not any(mdps):
        common.setdefault("holdout", _earlier_holdout(out))
    configs = share_settings(read_contestants(contestants), common)
    problems = [enter(configs, each) for each in mdps or [None]]
    plans = [[entry.plan for entry in problem.values()] for problem in problems]
    names = [problem_name(each[0].plain()) for each in plans]
    measures = list(map(Measure.of, plans))
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two of the problems are called {name}. Give each once.")
    entries = {
        (name, label): entry
        for name, problem in zip(names, problems, strict=True)
        for label, entry in problem.items()
    }

    def run_name(name: str, label: str, seed: int) -> str:
        return f"{folder_name(label)}-{folder_name(name)}-seed{seed}"

    def listeners(seed: int) -> list[CrossFitted]:
        return [CrossFitted(len(configs), seed)] if measures[0].cross_fitted else []

    # Seed by seed, so that a fault of one contestant shows at once.
    work = {
        run_name(*key, seed): Job(entry.options | {"seed": seed}, listeners(seed))
        for seed in range(seeds)
        for key, entry in entries.items()
    }
    files = set().union(*(find_files(entry.options, send) for entry in entries.values()))
    about = {"command": "compare", "contestants": sorted(configs), "problems": sorted(names)}
    firsts = {run_name(*key, 0): entry.plan for key, entry in entries.items()}
    where = Placement(out, jobs, cluster, track, progress)
    with open_runner(min(names), Work(about, firsts, files), where, len(work)) as runner:
        outcomes = runner.run_all(work)
        results = []
        for name, measure, each in zip(names, measures, plans, strict=True):
            found = {c: [outcomes[run_name(name, c, n)] for n in range(seeds)] for c in configs}
            results.append(ProblemRuns(name, measure, each[0].config.steps, found))
        failures = describe_failures(list(outcomes.values()))
        groups = {
            label: [each.name for runs in results for each in runs.outcomes[label] if each.run]
            for label in configs
        }
        result = rank(results) | {"seeds": int(seeds), "failures": failures, "runs": groups}
        error = f"{len(failures)} of {counted(len(work), 'run')} failed." if failures else None
        runner.conclude(result, error)
    return Comparison(runner.parent.path)


def _earlier_holdout(out: RunLike | None) -> float:
    """None is held out, for cross-fitting; but work that began with some goes on as it began."""
    records = sorted(Path(out).expanduser().glob(f"*/{RECORD}")) if out else []
    return float(Run(records[0].parent).config.get("holdout", 0)) if records else 0
