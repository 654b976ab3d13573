"""`ppo` learns Hopper-v5 until the episodes of its last three rollouts average 1,200. With its
whole budget it reaches about 3,600. That run gives both logs, which are kept in zoo's cache folder:

- **medium**: 100,000 steps of that policy, which samples its actions.
- **medium-replay**: the 176,128 steps that it had learned from.

Every seed learns from the whole of the same log. Returns are means of 10 episodes, and depend
mostly on whether the hopper falls. d3rlpy 2.8.1 has its own defaults and the scalers of its scripts
for D4RL, and updates for 45 CPU-seconds, or 12 for `bc`. Ours have their default settings, and
fewer iterations than the default, so that they take less time than that. Our defaults were tuned on
the logs of another run. Two were changed after a failure on this medium log, which is therefore no
fresh test of them: `iql`'s sharpness is at most 1, and `td3-bc` has LayerNorm and a lower boldness.

These runs are far short of the papers' million updates, and the logs are smaller than D4RL's. They
show what each library does in under a minute, and not the best that it can do. d3rlpy's script for
ReBRAC also adds LayerNorm and sets the penalties for each log, which its defaults do not.
"""

import functools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import zoo_core
from benchmarks.results import Case
from benchmarks.results._learned_logs import MEDIUM, REPLAY, learned_log
from benchmarks.results._peer import d3rlpy

TITLE = "Learning from logs of Hopper"
HOPPER, EPISODES, SEEDS = "Hopper-v5", 10, 3
MEASURED = Path(__file__).parent / "measured" / "pessimistic_hopper.json"
SECONDS = {"bc": 12, "iql": 45, "td3-bc": 45, "rebrac": 45}
ITERATIONS = {
    MEDIUM: {"bc": 30, "iql": 25, "td3-bc": 19, "rebrac": 16},
    REPLAY: {"bc": 17, "iql": 14, "td3-bc": 11, "rebrac": 9},
}


@functools.cache
def ours(algorithm: str, kind: str, seed: int) -> dict[str, float]:
    """Every measure of one run."""
    log, measures = learned_log(HOPPER, kind, 0), dict[str, float]()

    class Clock:
        def zoo_run_started(self) -> None:
            self.start = time.process_time()

        def zoo_run_progress(self, training: Any) -> None:
            measures["CPU seconds"] = round(time.process_time() - self.start)
            measures["updates"] = training.source.iterations * training.learner.updates

    options: dict[str, Any] = {"track": False, "diagnose": False, "evaluations": 0, "holdout": 0}
    options |= {"dataset": log, "iterations": ITERATIONS[kind][algorithm], "listeners": [Clock()]}
    with tempfile.TemporaryDirectory() as folder:
        options |= {"seed": seed, "eval_episodes": EPISODES, "out": Path(folder)}
        earned = zoo_core.train(algorithm, HOPPER, **options).result["return_mean"]
    return measures | {"return": earned}


@functools.cache
def theirs(algorithm: str, kind: str) -> list[dict[str, float]]:
    """Those of d3rlpy, for each seed."""
    settings = {"seconds": SECONDS[algorithm], "episodes": EPISODES}
    return d3rlpy(algorithm, HOPPER, settings, [learned_log(HOPPER, kind, 0)] * SEEDS)


def case(algorithm: str, kind: str, measure: str, **limits: Any) -> Case:
    """A row for `ours`."""

    def function(seed: int) -> float:
        return ours(algorithm, kind, seed)[measure]

    return Case(algorithm, HOPPER, kind, {}, measure, function, SEEDS, **limits)


def peer(algorithm: str, kind: str, measure: str) -> Case:
    """A row for d3rlpy."""

    def function(seed: int) -> float:
        return theirs(algorithm, kind)[seed][measure]

    return Case(algorithm, HOPPER, f"{kind}, **d3rlpy**", {}, measure, function, SEEDS)


def rival(algorithm: str, kind: str) -> float:
    """The best stored median that it must match: d3rlpy's, and for `rebrac` also two of ours."""
    ours_too = ("td3-bc", "iql") if algorithm == "rebrac" else ()
    cases = [peer(algorithm, kind, "return"), *(case(name, kind, "return") for name in ours_too)]
    stored = json.loads(MEASURED.read_text())
    return round(max(statistics.median(stored.get(each.name, [0])) for each in cases))


def rows(kind: str) -> list[Case]:
    """The returns on one log, and then what they cost."""

    def logged(_: int) -> float:
        return float(learned_log(HOPPER, kind, 0).returns().mean())

    return [
        Case("log", HOPPER, f"{kind}, its own episodes", {}, "return", logged, seeds=1),
        *(
            each
            for name in SECONDS
            for each in (
                case(name, kind, "return", at_least=rival(name, kind)),
                peer(name, kind, "return"),
            )
        ),
        *(
            case(name, kind, "CPU seconds", statistic=max, at_most=SECONDS[name])
            for name in SECONDS
        ),
        *(side(name, kind, "updates") for name in SECONDS for side in (case, peer)),
    ]


CASES = [*rows(MEDIUM), *rows(REPLAY)]
