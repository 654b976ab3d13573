"""A run with "no preset" has the settings that your own environment would get.

The garnet rows run up to 100 exact iterations on each of 30 garnets, with six random features.
On FrozenLake, `cpi` learns from samples; the value is exact, and the optimum is 0.542.

On the plateau, exact `npg` and the exact plain gradient start from a policy that spends the
stated share of its time in the poorer state. The plain gradient moves a table of logits, with
the constant step size that gives its first step the same KL as `npg`'s, whose radius is 0.01. A
method has left the plateau once it earns 1.5 a step. The plain gradient is stopped after 5,000
steps, so a ratio above 500 is a lower bound.
"""

import functools
import math
import statistics
from typing import Any

import numpy as np

from benchmarks.results import Case
from zoo_core import load_mdp
from zoo_core.arrays import log_softmax
from zoo_core.exact import PolicyEvaluation
from zoo_core.runs import make_plan

TITLE = "Conservative methods"
GARNETS = 30
PATIENCE = 5000


def exact_learner(algorithm: str, mdp: str, **options: Any) -> Any:
    """A learner on the model, to be stepped by hand."""
    plan = make_plan({"algorithm": algorithm, "mdp": mdp, "access": "model", **options})
    return plan.make_learner(plan.make_source())


@functools.cache
def garnet_steps(alpha: float | None, garnet: int) -> list[Any]:
    """The metrics of each iteration."""
    given = {} if alpha is None else {"alpha": alpha}
    learner = exact_learner("cpi", "garnet", mdp_args={"seed": garnet}, **given)
    return [learner.step() for _ in range(100) if not learner.converged]


def worst_drop(alpha: float | None, garnet: int) -> float:
    """The most value that one step loses."""
    return max(0.0, *(-step["realised_improvement"] for step in garnet_steps(alpha, garnet)))


def final_loss(alpha: float | None, garnet: int) -> float:
    """The optimal value less the last policy's."""
    mdp: Any = load_mdp("garnet", {"seed": garnet})
    return float(mdp.optimal_value(mdp.discount) - garnet_steps(alpha, garnet)[-1]["exact_value"])


def share_of_apis_drop(_: int) -> float:
    """The ratio of the two means."""
    careful, greedy = (sum(worst_drop(a, garnet) for garnet in range(GARNETS)) for a in (0.1, 1))
    return careful / greedy


def plateau_ratio(share: float, _: int) -> float:
    """The plain gradient's steps to leave the plateau, over the natural gradient's."""
    npg = exact_learner("npg", "plateau", hidden=[], kl_radius=0.01, mdp_args={"share": share})
    npg.start_from(npg.source.policy("start"))
    model, discount = npg.source.model, npg.source.discount
    threshold, logits, now = 1.5 / (1 - discount), npg.agent.distribution(), npg.agent.evaluation()
    steps = [npg.step()]
    while steps[-1]["exact_value"] < threshold and len(steps) < PATIENCE:
        steps.append(npg.step())
    # g F g is the variance of g over the actions of each state.
    centred = now.logit_gradient - (now.policy * now.logit_gradient).sum(axis=1, keepdims=True)
    size = math.sqrt(2 * steps[0]["kl"] / (now.pair_distribution * centred**2).sum())
    taken = 0
    while now.value < threshold and taken < PATIENCE:
        logits = log_softmax(logits + size * now.logit_gradient)
        now, taken = PolicyEvaluation(model, np.exp(logits), discount), taken + 1
    return taken / len(steps)


def control(algorithm: str, problem: str, steps: int, presets: bool, **rest: Any) -> Case:
    """The return after a budget of steps."""
    conditions = f"{steps // 1000:,}k steps" + ("" if presets else ", no preset")
    return Case(algorithm, problem, conditions, {"steps": steps, "presets": presets}, **rest)


CASES = [
    *(
        Case(
            "cpi",
            "garnet",
            f"exact, {name}",
            measure=measure,
            function=functools.partial(function, alpha),
            seeds=GARNETS,
            statistic=statistics.mean,
        )
        for measure, function in (("worst drop", worst_drop), ("final loss", final_loss))
        for alpha, name in ((1, "α = 1 (API)"), (0.1, "α = 0.1"), (None, "default settings"))
    ),
    Case(
        "cpi",
        "garnet",
        "exact, α = 0.1",
        measure="worst drop over API's",
        function=share_of_apis_drop,
        seeds=1,
        at_most=0.1,
    ),
    Case(
        "cpi",
        "FrozenLake-v1",
        "300k steps, no preset",
        {"access": "online", "eval_episodes": 1, "presets": False},
        measure="value",
    ),
    Case(
        "cpi",
        "FrozenLake-v1",
        "500k steps",
        {"access": "online", "eval_episodes": 1},
        measure="value",
        at_least=0.9 * 0.542026,
    ),
    *(
        Case(
            "npg",
            "plateau",
            f"exact, share {share}",
            measure="times sooner than the plain gradient",
            function=functools.partial(plateau_ratio, share),
            seeds=1,
            at_least=threshold,
        )
        for share, threshold in ((0.8, None), (0.9, 100))
    ),
    control("npg", "CartPole-v1", 100_000, False, at_least=475),
    control("npg", "InvertedPendulum-v5", 150_000, False, at_least=950, statistic=min),
    control("trpo", "CartPole-v1", 100_000, False, at_least=475, published="500 (100k)"),
    control("trpo", "Acrobot-v1", 150_000, False, at_least=-90, published="-83.1 (100k)"),
    control("trpo", "Pendulum-v1", 150_000, False, at_least=-200, published="-175 (100k)"),
    control("trpo", "LunarLander-v3", 600_000, True, at_least=200, published="133 (200k)"),
    control("trpo", "Hopper-v5", 500_000, True, at_least=2000, published="3,618 (1M)", seeds=3),
    control(
        "ppo",
        "CartPole-v1",
        100_000,
        False,
        at_least=475,
        published="500 (100k)",
        seeds=20,
        statistic=min,
    ),
    control("ppo", "CartPole-v1", 300_000, False, at_least=475, seeds=20, statistic=min),
    control("ppo", "MountainCarContinuous-v0", 100_000, False, at_least=80, statistic=min),
    control("ppo", "Acrobot-v1", 150_000, False, at_least=-90, published="-73.5 (1M)"),
    control("ppo", "Pendulum-v1", 150_000, False, at_least=-200, published="-172 (100k)"),
    control("ppo", "LunarLander-v3", 400_000, False, at_least=200, published="242 (1M)"),
    control("ppo", "Hopper-v5", 1_000_000, True, at_least=2000, published="2,410 (1M)", seeds=3),
]
