"""`tune`."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from zoo_core import InputError, Range, RunFailed
from zoo_core.envs import MDPLike
from zoo_core.runs import Config, Plan, RunLike, combine, config_text, make_plan
from zoo_core.settings import plain
from zoo_core.storage import IN_MEMORY, write_atomically
from zoo_lab.arguments import require_count
from zoo_lab.comparison.ranking import ProblemRuns, rank
from zoo_lab.jobs.files import by_name, find_files
from zoo_lab.jobs.identity import Work
from zoo_lab.jobs.job import Job, common_options
from zoo_lab.jobs.runner import JobRunner, Outcome, Placement, describe_failures, open_runner
from zoo_lab.measures import Measure
from zoo_lab.results import Tuning, problem_name
from zoo_lab.tuning.pruning import Pruner, medians
from zoo_lab.tuning.search import Search, Space, Trial, search_space

FILE = "best.toml"
# Neither meets the seeds from 0, on which the tuned settings will be used and compared.
CONFIRMING_SEEDS = 100_000
TRIAL_SEEDS = 200_000


def tune(
    algorithm: object = None,
    mdp: MDPLike | None = None,
    *,
    trials: int = 20,
    seeds: int = 5,
    search: Space | None = None,
    prune: bool = True,
    jobs: int | None = None,
    cluster: str | None = None,
    send: Sequence[str | os.PathLike[str]] = (),
    config: RunLike | Mapping[str, Any] | None = None,
    out: RunLike | None = None,
    track: bool = True,
    **options: Any,
) -> Tuning:
    """Search an algorithm's settings, then hold the best against the defaults on `seeds` new seeds.

    `search` adds or replaces ranges: a `Range` or a list of choices for each setting. `config` and
    `options` are those of `zoo_core.train`, and a setting that they give is not searched.
    """
    require_count(trials, "--trials")
    require_count(seeds, "--seeds")
    named = {key: value for key, value in (("algorithm", algorithm), ("mdp", mdp)) if value}
    base = by_name(common_options(config, options | named))
    if base.get("mdp") is None:
        raise InputError(
            "Tuning needs an MDP: a log has no fresh episodes on which to confirm a winner. "
            "To rank a few settings on a log, use `zoo compare --dataset`."
        )
    plan = make_plan(base)
    space = search_space(plan, base["settings"], search or {})
    name, problem = plan.algorithm.name, problem_name(plan.plain())
    ranges = {k: repr(v) if isinstance(v, Range) else plain(list(v)) for k, v in space.items()}
    about = {"command": "tune", "contestants": [name], "problems": [problem], "search": ranges}
    work = Work(about, {"trial0": plan}, find_files(base | {"search": space}, send), prune)
    where, measure = Placement(out, jobs, cluster, track), Measure.of([plan])
    with open_runner(f"{name}-{problem}", work, where, trials) as runner:
        tuner = Tuner(runner, base, plan, measure)
        done, outcomes = tuner.explore(Search(space, plan), trials, where.width, prune)
        runner.conclude(tuner.confirm(done, outcomes, seeds))
    return Tuning(runner.parent.path)


@dataclass(frozen=True)
class Tuner:
    """The two halves of a tuning."""

    runner: JobRunner
    base: dict[str, Any]
    plan: Plan
    measure: Measure

    def explore(
        self, search: Search, count: int, width: int, prune: bool
    ) -> tuple[list[Trial], list[Outcome]]:
        """Run trials, `width` at a time. Those proposed before an interruption keep their jobs."""
        runner, parent = self.runner, self.runner.parent
        trials: dict[str, Trial] = {}
        outcomes: list[Outcome] = []
        while len(outcomes) < count:
            while len(runner) < width and (number := len(trials)) < count:
                proposed = parent.record.get("proposed", [])
                if number == len(proposed):
                    earlier = list(trials.values())
                    stages = [each.stages for each in earlier] if prune else []
                    proposal = {"settings": search.propose(number, earlier)}
                    parent.update(proposed=[*proposed, proposal | {"medians": medians(stages)}])
                proposal = parent.record["proposed"][number]
                trials[f"trial{number}"] = trial = Trial(number, proposal["settings"])
                options = self._options(trial, TRIAL_SEEDS + number)
                runner.submit(f"trial{number}", Job(options, [Pruner(proposal["medians"])]))
            outcomes.append(outcome := runner.collect())
            self._record(trials[outcome.name], outcome)
        return list(trials.values()), outcomes

    def confirm(self, trials: list[Trial], outcomes: list[Outcome], seeds: int) -> dict[str, Any]:
        """Run the best trial and the defaults on fresh seeds, and write the better to a file."""
        complete = [trial for trial in trials if trial.state == "complete"]
        if not complete:
            cause = next((each.error for each in outcomes if each.error), "no score was finite")
            raise RunFailed(f"No trial finished. The first failure: {cause}")
        complete.sort(key=lambda trial: trial.sort_key, reverse=True)
        best = complete[0]
        finalists = {"defaults": trials[0]} | ({f"trial{best.number}": best} if best.number else {})
        names = {label: [f"{label}-confirmed-seed{n}" for n in range(seeds)] for label in finalists}
        self.runner.progress.total += seeds * len(finalists)
        jobs = {
            name: Job(self._options(trial, CONFIRMING_SEEDS + seed))
            for label, trial in finalists.items()
            for seed, name in enumerate(names[label])
        }
        ended = self.runner.run_all(jobs)
        by_label = {label: [ended[name] for name in names[label]] for label in finalists}
        problem, steps = problem_name(self.plan.plain()), self.plan.config.steps
        [ranking] = rank([ProblemRuns(problem, self.measure, steps, by_label)])["problems"]
        chosen = finalists[ranking["rows"][0]["label"]]
        self._write(chosen)
        ranks = {trial.number: place for place, trial in enumerate(complete, 1)}
        return {
            "verdict": _verdict(best, chosen, ranking),
            "confirmed": bool(chosen.number and ranking["winner"]),
            "settings": chosen.settings,
            "file": str(self.runner.parent.path / FILE),
            "seeds": int(seeds),
            "confirmation": ranking,
            "trials": [self._plain(trial, ranks.get(trial.number)) for trial in trials],
            "failures": describe_failures([*outcomes, *ended.values()]),
            "runs": {label: [name for name in names[label] if ended[name].run] for label in names},
        }

    def _options(self, trial: Trial, seed: int) -> dict[str, Any]:
        return combine(self.base, {"settings": trial.settings, "seed": seed})

    def _record(self, trial: Trial, outcome: Outcome) -> None:
        trial.state = "failed"
        if outcome.run and not outcome.error:
            result, score = outcome.run.record["result"], self.measure.score(outcome.run)[0]
            if math.isfinite(score):
                trial.score, trial.stages = score, result.get("stages", [])
                trial.state = "pruned" if result.get("pruned") else "complete"

    def _plain(self, trial: Trial, place: int | None) -> dict[str, Any]:
        score = None if trial.score is None else self.measure.sign * trial.score
        stages = [self.measure.sign * each for each in trial.stages]
        return asdict(trial) | {"score": score, "stages": stages, "rank": place}

    def _write(self, trial: Trial) -> None:
        """With what a preset gave, since that would not apply on another MDP."""
        plan, usual = make_plan(self._options(trial, 0)), Config().plain()
        changed = {key: value for key, value in plan.plain().items() if value != usual[key]}
        kept, settings = (
            {key: value for key, value in each.items() if IN_MEMORY not in str(value)}
            for each in (changed, plain(plan.config.settings))
        )
        text = config_text(kept | {"settings": settings})
        write_atomically(self.runner.parent.path / FILE, text)


def _verdict(best: Trial, chosen: Trial, ranking: Mapping[str, Any]) -> str:
    if best.number == 0:
        return "No trial beat the defaults, so the file has them."
    if chosen.number == 0:
        return f"Trial {best.number} did not hold up on fresh seeds, so the file has the defaults."
    if ranking["winner"]:
        return f"Confirmed: trial {best.number} beats the defaults on fresh seeds."
    return (
        f"Not confirmed: trial {best.number} is ahead of the defaults on fresh seeds, but that may "
        "be noise. The file has it; more --seeds would tell."
    )
