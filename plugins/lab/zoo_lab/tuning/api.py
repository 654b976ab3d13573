"""`tune`."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from zoo_core import Range, RunFailed
from zoo_core.envs import MDPLike
from zoo_core.runs import Config, Plan, RunLike, combine, config_text, make_plan
from zoo_core.settings import plain
from zoo_core.storage import IN_MEMORY, write_atomically
from zoo_lab.arguments import require_count
from zoo_lab.comparison.ranking import ProblemRuns, rank
from zoo_lab.jobs.cross_fitted import CrossFitted, stored_gain
from zoo_lab.jobs.files import by_name, find_files
from zoo_lab.jobs.identity import Work
from zoo_lab.jobs.job import Job, common_options
from zoo_lab.jobs.runner import JobRunner, Outcome, Placement, describe_failures, open_runner
from zoo_lab.measures import Measure, estimate_in
from zoo_lab.results import Tuning, problem_name
from zoo_lab.tuning.pruning import Pruner, medians
from zoo_lab.tuning.search import Search, Space, Trial, search_space

FILE = "best.toml"
# Neither meets the seeds from 0, on which the tuned settings will be used and compared.
CONFIRMING_SEEDS = 100_000
TRIAL_SEEDS = 200_000
NO_HOLDOUT = "On a log alone every trial is cross-fitted, so no episode is held out."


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
    progress: bool = True,
    **options: Any,
) -> Tuning:
    """Search an algorithm's settings, then hold the best against the defaults on `seeds` new seeds.

    `search` adds or replaces ranges: a `Range` or a list of choices for each setting. `config` and
    `options` are those of `zoo_core.train`, and a setting that they give is not searched. On a log
    alone, runs are cross-fitted, and the new seeds bring new folds.
    """
    require_count(trials, "--trials")
    require_count(seeds, "--seeds")
    named = {key: value for key, value in (("algorithm", algorithm), ("mdp", mdp)) if value}
    base = by_name(common_options(config, options | named))
    if base.get("mdp") is None and base.get("dataset") is not None:
        if base.get("holdout"):
            logging.getLogger("zoo").info(NO_HOLDOUT)
        base["holdout"], prune = 0, False
    plan = make_plan(base)
    space = search_space(plan, base["settings"], search or {})
    name, problem = plan.algorithm.name, problem_name(plan.plain())
    ranges = {k: repr(v) if isinstance(v, Range) else plain(list(v)) for k, v in space.items()}
    about = {"command": "tune", "contestants": [name], "problems": [problem], "search": ranges}
    work = Work(about, {"trial0": plan}, find_files(base | {"search": space}, send), prune)
    where, measure = Placement(out, jobs, cluster, track, progress), Measure.of([plan])
    with open_runner(f"{name}-{problem}", work, where, trials) as runner:
        tuner = Tuner(runner, base, plan, measure, trials)
        done, outcomes = tuner.explore(Search(space, plan), where.width, prune)
        runner.conclude(tuner.confirm(done, outcomes, seeds))
    return Tuning(runner.parent.path)


@dataclass(frozen=True)
class Tuner:
    """The two halves of a tuning."""

    runner: JobRunner
    base: dict[str, Any]
    plan: Plan
    measure: Measure
    count: int
    """Of the trials."""

    def explore(self, search: Search, width: int, prune: bool) -> tuple[list[Trial], list[Outcome]]:
        """Run trials, `width` at a time. Those proposed before an interruption keep their jobs."""
        runner, parent = self.runner, self.runner.parent
        count = self.count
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
                listeners = self._cross_fitting(TRIAL_SEEDS) or [Pruner(proposal["medians"])]
                job = Job(self._options(trial, TRIAL_SEEDS + number), listeners)
                runner.submit(f"trial{number}", job)
            outcomes.append(outcome := runner.collect())
            self._record(trials[outcome.name], outcome)
        return list(trials.values()), outcomes

    def confirm(self, trials: list[Trial], outcomes: list[Outcome], seeds: int) -> dict[str, Any]:
        """Run the best trial and the defaults on fresh seeds, and write the better to a file."""
        complete = [trial for trial in trials if trial.state == "complete"]
        if not complete and trials[0].state != "unreliable":
            cause = next((each.error for each in outcomes if each.error), "no score was finite")
            raise RunFailed(f"No trial finished. The first failure: {cause}")
        complete.sort(key=lambda trial: trial.sort_key, reverse=True)
        best, on_log = (complete or trials)[0], self.measure.cross_fitted
        finalists = {"defaults": trials[0]} | ({f"trial{best.number}": best} if best.number else {})
        # A verdict allows for the number of trials, so more trials need new runs.
        stage = f"confirmed-of{self.count}" if on_log else "confirmed"
        names = {label: [f"{label}-{stage}-seed{n}" for n in range(seeds)] for label in finalists}
        self.runner.size += seeds * len(finalists)
        jobs = {
            name: Job(self._options(trial, seed), self._cross_fitting(seed))
            for label, trial in finalists.items()
            for seed, name in enumerate(names[label], CONFIRMING_SEEDS)
        }
        ended = self.runner.run_all(jobs)
        by_label = {label: [ended[name] for name in names[label]] for label in finalists}
        problem, steps = problem_name(self.plan.plain()), self.plan.config.steps
        runs = ProblemRuns(problem, self.measure, steps, by_label, self.count)
        [ranking] = rank([runs])["problems"]
        label = ranking["rows"][0]["label"]
        # New folds of one log are not fresh data, so a lead within the noise may be the search's.
        if on_log and not ranking["winner"] and len({r["reliable"] for r in ranking["rows"]}) == 1:
            label = "defaults"
        self._write(chosen := finalists[label])
        ranks = {trial.number: place for place, trial in enumerate(complete, 1)}
        return {
            "verdict": (_verdict_on_log if on_log else _verdict)(best, chosen, ranking),
            "confirmed": bool(chosen.number and ranking["winner"]),
            "settings": chosen.settings,
            "file": str(self.runner.parent.path / FILE),
            "policy": str(self.runner.parent.path / names[label][0]) if on_log else None,
            "seeds": int(seeds),
            "confirmation": ranking,
            "trials": [self._plain(trial, ranks.get(trial.number)) for trial in trials],
            "failures": describe_failures([*outcomes, *ended.values()]),
            "runs": {label: [name for name in names[label] if ended[name].run] for label in names},
        }

    def _cross_fitting(self, seed: int) -> list[object]:
        """Runs with one `seed` share their folds."""
        return [CrossFitted(self.count, seed)] if self.measure.cross_fitted else []

    def _options(self, trial: Trial, seed: int) -> dict[str, Any]:
        return combine(self.base, {"settings": trial.settings, "seed": seed})

    def _record(self, trial: Trial, outcome: Outcome) -> None:
        trial.state = "failed"
        if outcome.run and not outcome.error:
            result, score = outcome.run.record["result"], self.measure.score(outcome.run)[0]
            if math.isfinite(score):
                trial.score, trial.stages = score, result.get("stages", [])
                trial.state = "pruned" if result.get("pruned") else "complete"
            if trial.score is not None and (gain := stored_gain(outcome.run)):
                trial.score -= gain.bias_bound
                trial.state = "complete" if estimate_in(result)["reliable"] else "unreliable"

    def _plain(self, trial: Trial, place: int | None) -> dict[str, Any]:
        score = None if trial.score is None else self.measure.sign * trial.score
        stages = [self.measure.sign * each for each in trial.stages]
        return asdict(trial) | {"score": score, "stages": stages, "rank": place}

    def _write(self, trial: Trial) -> None:
        """With what a preset gave, since that would not apply on another MDP."""
        plan, usual = make_plan(self._options(trial, 0)), Config().plain()
        changed = {key: value for key, value in plan.plain().items() if value != usual[key]}
        if self.measure.cross_fitted:  # A plain run needs held-out episodes for its verdict.
            del changed["holdout"]
        kept, settings = (
            {key: value for key, value in each.items() if IN_MEMORY not in str(value)}
            for each in (changed, plain(plan.config.settings))
        )
        text = config_text(kept | {"settings": settings})
        write_atomically(self.runner.parent.path / FILE, text)


def _verdict_on_log(best: Trial, chosen: Trial, ranking: Mapping[str, Any]) -> str:
    if best.state == "unreliable":
        return "The log cannot judge any trial, so the file has the defaults."
    if best.number == 0:
        return _verdict(best, chosen, ranking)
    if chosen.number == 0:
        return f"Trial {best.number} is not shown to beat the defaults, so the file has them."
    if ranking["winner"]:
        return f"Confirmed: trial {best.number} beats the defaults, allowing for the search."
    return f"The log can judge trial {best.number} and not the defaults, so the file has the trial."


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
