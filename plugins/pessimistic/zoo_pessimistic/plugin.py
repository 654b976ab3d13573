"""What zoo-pessimistic offers to the registry."""

from typing import Any

from zoo_core.plugin import Algorithm, Budget, Kind, hookimpl

PLANNING: dict[str, Any] = {
    "family": "pessimistic",
    "access": {"dataset": Budget(iterations=1000)},
}
NEURAL: dict[str, Any] = {
    "family": "pessimistic",
    "access": {"dataset": Budget(iterations=40)},
    "devices": ("cpu", "cuda"),
    "quick": {
        "hidden": [16],
        "batch_size": 32,
        "updates": 25,
        "iterations": 12,
        "learning_rate": 0.02,
    },
}

ALGORITHMS = [
    Algorithm(
        "vi-lcb",
        "zoo_pessimistic.vi_lcb:VILCB",
        "Value iteration on a log's counts, with a penalty on what was rarely tried",
        observations="finite",
        **PLANNING,
    ),
    Algorithm(
        "pevi",
        "zoo_pessimistic.pevi:PEVI",
        "Linear fitted value iteration, with a penalty on what lies outside the log's features",
        **PLANNING,
    ),
    Algorithm(
        "spibb",
        "zoo_pessimistic.spibb:SPIBB",
        "Improves on the logged policy only where the log has enough evidence",
        observations="finite",
        **PLANNING,
    ),
    Algorithm(
        "cql",
        "zoo_pessimistic.cql:CQL",
        "Q-learning that pushes down the values of actions that the log lacks",
        actions=("discrete", "continuous"),
        **NEURAL,
    ),
    Algorithm(
        "iql",
        "zoo_pessimistic.iql:IQL",
        "Learns values from logged actions alone, and clones the better ones",
        actions=("discrete", "continuous"),
        **NEURAL,
    ),
    Algorithm(
        "td3-bc",
        "zoo_pessimistic.td3_bc:TD3BC",
        "A deterministic actor that climbs its critics while held near the logged actions",
        actions=("continuous",),
        **NEURAL,
    ),
    Algorithm(
        "bc",
        "zoo_pessimistic.bc:BC",
        "Copies the logged actions: the baseline for learning from a log",
        actions=("discrete", "multi-discrete", "continuous"),
        goal="imitation",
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
