"""Each seed draws a new log, of which the learner sees the usual 80% of episodes. An *estimate* is
the learner's own value of the log's start states.

- **icu-sepsis**: episodes of the clinicians, whose value is 0.7818; the optimum is 0.8751. Values
  are exact probabilities of survival in the model. `penalty=0` is planning without pessimism.
- **Narrow CartPole**: 10 episodes of an expert with 5% random actions. The pole never falls, so
  the log says nothing of failure, and `fqi` finds every action perfect. *Overestimate* is the
  estimate over the true discounted return.
- **Mixed CartPole**: 245 episodes of a novice and 5 of the expert, both with 30% random actions.
- **Mixed Pendulum**: 60 random episodes and 20 of a noisy swing-up controller.
- **retention, hidden, trial, mailing**: the simulated tables of `benchmarks/logs`. *Gain* is the
  true discounted return less the logged policy's, over the length of a record. `retention` has 32
  columns and masks, `hidden` an unlogged cause, and in the two trials one arm is best for all.

Returns are means of 30 episodes. d3rlpy 2.8.1 learns from the same files with our defaults for
the networks (128-128), batch (128), updates (4,000), step size and its schedule, target rate and
action samples, on standardised observations and, for Pendulum, standardised rewards. It keeps
its own weights for the penalties, with CQL's held fixed, and has no IQL for discrete actions.
Our defaults were tuned on other draws of logs like these, and d3rlpy's were not. So few updates
are far below its usual budget: its rows show what it does on this one, and not the best it can
do. Its environment is made in the folder that `ZOO_PEERS` names, by default `.nox/peers`.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import zoo_core
from benchmarks.logs import LOGS as TABLES
from benchmarks.results import Case
from benchmarks.results import _logs as logs
from benchmarks.results._peer import d3rlpy, write
from zoo_core import Dataset
from zoo_core.envs.rollouts import play
from zoo_core.runs import Config

TITLE = "Learning from logs"
EPISODES, UPDATES, NEURAL_SEEDS = 30, 4000, 3
FEW, MANY = "2,000 episodes", "200,000 episodes"
NARROW, MIXED, SWINGS = "narrow log", "mixed log", "mixed log of swings"
LOGS: dict[str, tuple[str, Callable[[int], Dataset]]] = {
    FEW: (logs.SEPSIS, functools.partial(logs.clinicians, 2000)),
    MANY: (logs.SEPSIS, functools.partial(logs.clinicians, 200_000)),
    NARROW: (logs.CARTPOLE, logs.narrow_cartpole),
    MIXED: (logs.CARTPOLE, logs.mixed_cartpole),
    SWINGS: (logs.PENDULUM, logs.mixed_pendulum),
}


@functools.lru_cache(5)
def training_log(log: str, seed: int) -> Dataset:
    """The episodes that a default run learns from."""
    whole = LOGS[log][1](seed)
    return whole.select(~whole.held_out(Config().holdout))


@functools.cache
def ours(algorithm: str, log: str, seed: int, **settings: Any) -> dict[str, float]:
    """Every measure of one run."""
    mdp, data = zoo_core.load_mdp(LOGS[log][0]), training_log(log, seed)
    quiet = {"track": False, "diagnose": False, "evaluations": 0, "holdout": 0}
    with tempfile.TemporaryDirectory() as folder:
        given = write(data, Path(folder, "log.npz")) if log in (MIXED, SWINGS) else data
        options = {"dataset": given, "seed": seed, "eval_episodes": EPISODES, **quiet, **settings}
        run = zoo_core.train(algorithm, mdp, out=Path(folder, "run"), **options)
        policy, result = zoo_core.load_policy(run.path), run.result
    measures = {"return": result["return_mean"], "value": result["value"]}
    if policy.critic is not None:
        starts = data.transitions.observations[data.starts]
        measures["estimate"] = float(policy.critic.v(starts).mean())
    if log == NARROW and policy.critic is not None:
        lengths = play(policy, mdp, np.random.default_rng(seed), 5).lengths
        truth = np.mean((1 - mdp.discount**lengths) / (1 - mdp.discount))
        measures["overestimate"] = measures["estimate"] / truth
    return measures


@functools.cache
def theirs(algorithm: str, log: str) -> list[float]:
    """d3rlpy's return for each seed."""
    from zoo_pessimistic.cql import CQLSettings
    from zoo_pessimistic.offline import LEARNING_RATE

    settings = CQLSettings(learning_rate=LEARNING_RATE).plain() | {
        "updates": UPDATES,
        "episodes": EPISODES,
    }
    given = [training_log(log, seed) for seed in range(NEURAL_SEEDS)]
    return [each["return"] for each in d3rlpy(algorithm, LOGS[log][0], settings, given)]


def case(
    algorithm: str, log: str, measure: str, settings: dict[str, Any] | None = None, **limits: Any
) -> Case:
    """A row for `ours`."""
    settings = settings or {}
    conditions = ", ".join([log, *(f"`{name}={value}`" for name, value in settings.items())])
    return Case(
        algorithm,
        LOGS[log][0],
        conditions,
        measure=measure,
        function=lambda seed: ours(algorithm, log, seed, **settings)[measure],
        seeds=5 if log in (FEW, MANY) else NEURAL_SEEDS,
        **limits,
    )


def beside(name: str, log: str, function: Callable[[int], float], label: str) -> Case:
    """A row of returns that are not ours."""
    conditions = f"{log}, {label}"
    return Case(name, LOGS[log][0], conditions, {}, "return", function, NEURAL_SEEDS)


def behaviour(log: str) -> Case:
    """The mean return in the log."""
    return beside(
        "log", log, lambda seed: training_log(log, seed).returns().mean(), "its own episodes"
    )


def peer(algorithm: str, log: str) -> Case:
    """A row for d3rlpy."""
    return beside(algorithm, log, lambda seed: theirs(algorithm, log)[seed], "**d3rlpy**")


def gain(algorithm: str, table: str, **limits: Any) -> Case:
    """A row for a simulated table."""
    simulator = TABLES[table]

    def measure(seed: int) -> float:
        options = {"track": False, "diagnose": False, "seed": seed, "gamma": simulator.gamma}
        options |= {"dataset": simulator.log(seed), "columns": simulator.columns}
        with tempfile.TemporaryDirectory() as folder:
            run = zoo_core.train(algorithm, out=Path(folder, "run"), **options)
            rule = simulator.rule(zoo_core.load_policy(run.path))
        return simulator.value(rule, simulator.rows) - simulator.value(None, simulator.rows)

    conditions = f"{simulator.episodes:,} episodes"
    return Case(algorithm, table, conditions, measure="gain", function=measure, **limits)


UNPENALISED, COUNT = {"penalty": 0}, {"bound": "count"}
CASES = [
    case("vi-lcb", FEW, "value", statistic=min, at_least=0.775),
    case("spibb", FEW, "value", statistic=min, at_least=0.775),
    case("vi-lcb", FEW, "value", UNPENALISED, statistic=min),
    case("vi-lcb", MANY, "value", statistic=min, at_least=0.84),
    case("vi-lcb", MANY, "estimate"),
    case("vi-lcb", MANY, "value", COUNT),
    case("vi-lcb", MANY, "value", UNPENALISED),
    case("vi-lcb", MANY, "estimate", UNPENALISED),
    case("spibb", MANY, "value"),
    case("fqi-lcb", FEW, "value", statistic=min, at_least=0.775),
    case("fqi-lcb", MANY, "value"),
    *(gain("fqi-lcb", table, at_least=0) for table in ("retention", "hidden", "trial", "mailing")),
    *(gain(name, table, at_least=0) for name in ("cql", "iql") for table in ("retention", "trial")),
    behaviour(NARROW),
    case("fqi", NARROW, "return"),
    case("fqi", NARROW, "overestimate"),
    *(case(name, NARROW, "return", at_least=500) for name in ("pevi", "cql", "iql")),
    behaviour(MIXED),
    *(case(name, MIXED, "return") for name in ("bc", "pevi", "cql", "iql")),
    *(peer(name, MIXED) for name in ("bc", "cql")),
    behaviour(SWINGS),
    *(case(name, SWINGS, "return") for name in ("bc", "cql", "iql", "td3-bc", "rebrac")),
    *(peer(name, SWINGS) for name in ("bc", "iql", "td3-bc", "cql")),
]
