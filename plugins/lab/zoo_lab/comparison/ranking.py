"""From finished runs to a ranking and a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core.arrays import Array
from zoo_lab.comparison import statistics
from zoo_lab.jobs.cross_fitted import stored_gain
from zoo_lab.jobs.runner import Outcome
from zoo_lab.measures import Measure, estimate_in, flag_counts
from zoo_lab.offpolicy.appraisal import DEPENDENCE, ROUNDING
from zoo_lab.offpolicy.bootstrap import CONFIDENCE

SEEDS_FOR_A_WINNER = 4


@dataclass(frozen=True)
class ProblemRuns:
    """One problem, as it was run."""

    name: str
    measure: Measure
    steps: int | None
    outcomes: Mapping[str, Sequence[Outcome]]
    """Of the seeds of each contestant."""
    comparisons: int = 0
    """How many were made on this log, if that is more than there are pairs of contestants."""

    def leads(self, label: str, other: str) -> bool:
        """Whether cross-fitted runs differ on the same resampled episodes, in most seeds.

        Seeds share their log, so more of them are no more evidence.
        """
        count, lows = len(self.outcomes), []
        comparisons = max(self.comparisons, count * (count - 1) // 2)
        for pair in zip(self.outcomes[label], self.outcomes[other], strict=True):
            ours, theirs = (None if e.error or not e.run else stored_gain(e.run) for e in pair)
            if ours is None or theirs is None:
                lows.append(-1.0 if ours is None else 1.0)
            else:
                lead = (ours - theirs).widened(DEPENDENCE)
                low = lead.interval(1 - (1 - CONFIDENCE) / comparisons)[0]
                lows.append(low - ROUNDING * abs(ours.value))
        return bool(np.mean(np.array(lows) > 0) > 0.5)

    def scores(self) -> dict[str, Array]:
        """For each contestant, a row for each seed: its score and the two ends of its own interval.

        To drop a run that diverged would flatter, so it gets the worst score of the problem.
        """
        found = {
            label: [
                (-np.inf,) * 3 if each.diverged else self.measure.score(each.run)
                for each in outcomes
                if each.run and (each.diverged or not each.error)
            ]
            for label, outcomes in self.outcomes.items()
        }
        arrays = {label: np.reshape(rows, (-1, 3)) for label, rows in found.items() if rows}
        every = np.concatenate([np.empty((0, 3)), *arrays.values()])
        finite = every[np.isfinite(every)]
        if not len(finite):
            return {}
        return {label: rows.clip(finite.min(), finite.max()) for label, rows in arrays.items()}


def rank(problems: Sequence[ProblemRuns]) -> dict[str, Any]:
    """The result of a comparison: each problem, all of them together, and the verdict."""
    scores = [problem.scores() for problem in problems]
    rankings: list[dict[str, Any]] = [
        {"name": problem.name, "measure": problem.measure.label, "steps": problem.steps}
        | {"logged_value": _logged_value(problem)}
        | _table([problem], [each], problem.measure.sign)
        for problem, each in zip(problems, scores, strict=True)
    ]
    overall: dict[str, Any] | None = None
    if len(problems) > 1:
        overall = {"name": "all problems", "measure": "normalised score", "steps": None}
        overall |= {"logged_value": None} | _table(problems, list(map(_normalised, scores)), 1)
    last = overall or rankings[0]
    result = {key: last[key] for key in ("winner", "verdict")}
    result["iqm"] = {row["label"]: row["iqm"] for row in last["rows"]}
    return result | {"problems": rankings, "overall": overall}


def _normalised(scores: Mapping[str, Array]) -> dict[str, Array]:
    """The worst run of a problem is 0, and the best is 1."""
    if not scores:
        return {}
    every = np.concatenate(list(scores.values()))[:, 0]
    return {label: (rows - every.min()) / (np.ptp(every) or 1) for label, rows in scores.items()}


def _table(
    problems: Sequence[ProblemRuns], scores: Sequence[Mapping[str, Array]], sign: int
) -> dict[str, Any]:
    labels = [label for label in problems[0].outcomes if all(label in each for each in scores)]
    points = {label: [each[label][:, 0] for each in scores] for label in labels}
    rows = []
    for label in problems[0].outcomes:
        outcomes = [each for problem in problems for each in problem.outcomes[label]]
        row: dict[str, Any] = {"label": label, "iqm": None, "interval": None, "scores": []}
        row |= _effort(outcomes)
        if label in labels:
            low = statistics.interval([each[label][:, 1] for each in scores])[0]
            high = statistics.interval([each[label][:, 2] for each in scores])[1]
            every = np.concatenate(points[label])
            row["iqm"] = sign * float(statistics.interquartile_mean(every))
            if len(every) > len(problems) or problems[0].measure.cross_fitted:
                row["interval"] = sorted([sign * low, sign * high])
            row["scores"] = (sign * every).tolist()
        rows.append(row)
    rows.sort(key=lambda row: (row["iqm"] is None, not row["reliable"], -sign * (row["iqm"] or 0)))
    improves = statistics.probability_of_improvement
    beats = {a: {b: improves(points[a], points[b]) for b in labels if b != a} for a in labels}
    if problems[0].measure.cross_fitted:  # All runs share the log's noise, so it would mislead.
        beats = {}
    return {"rows": rows, "beats": beats} | _verdict(rows, points, sign, problems[0])


def _effort(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """What the runs of one contestant cost, and what went wrong with them."""
    finished = [each.run for each in outcomes if each.run and not each.error]
    results = [run.record["result"] for run in finished]
    estimates = [estimate_in(run.record["result"]) for run in finished if run.config["mdp"] is None]
    return {
        "runs": len(outcomes),
        "diverged": sum(each.diverged for each in outcomes),
        "lost": sum(bool(each.error) and not each.diverged for each in outcomes),
        "samples": round(np.mean([each["steps"] for each in results])) if results else None,
        "seconds": float(np.mean([each["learn_seconds"] for each in results])) if results else None,
        "reads_model": any(run.config["access"] == "model" for run in finished),
        "reliable": all(each.get("reliable") for each in estimates),
        "better": sum(each.get("verdict") == "better" for each in estimates),
        "flags": flag_counts(each.run for each in outcomes if each.run),
    }


def _logged_value(problem: ProblemRuns) -> float | None:
    runs = (each.run for outcomes in problem.outcomes.values() for each in outcomes if each.run)
    estimates = (estimate_in(run.record["result"]) for run in runs if run.config["mdp"] is None)
    values = (each.get("logged_value") for each in estimates)
    return next((value for value in values if value is not None), None)


def _verdict(
    rows: Sequence[Mapping[str, Any]],
    points: Mapping[str, statistics.Scores],
    sign: int,
    problem: ProblemRuns,
) -> dict[str, Any]:
    """A winner's interval is clear of every other, and its lead is significant."""
    leader, *rivals = rows
    name, paired = leader["label"], problem.measure.cross_fitted

    def is_behind(rival: Mapping[str, Any]) -> bool:
        if paired:
            return problem.leads(name, rival["label"])
        ahead, behind = (sign * np.array(row["interval"] or np.nan) for row in (leader, rival))
        consistent = statistics.is_significant(points[name], points[rival["label"]])
        return bool(ahead.min() > behind.max()) and consistent

    if lost := [
        row["label"] for row in rows if row["lost"] or (row["iqm"] is None and not row["diverged"])
    ]:
        reason = f"runs of {_listed(lost)} are missing"
    elif len(points) < len(rows):
        reason = "every run of a problem diverged"
    elif not rivals:
        reason = f"{name} has no rival"
    elif unsure := [row["label"] for row in rows if not row["reliable"]]:
        reason = f"the log cannot tell what {_listed(unsure)} would earn"
    elif level := [row["label"] for row in rivals if not is_behind(row)]:
        reason = f"the results do not tell {name} from {_listed(level)}"
        if leader["runs"] < SEEDS_FOR_A_WINNER and not paired:
            reason += f"; that takes at least {SEEDS_FOR_A_WINNER} seeds"
    else:
        how = "on the same episodes it is ahead" if paired else "its interval is clear"
        verdict = f"{name} wins: {how} of the rest, by more than noise."
        return {"winner": name, "verdict": verdict}
    return {"winner": None, "verdict": f"No winner: {reason}."}


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
