"""What zoo-value offers to the registry."""

from functools import partial

from zoo_core.plugin import ANY_ACTIONS, Algorithm, Budget, Kind, hookimpl

value_based = partial(Algorithm, family="value")
prediction = partial(
    value_based,
    access={"online": Budget(100_000), "dataset": Budget(iterations=50)},
    actions=ANY_ACTIONS,
    goal="prediction",
    quick={"steps": 4000, "n_envs": 2, "rollout_steps": 100, "behaviour": "uniform"},
)
control = partial(
    value_based, access={"online": Budget(200_000)}, quick={"steps": 1500, "rollout_steps": 100}
)
# Sutton and Barto's step sizes, times the 5 that is every φ·φ of this problem.
BAIRD = {"trace_decay": 0, "anneal": False, "n_envs": 1, "rollout_steps": 500, "steps": 20_000}
MOUNTAIN_CAR = {
    "features": "tiles",
    "epsilon": 0,
    "exploration_share": 0,
    "trace_decay": 0.9,
    "steps": 100_000,
}

ALGORITHMS = [
    value_based(
        "value-iteration",
        "zoo_value.value_iteration:ValueIteration",
        "Bellman backups on a known model, until the policy is provably near the best",
        access={"model": Budget(iterations=100_000)},
        observations="finite",
    ),
    value_based(
        "policy-iteration",
        "zoo_value.policy_iteration:PolicyIteration",
        "Exact evaluation and greedy improvement on a known model",
        access={"model": Budget(iterations=10_000)},
        observations="finite",
    ),
    value_based(
        "fqi",
        "zoo_value.fqi:FQI",
        "Fitted Q-iteration: Bellman backups through any regressor",
        iterates="values",
        reserve=True,
        access={
            "generative": Budget(iterations=10_000),
            "online": Budget(50_000),
            "dataset": Budget(iterations=10_000),
        },
        presets={"pendulum-balance": {"episodes": 1000}},
        quick={"steps": 600, "backups": 4, "regressor": "ridge"},
    ),
    value_based(
        "api",
        "zoo_value.api:API",
        "Approximate policy iteration: regress on returns, then step greedily",
        access={
            "model": Budget(iterations=100),
            "generative": Budget(iterations=20),
            "online": Budget(200_000),
        },
        presets={name: {"distribution": "visited"} for name in ("garnet", "pendulum-balance")},
        quick={"steps": 6000, "samples": 200, "horizon": 20, "regressor": "ridge"},
    ),
    prediction(
        "td",
        "zoo_value.td:TD",
        "TD(λ): the values of a given policy, with linear features",
        presets={"baird": BAIRD | {"learning_rate": 0.05}},
    ),
    prediction("gtd", "zoo_value.gtd:GTD", "The original gradient TD: stable off-policy, and slow"),
    prediction(
        "gtd2",
        "zoo_value.gtd2:GTD2",
        "Gradient TD: prediction that stays stable off-policy",
        quick=prediction.keywords["quick"] | {"steps": 10_000},
    ),
    prediction(
        "tdc",
        "zoo_value.tdc:TDC",
        "TD with a gradient correction: stable off-policy, and quicker than gtd2",
    ),
    control("q-learning", "zoo_value.q_learning:QLearning", "Q(λ) with a table or linear features"),
    control(
        "sarsa",
        "zoo_value.sarsa:Sarsa",
        "Sarsa(λ): on-policy control with a table or linear features",
        presets={"MountainCar-v0": MOUNTAIN_CAR, "mountain-car": MOUNTAIN_CAR},
    ),
    control(
        "gq",
        "zoo_value.gq:GQ",
        "Greedy-GQ: Q-learning with a gradient correction, for linear features",
    ),
    value_based(
        "dqn",
        "zoo_value.dqn:DQN",
        "Deep Q-learning with replay, double Q, n-step returns and dueling heads",
        reserve=True,
        access={"online": Budget(100_000), "dataset": Budget(iterations=300)},
        devices=("cpu", "cuda"),
        quick={
            "steps": 1500,
            "iterations": 30,
            "hidden": [16],
            "learning_rate": 0.01,
            "rollout_steps": 50,
            "updates": 20,
            "target_interval": 8,
            "batch_size": 32,
        },
    ),
    value_based(
        "pqn",
        "zoo_value.pqn:PQN",
        "Q(λ) on parallel environments, with LayerNorm in place of replay and a target network",
        access={"online": Budget(300_000)},
        devices=("cpu", "cuda"),
        memory=True,
        quick={
            "steps": 2000,
            "hidden": [16],
            "learning_rate": 0.01,
            "n_envs": 4,
            "rollout_steps": 16,
            "batch_size": 32,
        },
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The value-based family."""
    return ALGORITHMS


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """The critics of fqi, and of dqn with quantiles."""
    return [
        Kind("truncated", "zoo_value.truncated:Truncated"),
        Kind("quantile-critic", "zoo_value.quantile_critic:QuantileCritic"),
    ]
