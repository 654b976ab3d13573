"""What zoo-conservative offers to the registry."""

from functools import partial

from zoo_core.plugin import ANY_ACTIONS, Algorithm, Budget, Kind, hookimpl

ONLINE, MODEL = Budget(steps=300_000), Budget(iterations=200)
neural = partial(
    Algorithm,
    family="conservative",
    access={"online": ONLINE},
    actions=(*ANY_ACTIONS, "mixed"),
    devices=("cpu", "cuda"),
)
QUICK = {"hidden": [16], "n_envs": 4, "rollout_steps": 32, "epochs": 4, "learning_rate": 0.02}
QUICK_NATURAL = QUICK | {"steps": 2500, "kl_radius": 0.05, "cg_iterations": 5}
LANDER = {"gamma": 0.999, "epochs": 5}
HOPPER = {"steps": 500_000, "gamma": 0.995, "initial_std": 0.6}

ALGORITHMS = [
    Algorithm(
        "cpi",
        "zoo_conservative.cpi:CPI",
        "Policy iteration that mixes in only a share of each greedy policy",
        family="conservative",
        access={"model": MODEL, "online": ONLINE},
        by_access={"model": {"alpha": "search"}},
        presets={
            "FrozenLake-v1": {
                "steps": 500_000,
                "alpha": 0.3,
                "rollout_steps": 256,
                "epsilon": 0.35,
                "gae_lambda": 0.3,
                "sweeps": 10,
            }
        },
        quick={
            "n_envs": 8,
            "rollout_steps": 16,
            "alpha": 0.5,
            "sweeps": 2,
            "steps": 1500,
            "iterations": 20,
        },
    ),
    neural(
        "npg",
        "zoo_conservative.npg:NPG",
        "Steps along the natural gradient, with their length set by a KL radius",
        access={"online": ONLINE, "model": MODEL},
        quick=QUICK_NATURAL | {"iterations": 24},
    ),
    neural(
        "trpo",
        "zoo_conservative.trpo:TRPO",
        "Natural-gradient steps that a line search keeps inside a KL radius",
        access={
            "online": ONLINE,
            "generative": Budget(iterations=60),
            "model": Budget(iterations=2000),
        },
        presets={
            "LunarLander-v3": LANDER
            | {"steps": 600_000, "gae_lambda": 0.97, "n_envs": 32, "rollout_steps": 64},
            "Hopper-v5": HOPPER
            | {"gae_lambda": 0.97, "n_envs": 8, "rollout_steps": 256, "damping": 0.05, "epochs": 5},
        },
        quick=QUICK_NATURAL
        | {"samples": 12, "horizon": 5, "distribution": "uniform", "tv_penalty": 1.0},
    ),
    neural(
        "ppo",
        "zoo_conservative.ppo:PPO",
        "Epochs of gradient steps on a clipped or KL-penalised surrogate",
        memory=True,
        presets={
            # With a longer horizon, it often settles for standing still.
            "Hopper-v5": HOPPER
            | {"steps": 1_000_000, "learning_rate": 5e-4, "gamma": 0.99, "gae_lambda": 0.98},
        },
        quick=QUICK | {"steps": 2500},
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The conservative family."""
    return ALGORITHMS


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """CPI's policy, where it is not a table."""
    return [Kind("mixture", "zoo_conservative.mixture:Mixture")]
