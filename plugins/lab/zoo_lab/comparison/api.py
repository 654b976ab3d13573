"""`compare`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from zoo_core import InputError
from zoo_core.envs import MDPLike
from zoo_core.runs import RunLike, counted
from zoo_lab.arguments import require_count
from zoo_lab.comparison.contestants import (
    Contestants,
    enter,
    read_contestants,
    share_settings,
)
from zoo_lab.comparison.ranking import Heat, rank
from zoo_lab.jobs.files import find_files
from zoo_lab.jobs.identity import identity
from zoo_lab.jobs.job import Job, common_options
from zoo_lab.jobs.workshop import (
    Placement,
    describe_failures,
    folder_name,
    open_workshop,
)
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
    **options: Any,
) -> Comparison:
    """Train every contestant on every MDP with each seed, at one budget, and rank them.

    A contestant is a name, `"name,setting=value"`, a TOML file or a `Learner` class. A dict
    gives each a label, and there a contestant may be a config too. `config` and `options` are
    those of `zoo_core.train`, and hold for all. `send` names files that the code opens itself.
    """
    require_count(seeds, "--seeds")
    common = common_options(config, options)
    common.pop("algorithm", None)
    mdps = list(mdp) if isinstance(mdp, list | tuple) else [mdp or common.get("mdp")]
    configs = share_settings(read_contestants(contestants), common)
    fields = [enter(configs, each) for each in mdps or [None]]
    plans = [[entry.plan for entry in field.values()] for field in fields]
    names = [problem_name(each[0].plain()) for each in plans]
    for name, each in zip(names, plans, strict=True):
        Measure.of(each)
        if names.count(name) > 1:
            raise InputError(f"Two of the problems are called {name}. Give each once.")
    entries = {
        (name, label): entry
        for name, field in zip(names, fields, strict=True)
        for label, entry in field.items()
    }

    def run_name(name: str, label: str, seed: int) -> str:
        return f"{folder_name(label)}-{folder_name(name)}-seed{seed}"

    # Seed by seed, so that a fault of one contestant shows at once.
    work = {
        run_name(*key, seed): Job(entry.options | {"seed": seed})
        for seed in range(seeds)
        for key, entry in entries.items()
    }
    files = set().union(*(find_files(entry.options, send) for entry in entries.values()))
    about = {"command": "compare", "contestants": sorted(configs), "problems": sorted(names)}
    about["identity"] = identity([entries[k].plan for k in sorted(entries)], files, sorted(entries))
    where = Placement(out, jobs, cluster, track)
    with open_workshop(min(names), about, files, where, len(work)) as workshop:
        outcomes = workshop.run_all(work)
        heats = [
            Heat.of(
                name,
                each,
                {
                    label: [outcomes[run_name(name, label, seed)] for seed in range(seeds)]
                    for label in configs
                },
            )
            for name, each in zip(names, plans, strict=True)
        ]
        failures = describe_failures(list(outcomes.values()))
        groups = {
            label: [each.name for heat in heats for each in heat.field[label] if each.run]
            for label in configs
        }
        result = rank(heats) | {"seeds": int(seeds), "failures": failures, "runs": groups}
        error = f"{len(failures)} of {counted(len(work), 'run')} failed." if failures else None
        workshop.parent.update(result=result, findings=[result["verdict"]], error=error)
    return Comparison(workshop.parent.path)
