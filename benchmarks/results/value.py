"""`dqn` and `pqn` have no preset. `pqn`'s defaults were chosen on CartPole, Breakout and
RepeatPrevious, with other seeds. A value is exact, at gamma 0.99.

Blind Cliffwalk is a chain of 14 states, whose log holds every sequence of actions: one step in
32,766 pays. The best action's value is 0.88 to 1, and the other's 0. `routes` pays a step after
the choice among [three routes](algorithms/dqn.md#quantiles-and-risk). The best mean is 6, and
the best CVaRs are 2 and 1.

On Baird's counterexample the error is computed from the model, and starts at 8.2. The gradient
methods have their default settings there. The random episodes of car-on-the-hill are the paper's
experiment: 50 trees for each action, fitted 50 times.
"""

import tempfile
from functools import partial
from typing import Any

import numpy as np

import zoo_core
from benchmarks.results import Case
from benchmarks.results._value_problems import cliffwalk_error, worst_quarters
from zoo_core.errors import Diverged

TITLE = "Value-based methods"


def on_baird(algorithm: str, seed: int) -> zoo_core.Policy:
    """The policy of a plain run, with its critic."""
    with tempfile.TemporaryDirectory() as scratch:
        run = zoo_core.train(
            algorithm, "baird", seed=seed, out=scratch, track=False, diagnose=False
        )
        return zoo_core.load_policy(run.path)


def steps_to_diverge(seed: int) -> float:
    """When `td` is stopped; infinite if it is not."""
    try:
        on_baird("td", seed)
    except Diverged as error:
        return float(error.run.result["steps"]) if error.run else np.nan
    return np.inf


def projected_error(algorithm: str, seed: int) -> float:
    """The features span all values, and the target policy always moves to the last state."""
    policy = on_baird(algorithm, seed)
    assert policy.critic is not None
    values = policy.critic.v(policy.spaces.observations.rows())
    return float(np.sqrt(np.mean((0.99 * values[-1] - values) ** 2)))


def shown(options: dict[str, Any]) -> str:
    """Settings, as they are typed."""
    return "".join(f", `{name}={str(value).lower()}`" for name, value in options.items())


def routes(quarters: int, options: dict[str, Any], at_least: float | None = None) -> Case:
    """Judged by the mean of the worst `quarters` of its returns."""
    measure = "mean" if quarters == 4 else f"CVaR at {quarters / 4}"
    function = partial(worst_quarters, quarters, options)
    conditions = "5k steps" + shown(options)
    return Case("dqn", "routes", conditions, {}, measure, function, 3, min, at_least)


def popgym(task: str, at_least: float | None = None, **options: Any) -> Case:
    """`pqn` with its default budget."""
    conditions, mdp = "300k steps" + shown(options), f"popgym:popgym-{task}-v0"
    options |= {"mdp": mdp}
    return Case("pqn", f"POPGym {task}", conditions, options, seeds=3, at_least=at_least)


PRIORITISED: dict[str, Any] = {"prioritised": True}
QUANTILES: dict[str, Any] = {"quantiles": 32}
FEW = {"eval_episodes": 20}
CASES = [
    Case("dqn", "CartPole-v1", "100k steps", at_least=475, published="500 (50k)"),
    Case("dqn", "Acrobot-v1", "100k steps", at_least=-90, published="-76.6 (100k)"),
    Case(
        "dqn",
        "LunarLander-v3",
        "300k steps",
        {"steps": 300_000},
        at_least=200,
        published="154 (100k)",
    ),
    *(
        Case(
            "dqn",
            "LunarLander-v3",
            "300k steps" + shown(each),
            each | {"steps": 300_000},
            seeds=3,
            at_least=200,
        )
        for each in (PRIORITISED, QUANTILES)
    ),
    *(
        Case(
            "dqn",
            "Blind Cliffwalk",
            "50 iterations" + shown(each),
            measure="RMS error of Q",
            function=partial(cliffwalk_error, 14, each | {"iterations": 50}),
            at_most=0.1 if each else None,
        )
        for each in ({}, PRIORITISED)
    ),
    routes(1, {}),
    routes(1, QUANTILES | {"cvar_level": 0.25}, at_least=1),
    routes(2, QUANTILES | {"cvar_level": 0.5}, at_least=2),
    routes(4, QUANTILES, at_least=6),
    Case("pqn", "CartPole-v1", "300k steps", seeds=3, at_least=475),
    Case(
        "pqn",
        "CartPole-v1",
        "1.2M steps, 256 in a batch",
        {"mdp_args": {"num_envs": 256}},
        seeds=3,
        at_least=475,
    ),
    Case("pqn", "Acrobot-v1", "300k steps", seeds=3, at_least=-100),
    Case("pqn", "LunarLander-v3", "300k steps", seeds=3),
    Case("pqn", "MinAtar/Breakout-v1", "1M steps", {"steps": 1_000_000}, seeds=3, at_least=15),
    popgym("RepeatPreviousEasy", 0.9, memory="gru"),
    popgym("RepeatPreviousEasy"),
    popgym("PositionOnlyCartPoleEasy", 0.9, memory="gru"),
    popgym("PositionOnlyCartPoleEasy"),
    Case(
        "fqi",
        "car-on-the-hill",
        "1,000 random episodes",
        {
            "episodes": 1000,
            "backups": 50,
            "regressor": {"kind": "extra-trees", "trees": 50, "leaf_size": 1},
        },
        measure="grid_score",
        seeds=3,
        at_least=0.25,
        published="0.29",
    ),
    Case(
        "fqi",
        "car-on-the-hill",
        "20,000 uniform states, no preset",
        {"presets": False},
        measure="grid_score",
        seeds=3,
    ),
    Case(
        "q-learning",
        "Taxi-v4",
        "200k steps; optimum 6.327",
        measure="value",
        seeds=3,
        at_least=6.201,
    ),
    Case(
        "q-learning",
        "CliffWalking-v1",
        "200k steps; optimum -12.25",
        measure="value",
        seeds=3,
        at_least=-12.49,
    ),
    Case("fqi", "CartPole-v1", "50k steps", FEW, seeds=10, statistic=min, at_least=475),
    Case("fqi", "LunarLander-v3", "50k steps", FEW, seeds=3),
    Case("api", "CartPole-v1", "200k steps", FEW, statistic=min, at_least=475),
    Case(
        "api",
        "FrozenLake-v1",
        "online; optimum 0.542",
        {"access": "online"},
        measure="value",
        statistic=min,
        at_least=0.45,
    ),
    Case(
        "api",
        "FrozenLake-v1",
        "generative; optimum 0.542",
        {"access": "generative"},
        measure="value",
        at_least=0.5,
    ),
    Case("sarsa", "MountainCar-v0", "100k steps, tiles", seeds=3, at_least=-120),
    Case(
        "td",
        "baird",
        measure="steps until stopped as diverged",
        function=steps_to_diverge,
        seeds=3,
        at_most=20_000,
    ),
    *(
        Case(
            name,
            "baird",
            "100k steps",
            measure="projected Bellman error",
            function=partial(projected_error, name),
            statistic=max,
            at_most=0.05,
        )
        for name in ("gtd", "gtd2", "tdc")
    ),
]
