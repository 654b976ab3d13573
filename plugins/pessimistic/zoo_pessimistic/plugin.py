"""What zoo-pessimistic offers to the registry."""

from zoo_core.plugin import Algorithm, Budget, Kind, hookimpl

ALGORITHMS = [
    Algorithm(
        "vi-lcb",
        "zoo_pessimistic.vi_lcb:VILCB",
        "Value iteration on a log's counts, with a penalty on what was rarely tried",
        family="pessimistic",
        access={"dataset": Budget(iterations=1000)},
        observations="finite",
    ),
    Algorithm(
        "pevi",
        "zoo_pessimistic.pevi:PEVI",
        "Linear fitted value iteration, with a penalty on what lies outside the log's features",
        family="pessimistic",
        access={"dataset": Budget(iterations=1000)},
    ),
    Algorithm(
        "spibb",
        "zoo_pessimistic.spibb:SPIBB",
        "Improves on the logged policy only where the log has enough evidence",
        family="pessimistic",
        access={"dataset": Budget(iterations=1000)},
        observations="finite",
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
