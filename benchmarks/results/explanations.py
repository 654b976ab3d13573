"""Each seed simulates a log (`benchmarks/logs/`), from which `fqi-lcb` learns with its defaults.

- *Gain kept* is the true gain of the report's tree over the recorded steps, as a share of the full
  policy's.
- *Covered* counts the logs where the 90% interval of the tree's own gain holds the truth.
- *Influence of causes* is the share of all columns' influence that lies on the true causes.
- *Limit used* is the true share of the limited action, in 4,000 new episodes under the limited
  policy, over its limit. A policy that makes its action less needed stays well below 1.

The methods were not developed on coupons.
"""

import functools
import logging
import tempfile
from pathlib import Path

import zoo_core
from benchmarks.logs import LOGS
from benchmarks.results import NOT_APPLICABLE, Case, share
from zoo_core.columns import Columns
from zoo_lab import explain
from zoo_lab.limits import limit_policy

TITLE = "Trees of rules, and limits"
PROBLEMS = {
    "retention": ("engagement tickets habit plan segment do_not_call", "upsell", 0.1, 3),
    "ward": ("severity frailty", "strong", 0.3, 5),
    "coupons": ("idle_days area", "coupon", 0.1, 20),
}
"""The true causes, an action, its limit, and the number of seeds."""


@functools.cache
def outcomes(name: str, seed: int) -> dict[str, float]:
    """Of one log."""
    simulator, (causes, action, limit, _) = LOGS[name], PROBLEMS[name]
    log, columns = simulator.log(seed), simulator.columns
    logging.getLogger("zoo").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        options = {"gamma": simulator.gamma, "track": False, "diagnose": False, "seed": seed}
        run = zoo_core.train("fqi-lcb", dataset=log, columns=columns, out=Path(scratch), **options)
        found, policy = explain(run, log), run.policy
        tree = zoo_core.load_policy(found["tree"]["policy"])
    estimate = found["tree"]["estimate"]
    steps, (low, high) = estimate["horizon"], estimate["gain_interval"]
    logged = simulator.value(None, steps)
    own, full = (simulator.value(simulator.rule(each), steps) - logged for each in (tree, policy))
    influences = {each["name"]: each["influence"] for each in found["columns"]}
    data = zoo_core.load_dataset(log, Columns(**columns), policy.spaces)
    limited = simulator.rule(limit_policy(policy, data, {action: limit}))
    taken = simulator.log(seed + 1000, 4000, limited)["action"] == action
    return {
        "gain kept": own / full,
        "covered": low <= own <= high if estimate["reliable"] else NOT_APPLICABLE,
        "influence of causes": sum(map(influences.__getitem__, causes.split()))
        / (sum(influences.values()) or 1),
        "limit used": taken.mean() / limit,
    }


def case(name: str, measure: str, **goal: object) -> Case:
    """A row."""
    _, action, limit, seeds = PROBLEMS[name]
    conditions = f"{action}={limit:.0%}" * (measure == "limit used")
    return Case(
        *("fqi-lcb", name, conditions),
        measure=measure,
        function=lambda seed: outcomes(name, seed)[measure],
        seeds=seeds,
        **goal,  # type: ignore[arg-type]
    )


CASES = [
    each
    for name in PROBLEMS
    for each in (
        case(name, "gain kept", at_least=0.9),
        case(name, "influence of causes", at_least=0.7),
        case(name, "limit used", at_most=1),
        case(name, "covered", statistic=share, at_least=0.6),
    )
]
