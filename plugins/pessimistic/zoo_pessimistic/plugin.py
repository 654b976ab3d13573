"""What zoo-pessimistic offers to the registry."""

from zoo_core.plugin import Algorithm, Budget, hookimpl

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
