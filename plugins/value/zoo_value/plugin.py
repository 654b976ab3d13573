"""What zoo-value offers to the registry."""

from zoo_core.plugin import Algorithm, Budget, hookimpl

ALGORITHMS = [
    Algorithm(
        "value-iteration",
        "zoo_value.value_iteration:ValueIteration",
        "Bellman backups on a known model, until the policy is provably near the best",
        family="value",
        access={"model": Budget(iterations=100_000)},
        observations="finite",
    ),
    Algorithm(
        "policy-iteration",
        "zoo_value.policy_iteration:PolicyIteration",
        "Exact evaluation and greedy improvement on a known model",
        family="value",
        access={"model": Budget(iterations=10_000)},
        observations="finite",
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The value-based family."""
    return ALGORITHMS
