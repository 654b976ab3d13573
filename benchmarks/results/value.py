"""`dqn` has no preset: one set of defaults serves all three environments. A value is exact, at
gamma 0.99.

On Baird's counterexample the error is computed from the model, and starts at 8.2. The gradient
methods have their default settings there. The random episodes of car-on-the-hill are the paper's
experiment: 50 trees for each action, fitted 50 times.
"""

import tempfile
from functools import partial

import numpy as np

import zoo_core
from benchmarks.results import Case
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
