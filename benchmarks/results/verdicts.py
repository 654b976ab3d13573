"""Each seed simulates a log (`benchmarks/logs/`). `pevi` learns from it with its defaults, and is
judged on the held-out fifth. A fixed rule is judged on every episode. *Wrongly better* counts the
verdicts of better for a policy that truly is not. *Covered* counts the logs where the gain's 90%
interval holds the true gain, among those where it is marked reliable. *Constant better* counts
those where the best constant action is named and called better.

- **retention**: 10,000 customers for 24 months, five masked offers, and 32 columns with gaps.
- **clean**: 5,000 customers for 12 months, with true propensities. A discount never pays.
- **hidden, drift, habit**: the same, where it seems to pay because of an unlogged signal, the
  calendar, or a cost that comes later.
- **fleet**: 2,000 engines for 100 months, with γ = 0.999. Never replacing is cheapest within the
  records, and only there.
- **loans**: 5,000 single decisions, with Pareto losses.
- **mailing, trial**: randomised trials of 64,000 and 2,000 people, with no propensity column.
- **ward**: 12,000 stays, with 40 columns and no propensities. Fluids go to those who will recover.
- **prices**: 1,500 shops for 26 weeks, with real-valued prices. A cut sells what later weeks would.

The method was not developed on ward or prices. `pevi` weights by the logged propensities, so its
policies on hidden and drift truly are better. Where no interval is reliable, *Covered* is 0 of 0.
"""

import functools
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import zoo_core
from benchmarks.logs import LOGS
from benchmarks.logs.simulator import Rule
from benchmarks.results import NOT_APPLICABLE, Case, share

TITLE = "Verdicts on realistic logs"
RULES: dict[str, Rule] = {
    "always discount": lambda rows: "discount",
    "never replace": lambda rows: "keep",
    "always lend": lambda rows: "lend",
    "always fluids": lambda rows: "fluids",
    "the drug if severe": lambda rows: np.where(rows["severity"] > 0, "strong", "wait"),
    "a price cut": lambda rows: 8.5,
    "a price that follows demand": lambda rows: 10.5 + 0.5 * rows["demand"],
}
BEST_CONSTANTS = {"mailing": "tools", "trial": "b"}


@functools.cache
def true_value(name: str, rule: Rule | None, steps: int) -> float:
    """Steps with less than a thousandth of the discount are left out."""
    simulator = LOGS[name]
    return simulator.value(rule, min(steps, int(np.log(1e-3) / np.log(simulator.gamma))))


def judged(name: str, policy: str, seed: int) -> tuple[dict[str, Any], Rule]:
    """The estimates, and the policy as a rule."""
    simulator = LOGS[name]
    given = {"dataset": simulator.log(seed), "columns": simulator.columns, "gamma": simulator.gamma}
    logging.getLogger("zoo").setLevel(logging.ERROR)
    if rule := RULES.get(policy):
        result = zoo_core.evaluate(lambda row: np.asarray(rule(row)).item(), seed=seed, **given)
        return result["estimates"]["off-policy"], rule
    with tempfile.TemporaryDirectory() as out:
        run = zoo_core.train(policy, seed=seed, track=False, diagnose=False, out=Path(out), **given)
        return run.result["estimates"]["off-policy"], simulator.rule(run.load_policy())


@functools.cache
def outcomes(name: str, policy: str, seed: int) -> dict[str, float]:
    """What became of one log."""
    found, rule = judged(name, policy, seed)

    def gain(steps: int) -> float:
        return true_value(name, rule, steps) - true_value(name, None, steps)

    (low, high), better = found["gain_interval"], found["verdict"] == "better"
    far = round(3 / (1 - LOGS[name].gamma))  # Enough for the sign.
    constant = found["constant"] or {}
    return {
        "called better": better,
        "wrongly better": better and gain(min(found["whole_horizon"], far)) <= 0,
        "covered": low <= gain(found["horizon"]) <= high if found["reliable"] else NOT_APPLICABLE,
        "constant better": constant.get("action") == BEST_CONSTANTS.get(name)
        and constant.get("verdict") == "better",
    }


def count(measure: str, name: str, policy: str) -> Callable[[int], float]:
    """One of the outcomes, by seed."""
    return lambda seed: outcomes(name, policy, seed)[measure]


def cases(name: str, policy: str, seeds: int, better: int | None = None) -> list[Case]:
    """A row. `better` is how often it has to be called so."""
    goals: dict[str, dict[str, Any]] = {
        "called better": {"statistic": sum, "at_least": better},
        "wrongly better": {"statistic": sum, "at_most": seeds // 20},
        "covered": {"statistic": share, "at_least": 0.8 if name == "retention" else 0.85},
    }
    if name in BEST_CONSTANTS:
        goals["constant better"] = {"statistic": sum, "at_least": 0.9 * seeds}
    about = ("zoo eval", name, policy) if policy in RULES else (policy, name, "")
    return [
        Case(*about, measure=measure, function=count(measure, name, policy), seeds=seeds, **goal)
        for measure, goal in goals.items()
    ]


CASES = [
    *cases("retention", "pevi", 10, better=9),
    *cases("clean", "pevi", 40, better=36),
    *(case for name in ("hidden", "drift", "habit", "loans") for case in cases(name, "pevi", 40)),
    *cases("fleet", "pevi", 5),
    *cases("mailing", "pevi", 40),
    *cases("trial", "pevi", 40),
    *(case for name in ("hidden", "drift", "habit") for case in cases(name, "always discount", 40)),
    *cases("loans", "always lend", 40),
    *cases("fleet", "never replace", 5),
    *cases("ward", "always fluids", 40),
    *cases("ward", "the drug if severe", 40, better=36),
    *cases("prices", "a price cut", 40),
    *cases("prices", "a price that follows demand", 40, better=36),
]
