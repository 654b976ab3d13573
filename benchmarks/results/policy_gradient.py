"""Each number is the mean return of the final policy, which takes its likeliest action, over 30
fresh episodes. No earlier checkpoint is picked. The CartPole rows have no preset. `sac`'s preset
for Pendulum narrows the networks to 64-64. The defaults were chosen on CartPole, Pendulum, Acrobot
and FrozenLake, with other seeds. Pendulum's return depends much on the start, so `sac` is scored
on 100 episodes. Published figures are single runs of RL Baselines3 Zoo, tuned for each problem.
"""

from benchmarks.results import Case

TITLE = "Policy gradients"


def _case(algorithm: str, problem: str, steps: int, goal: float | None = None, **more) -> Case:
    options = {"steps": steps, "eval_episodes": 30} | more.pop("options", {})
    conditions = ", ".join([f"{steps // 1000}k steps", *more.pop("conditions", [])])
    return Case(algorithm, problem, conditions, options, at_least=goal, **more)


def _variant(algorithm: str, name: str, value: object) -> Case:
    conditions = [f"`{name}={str(value).lower()}`"]
    return _case(
        algorithm, "CartPole-v1", 100_000, options={name: value}, conditions=conditions, seeds=3
    )


CASES = [
    _case("cem", "CartPole-v1", 500_000, 475),
    _case("finite-difference", "CartPole-v1", 500_000, 475),
    _case("sac", "Pendulum-v1", 20_000, -170, options={"eval_episodes": 100}, published="-157"),
    _case("a2c", "CartPole-v1", 500_000, 475, published="500"),
    _case("reinforce", "CartPole-v1", 500_000, 475),
    _case("actor-critic", "CartPole-v1", 500_000, 475),
    *(_variant("actor-critic", "critic", c) for c in ("q", "advantage", "compatible", "natural")),
    _variant("actor-critic", "behaviour", "uniform"),
    _variant("reinforce", "baseline", False),
]
