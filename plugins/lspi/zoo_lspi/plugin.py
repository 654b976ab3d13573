"""What zoo-lspi offers to the registry."""

from zoo_core.plugin import Algorithm, Budget, hookimpl

ALGORITHMS = [
    Algorithm(
        "lstd",
        "zoo_lspi.lstd:LSTD",
        "The values of a given policy, by one linear solve: least-squares TD(λ), for V or Q",
        family="lspi",
        access={
            "online": Budget(steps=100_000),
            "generative": Budget(steps=100_000),
            "model": Budget(iterations=1),
            "dataset": Budget(iterations=1),
        },
        goal="prediction",
        quick={"steps": 3000, "samples": 500},
    ),
    Algorithm(
        "lspi",
        "zoo_lspi.lspi:LSPI",
        "Least-squares policy iteration: linear Q, no step size, every sample reused",
        family="lspi",
        access={
            "generative": Budget(steps=50_000, iterations=200),
            "online": Budget(steps=50_000),
            "dataset": Budget(iterations=200),
            "model": Budget(iterations=100),
        },
        presets={
            "pendulum-balance": {
                "access": "online",
                "episodes": 1000,
                "rounds": 1,
                "n_envs": 1,
                "inertia": 0,
            },
        },
        quick={"steps": 1200, "samples": 300},
        reserve=True,
        iterates="policies",
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The least-squares family."""
    return ALGORITHMS
