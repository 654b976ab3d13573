"""What zoo-pessimistic offers to the registry."""

from typing import Any

from zoo_core.plugin import Algorithm, Budget, Kind, hookimpl

TABULAR: dict[str, Any] = {
    "family": "pessimistic",
    "access": {"dataset": Budget(iterations=1000)},
    "observations": "finite",
}
NEURAL: dict[str, Any] = {
    "family": "pessimistic",
    "access": {"dataset": Budget(iterations=40)},
    "devices": ("cpu", "cuda"),
}
QUICK = {"hidden": [16], "batch_size": 32, "updates": 12, "iterations": 12, "learning_rate": 0.03}

ALGORITHMS = [
    Algorithm(
        "vi-lcb",
        "zoo_pessimistic.vi_lcb:VILCB",
        "Value iteration on a log's counts, with a penalty on what was rarely tried",
        **TABULAR,
    ),
    Algorithm(
        "pevi",
        "zoo_pessimistic.pevi:PEVI",
        "Linear fitted value iteration, with a penalty on what lies outside the log's features",
        family="pessimistic",
        access={"dataset": Budget(iterations=100_000)},
    ),
    Algorithm(
        "spibb",
        "zoo_pessimistic.spibb:SPIBB",
        "Improves on the logged policy only where the log has enough evidence",
        **TABULAR,
    ),
    Algorithm(
        "cql",
        "zoo_pessimistic.cql:CQL",
        "Q-learning that pushes down the values of actions that the log lacks",
        actions=("discrete", "continuous"),
        quick=QUICK | {"tau": 0.3},
        **NEURAL,
    ),
    Algorithm(
        "iql",
        "zoo_pessimistic.iql:IQL",
        "Learns values from logged actions alone, and clones the better ones",
        actions=("discrete", "continuous"),
        quick=QUICK | {"tau": 0.3, "expectile": 0.9, "sharpness": 5.0},
        **NEURAL,
    ),
    Algorithm(
        "td3-bc",
        "zoo_pessimistic.td3_bc:TD3BC",
        "A deterministic actor that maximises its critics while held near the logged actions",
        actions=("continuous",),
        quick=QUICK | {"tau": 0.3},
        **NEURAL,
    ),
    Algorithm(
        "bc",
        "zoo_pessimistic.bc:BC",
        "Copies the logged actions: the baseline for learning from a log",
        actions=("discrete", "multi-discrete", "continuous"),
        goal="imitation",
        quick=QUICK,
        **NEURAL,
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The pessimistic family."""
    return ALGORITHMS


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """The pieces of PEVI's policies."""
    return [
        Kind("lower-bound", "zoo_pessimistic.ellipsoids:LowerBound"),
        Kind("clock", "zoo_pessimistic.stages:Clock"),
        Kind("staged", "zoo_pessimistic.stages:Staged"),
    ]
