"""What zoo-conservative offers to the registry."""

from zoo_core.plugin import ANY_ACTIONS, Algorithm, Budget, hookimpl

QUICK = {"hidden": [16], "n_envs": 4, "rollout_steps": 32, "epochs": 4, "steps": 3000}

ALGORITHMS = [
    Algorithm(
        "trpo",
        "zoo_conservative.trpo:TRPO",
        "Natural-gradient steps that a line search keeps inside a KL radius",
        family="conservative",
        access={"online": Budget(steps=300_000)},
        actions=ANY_ACTIONS,
        devices=("cpu", "cuda"),
        quick=QUICK | {"kl_radius": 0.05, "learning_rate": 0.02},
    ),
    Algorithm(
        "ppo",
        "zoo_conservative.ppo:PPO",
        "Epochs of gradient steps on a clipped or KL-penalised surrogate",
        family="conservative",
        access={"online": Budget(steps=300_000)},
        actions=ANY_ACTIONS,
        devices=("cpu", "cuda"),
        quick=QUICK | {"learning_rate": 0.02},
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The conservative family."""
    return ALGORITHMS
