"""Returns are means over 30 episodes, with the policy taking its most probable action. The CartPole
rows have no preset. The defaults were
chosen on CartPole, Pendulum, Acrobot and FrozenLake, with other seeds. Pendulum's return depends
much on the start, so it is scored on 100 episodes. The defaults of `crossq` were chosen on
Hopper and Walker2d, with other seeds. Its published figures are means of ten seeds on the v4
tasks, with critics 2,048 wide.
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


def locomotion(problem: str, published: str) -> Case:
    """`crossq` with the defaults."""
    options = {"steps": 100_000, "eval_episodes": 30}
    conditions = "100k steps, no preset"
    return Case("crossq", problem, conditions, options, seeds=3, at_least=2000, published=published)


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
    locomotion("Hopper-v5", "2,764; SAC 1,103"),
    locomotion("Walker2d-v5", "3,914; SAC 690"),
    *(variant("actor-critic", "critic", c) for c in ("q", "advantage", "compatible", "natural")),
    variant("actor-critic", "behaviour", "uniform"),
    variant("reinforce", "baseline", False),
]
