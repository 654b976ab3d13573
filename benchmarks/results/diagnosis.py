"""Each row counts the runs in which [the diagnosis](diagnosis.md) raised any finding.

The first rows are known faults, and the rest healthy runs. On garnets each seed is another MDP,
with six random features. An API run that settles on a poor policy without oscillating is not
flagged; its loss is in the report. The thresholds were set with these problems in view, so the
counts may be worse on others.
"""

import tempfile
from typing import Any

import zoo_core
import zoo_data
from benchmarks.results import Case

TITLE = "Diagnosis"


def flagged(algorithm: str, mdp: str, seed: int, **options: Any) -> bool:
    """Whether a run with the shipped settings gets a finding."""
    if mdp == "garnet":
        options["mdp_args"] = {"seed": seed}
    if episodes := options.pop("episodes", None):
        log = zoo_data.collect(mdp, episodes=episodes, policy="clinicians", seed=seed)
        options |= {"dataset": log, "holdout": 0}
    with tempfile.TemporaryDirectory() as scratch:
        quiet = {"track": False, "evaluations": 0, "out": scratch}
        try:
            zoo_core.train(algorithm, mdp, seed=seed, **quiet, **options)
        except zoo_core.RunFailed as error:
            if error.run is None:
                raise
        return bool(zoo_core.Run(scratch).diagnosis["flags"])


def case(
    algorithm: str, mdp: str, conditions: str, least: int | None = None, **options: Any
) -> Case:
    """Ten seeds, of which `least` must be flagged; or else, one at most."""
    return Case(
        algorithm,
        mdp,
        conditions,
        measure="runs flagged",
        function=lambda seed: flagged(algorithm, mdp, seed, **options),
        seeds=10,
        statistic=sum,
        at_least=least,
        at_most=None if least else 1,
    )


CASES = [
    case("api", "garnet", "poor features", least=8),
    case("td", "baird", "off-policy", least=10),
    case("fqi", "icu-sepsis", "2,000 logged episodes", least=10, episodes=2000),
    case("cpi", "garnet", "poor features"),
    case("cpi", "FrozenLake-v1", "from samples", access="online"),
    case("ppo", "CartPole-v1", "100k steps", steps=100_000),
    case("value-iteration", "garnet", ""),
]
