"""Each seed simulates a log, and `zoo advise` runs on it with its defaults. Most logs are those of
[the verdicts](#verdicts-on-realistic-logs). *Gain* is the advice's true discounted return less the
logged policy's, over the length of a record, and 0 if it says to keep today's decisions. *Wrongly
better* counts the verdicts of better for a policy that truly is not.

- **retention**: the best policy gains about 96. **trial, mailing**: the best constant action gains
  33.24 and 0.533.
- **placebo**: like trial, but no arm matters, and doctors favour one for those who will do well.
- **coupons**: a trial of 4,000 customers, where no constant action gains, and a rule on two columns
  gains 2.7.
- **icu-sepsis**: the exact value of the saved policy. The clinicians have 0.7818.
- **fleet, bus**: *sound* advice keeps new engines and replaces old ones, or says to keep today's
  decisions. The bus log is Rust's (1987) 104 buses, at γ = 0.9999, in the file that `ZOO_BUS_LOG`
  names. Its seeds change only the folds and the learners.
- **job training** (LaLonde 1986; 445 people; earnings in dollars) and **HIV results** (Thornton
  2008; 2,834 people; whether they collect a test's result) are real randomised trials from
  `causaldata`. No truth is known, so the rows give the *estimated gain* and the *margin* of its 90%
  interval, and seeds change only the folds. The baseline judges treating everyone, by cross-fitted
  augmented inverse probability weighting with scikit-learn's random forests. It tests that one
  policy, so it allows for no choice.

The method was not tuned on placebo, coupons or the real trials. The rule that chooses among one
learner's strengths was changed after seed 0 of the large icu-sepsis log had given 0.85998.
"""

import functools
import logging
import os
import tempfile
from typing import Any

import zoo_core
import zoo_lab
from benchmarks.logs import LOGS
from benchmarks.results import NOT_APPLICABLE, Case, _logs, _trials, share
from zoo_core import Policy

TITLE = "Advice from a log"
QUIET: dict[str, Any] = {"track": False, "diagnose": False, "jobs": 1}
BUS = {"episode": "bus", "time": "month", "obs": ["miles"], "action": "decision", "cost": "cost"}


def advised(seed: int, dataset: object, **options: Any) -> tuple[dict[str, Any], bool, Policy]:
    """The verdict, whether to keep today's decisions, and the saved policy."""
    logging.getLogger("zoo").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as out:
        run = zoo_lab.advise(dataset, seed=seed, out=out, **QUIET, **options)
        return run.estimates["off-policy"], run.estimates["advice"]["keep"], run.policy


@functools.cache
def simulated(name: str, seed: int) -> dict[str, float]:
    """What became of one log."""
    simulator = LOGS[name]
    log = simulator.log(seed)
    found, keep, policy = advised(seed, log, columns=simulator.columns, gamma=simulator.gamma)

    def gain(steps: int) -> float:
        if keep:
            return 0.0
        return simulator.value(simulator.rule(policy), steps) - simulator.value(None, steps)

    better, far = found["verdict"] == "better", round(3 / (1 - simulator.gamma))
    return {
        "gain": gain(simulator.rows),
        "called better": better,
        "wrongly better": better and gain(min(found["whole_horizon"], far)) <= 1e-9,
        "sound": name == "fleet" and (keep or _renews(policy, 1)),
    }


def _renews(policy: Policy, unit: float) -> bool:
    """Miles are in thousands, times `unit`."""
    miles = [unit * each for each in (5, 50, 330, 400)]
    return list(policy.predict({"miles": miles})) == ["keep", "keep", "replace", "replace"]


@functools.cache
def bus(_: str, seed: int) -> dict[str, float]:
    """The log is not in this repository."""
    if "ZOO_BUS_LOG" not in os.environ:
        return dict.fromkeys(("sound", "called better"), NOT_APPLICABLE)
    found, keep, policy = advised(seed, os.environ["ZOO_BUS_LOG"], columns=BUS, gamma=0.9999)
    return {"sound": keep or _renews(policy, 1000), "called better": found["verdict"] == "better"}


@functools.cache
def sepsis(episodes: int, seed: int) -> dict[str, float]:
    """Where the advice is to keep, the policy imitates the clinicians."""
    found, _, policy = advised(seed, _logs.clinicians(episodes, seed), gamma=1.0)
    value = zoo_core.evaluate(policy, _logs.SEPSIS, episodes=1)["value"]
    return {"value": value, "called better": found["verdict"] == "better"}


@functools.cache
def real(name: str, seed: int) -> dict[str, float]:
    """It has to be told that the trial's one row is the whole episode."""
    trial = _trials.TRIALS[name]
    columns = {"obs": trial.observed, "action": trial.action, "reward": trial.reward}
    found, _, _ = advised(seed, trial.table(), columns=columns | {"ends": "terminated"})
    low, high = found["gain_interval"]
    better = found["verdict"] == "better"
    return {"gain": found["gain"], "margin": (high - low) / 2, "called better": better}


def case(name: str, measure: str, seeds: int, source: Any = simulated, **goal: Any) -> Case:
    """One measure of a log. Counts over seeds share a row."""
    about = {"algorithm": "advise", "problem": name} | goal.pop("about", {})
    if measure in ("called better", "wrongly better", "sound"):
        goal.setdefault("statistic", sum)
    key = measure.removeprefix("estimated ")
    return Case(
        **about, measure=measure, function=lambda seed: source(name, seed)[key], seeds=seeds, **goal
    )


def helps(name: str, seeds: int, gain: float | None, better: int | None = None) -> list[Case]:
    """Where some policy does gain: at least `gain` as a median, and called so this often."""
    return [
        case(name, "gain", seeds, at_least=gain),
        case(name, "called better", seeds, at_least=better),
        case(name, "wrongly better", seeds, at_most=seeds // 20),
    ]


def patients(episodes: int, seeds: int, **goal: Any) -> list[Case]:
    """Rows for icu-sepsis."""
    about = {"conditions": f"{episodes:,} episodes"}

    def source(_: str, seed: int) -> dict[str, float]:
        return sepsis(episodes, seed)

    return [
        case(_logs.SEPSIS, "value", seeds, source, about=about, statistic=min, **goal),
        case(_logs.SEPSIS, "called better", seeds, source, about=about),
    ]


CASES = [
    *helps("retention", 5, 0.9 * 96.3, 5),
    *helps("trial", 20, 0.9 * 33.24, 18),
    *helps("mailing", 20, 0.9 * 0.533, 18),
    *helps("coupons", 20, None),
    *helps("hidden", 40, 0),
    *helps("habit", 40, 0),
    case("placebo", "wrongly better", 40, at_most=2),
    *patients(2000, 5, at_least=0.775),
    *patients(200_000, 3, at_least=0.86),
    case("fleet", "sound", 3, at_least=3),
    case("fleet", "called better", 3),
    case("bus", "sound", 3, bus, statistic=share, at_least=1),
    case("bus", "called better", 3, bus, statistic=share),
    *(
        case(name, measure, 5, source, about={"algorithm": algorithm})
        for name in _trials.TRIALS
        for algorithm, source in (("advise", real), ("baseline", _trials.doubly_robust))
        for measure in ("estimated gain", "margin", "called better")
    ),
]
