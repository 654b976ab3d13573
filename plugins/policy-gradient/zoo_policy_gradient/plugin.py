"""What zoo-policy-gradient offers to the registry."""

from functools import partial

from zoo_core.plugin import ANY_ACTIONS, Algorithm, Budget, hookimpl

online = partial(
    Algorithm,
    family="policy-gradient",
    access={"online": Budget(500_000)},
    actions=(*ANY_ACTIONS, "mixed"),
)
neural = partial(online, devices=("cpu", "cuda"))
black_box = partial(online, bootstraps=False)
QUICK = {"hidden": [16], "learning_rate": 0.03, "critic_learning_rate": 0.03}

ALGORITHMS = [
    neural(
        "reinforce",
        "zoo_policy_gradient.reinforce:Reinforce",
        "The policy gradient from whole episodes, with or without a learned baseline",
        quick=QUICK | {"steps": 2500, "rollout_steps": 8},
    ),
    neural(
        "actor-critic",
        "zoo_policy_gradient.actor_critic:ActorCritic",
        "An update after every step, with one of five critics, on or off its own policy",
        quick=QUICK | {"steps": 900, "n_envs": 4, "learning_rate": 0.01},
    ),
    neural(
        "a2c",
        "zoo_policy_gradient.a2c:A2C",
        "The batched advantage actor-critic: one gradient step on each short rollout",
        quick={"steps": 2000, "hidden": [16], "n_envs": 8, "rollout_steps": 4}
        | {"learning_rate": 0.02, "critic_learning_rate": 0.02},
    ),
    neural(
        "sac",
        "zoo_policy_gradient.sac:SAC",
        "Soft actor-critic: continuous control from few samples, with a learned temperature",
        access={"online": Budget(100_000)},
        actions=("continuous",),
        quick={"steps": 500, "hidden": [16], "batch_size": 32, "warmup_steps": 100}
        | {"learning_rate": 0.01, "tau": 0.1},
    ),
    neural(
        "crossq",
        "zoo_policy_gradient.crossq:CrossQ",
        "SAC with batch renormalisation in place of target networks",
        access={"online": Budget(100_000)},
        actions=("continuous",),
        quick={"steps": 500, "hidden": [16], "critic_hidden": [16], "batch_size": 32}
        | {"warmup_steps": 100, "learning_rate": 0.01, "renorm_warmup": 10},
    ),
    neural(
        "td3",
        "zoo_policy_gradient.td3:TD3",
        "A deterministic actor and twin critics: continuous control from few samples",
        access={"online": Budget(100_000)},
        actions=("continuous",),
        quick={"steps": 1200, "hidden": [16], "batch_size": 32, "warmup_steps": 300}
        | {"learning_rate": 0.003, "tau": 0.2, "noise": 0.6},
    ),
    black_box(
        "finite-difference",
        "zoo_policy_gradient.finite_difference:FiniteDifference",
        "Black-box ascent: the gradient from the returns of perturbed weights",
        quick={"steps": 2000, "directions": 4, "rollout_steps": 10, "noise": 1, "learning_rate": 1},
    ),
    black_box(
        "cem",
        "zoo_policy_gradient.cem:CEM",
        "Black-box search: refit a Gaussian over weights to the candidates that score best",
        quick={"steps": 2000, "population": 16, "rollout_steps": 10},
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The policy-gradient family."""
    return ALGORITHMS
