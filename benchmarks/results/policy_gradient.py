"""Returns are means over 30 episodes, with the policy taking its most probable action. The CartPole
rows have no preset. The defaults were
chosen on CartPole, Pendulum, Acrobot and FrozenLake, with other seeds. Pendulum's return depends
much on the start, so `sac` and `td3` are scored on 100 episodes.
"""

from benchmarks.results import Case

TITLE = "Policy gradients"


def cartpole(algorithm: str, published: str = "") -> Case:
    """With the defaults."""
    options = {"steps": 500_000, "eval_episodes": 30}
    return Case(algorithm, "CartPole-v1", "500k steps", options, at_least=475, published=published)


def variant(algorithm: str, name: str, value: object) -> Case:
    """With one setting changed, and a shorter budget."""
    conditions = f"100k steps, `{name}={str(value).lower()}`"
    options = {"steps": 100_000, "eval_episodes": 30, name: value}
    return Case(algorithm, "CartPole-v1", conditions, options, seeds=3)


CASES = [
    cartpole("reinforce"),
    cartpole("actor-critic"),
    cartpole("a2c", published="500"),
    cartpole("finite-difference"),
    cartpole("cem"),
    Case(
        "sac",
        "Pendulum-v1",
        "20k steps, 64-64, batches of 256, `tau=0.005`",
        {"steps": 20_000, "eval_episodes": 100, "hidden": [64, 64], "batch_size": 256, "tau": 5e-3},
        at_least=-170,
        published="-157",
    ),
    Case(
        "td3",
        "Pendulum-v1",
        "20k steps, no preset",
        {"steps": 20_000, "eval_episodes": 100},
        at_least=-200,
    ),
    *(variant("actor-critic", "critic", c) for c in ("q", "advantage", "compatible", "natural")),
    variant("actor-critic", "behaviour", "uniform"),
    variant("reinforce", "baseline", False),
]
