"""On the chains, the loss is the exact optimal value minus the policy's, from a uniform start: 0
means the best action in every state. The pendulum's score is the mean length of 100 episodes of at
most 3,000 steps. The Boyan error is the largest distance of a weight from (-24, -16, -8, 0).

The paper's method has `inertia=0`; its CartPole row shows why that is the default only for tables
and the paper's own problems. On LunarLander random play earns -171, and a policy that always lands
earns over 200.
"""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import zoo_core
from benchmarks.results import Case

TITLE = "LSTD and LSPI"
BOYAN_WEIGHTS = (-24, -16, -8, 0)


def second_lowest(numbers: Sequence[float]) -> float:
    """What all seeds but one reach."""
    return sorted(numbers)[min(1, len(numbers) - 1)]


second_lowest.__name__ = "second lowest"  # As the table prints it.


def _train(algorithm: str, problem: str, seed: int, **options: Any) -> tuple[Any, Any]:
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
        run = zoo_core.train(algorithm, problem, seed=seed, out=folder, **quiet, **options)
        return run.result, zoo_core.load_policy(run)


def loss(problem: str, **options: Any) -> Callable[[int], float]:
    """How far the policy's exact value is below the optimum."""

    def measure(seed: int) -> float:
        result, _ = _train("lspi", problem, seed, **options)
        return round(float(result["optimal_value"] - result["value"]), 9)

    return measure


def boyan_error(**options: Any) -> Callable[[int], float]:
    """The largest error of a weight."""

    def measure(seed: int) -> float:
        _, policy = _train("lstd", "boyan-chain", seed, **options)
        return float(abs(policy.critic.function.weights[:, 0] - BOYAN_WEIGHTS).max())

    return measure


FEW = {"eval_episodes": 20}
CUBIC = {"features": {"kind": "polynomial", "degree": 3}, "inertia": 0}
CASES = [
    *(
        Case(
            "lspi",
            "chain-walk",
            f"{states} states, 5,000 random samples, degree {degree}",
            measure="loss",
            function=loss("chain-walk", mdp_args={"states": states}, steps=5000, inertia=0),
            seeds=20,
            statistic=statistics.median,
            at_most=0,
            published="optimal",
        )
        for states, degree in ((4, 2), (20, 4))
    ),
    Case(
        "lspi",
        "pendulum-balance",
        "1,000 random episodes",
        {"eval_episodes": 1},
        "balanced_steps",
        seeds=20,
        statistic=statistics.mean,
        at_least=2850,
        published="about 2,850",
    ),
    Case("lspi", "CartPole-v1", "50k steps", FEW, statistic=min, at_least=475),
    Case("lspi", "CartPole-v1", "50k steps, cubic features, inertia=0", FEW | CUBIC),
    Case("lspi", "Acrobot-v1", "50k steps", FEW, seeds=3),
    Case("lspi", "LunarLander-v3", "50k steps", FEW, seeds=10, statistic=min, at_least=-171),
    Case("lspi", "Taxi-v4", "50k samples", measure="loss", function=loss("Taxi-v4"), at_most=0),
    Case(
        "lstd",
        "boyan-chain",
        "100k steps",
        measure="weight error",
        function=boyan_error(),
        at_most=0.2,
    ),
    Case(
        "lstd",
        "boyan-chain",
        "from the model",
        measure="weight error",
        function=boyan_error(access="model"),
        seeds=1,
        at_most=0.01,
    ),
]
