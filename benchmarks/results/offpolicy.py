"""Each seed simulates a log and evaluates two policies on it: a deterministic one that is really
better than the logged policy, and one that is really a little worse. *Covered* counts the logs on
which the recommended estimator's 90% interval holds the better policy's true value over the
recorded steps, whether or not the verdict relied on it.

`garnet` is a new random MDP for each seed (10 states, 3 actions), with exact values. Its log takes
the best action with probability 0.6, and its worse policy with 0.57. `machines` is the tutorial's
fleet, with a numeric observation and no logged propensities. Its true values are means over
2.4 million simulated steps. Short episodes test the doubly robust estimator. In long ones the
importance weights collapse, which leaves fitted Q evaluation.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.results import Case
from zoo_core import Dataset, Policy, TabularMDP, exact, load_mdp
from zoo_core.functions import Table
from zoo_core.policies import ProbabilityPolicy
from zoo_data import collect
from zoo_data.example import Habit, Machines
from zoo_lab.offpolicy import appraise

TITLE = "Off-policy evaluation"
DISCOUNT = 0.95
Trial = tuple[Dataset, Policy, float, Policy]
"""A log, the better policy and its true value, and the worse policy."""


def garnet(seed: int, episodes: int, steps: int) -> Trial:
    """A log with propensities."""
    sizes = {"states": 10, "actions": 3, "successors": 3, "max_episode_steps": steps}
    mdp = load_mdp("garnet", sizes | {"seed": seed})
    assert isinstance(mdp, TabularMDP)
    best = exact.optimal_policy(mdp.model, DISCOUNT)
    tables = [share * best + (1 - share) * (1 - best) / 2 for share in (1.0, 0.6, 0.57)]
    truths = []
    for table in tables:
        values = np.zeros(mdp.model.n_states)
        for _ in range(steps):
            values = (table * mdp.model.backup(values, DISCOUNT)).sum(axis=1)
        truths.append(float(mdp.model.initial @ values))
    assert truths == sorted(truths, reverse=True)
    better, logged, worse = (
        ProbabilityPolicy(mdp.spaces, Table(mdp.spaces.observations, table)) for table in tables
    )
    return collect(mdp, episodes=episodes, policy=logged, seed=seed), better, truths[0], worse


@functools.cache
def fleet(steps: int) -> tuple[Machines, Policy, float, Policy]:
    """The MDP, the better policy and its true value, and the worse policy."""
    mdp = Machines()
    mdp.max_episode_steps = steps
    better, worse = Habit(mdp.spaces, 3.0, 1e6), Habit(mdp.spaces, 5.2, 0.8)
    truths = [
        float(collect(mdp, 2_400_000, policy=policy, seed=10**6).returns(DISCOUNT).mean())
        for policy in (better, "crews", worse)
    ]
    assert truths == sorted(truths, reverse=True)
    return mdp, better, truths[0], worse


def machines(seed: int, episodes: int, steps: int) -> Trial:
    """A log without propensities."""
    mdp, *policies = fleet(steps)
    log = collect(mdp, episodes=episodes, policy="crews", seed=seed)
    return replace(log, transitions=replace(log.transitions, propensities=None)), *policies


@functools.cache
def outcomes(make: Callable[..., Trial], episodes: int, steps: int, seed: int) -> dict[str, bool]:
    """What became of one log."""
    log, better, truth, worse = make(seed, episodes, steps)
    good, bad = (appraise(p, log, DISCOUNT, np.random.default_rng(seed)) for p in (better, worse))
    low, high = good.estimate.interval()
    return {
        "covered": low <= truth <= high,
        "worse called better": bad.verdict == "better",
        "better called better": good.verdict == "better",
    }


def count(measure: str, *setting: object) -> Callable[[int], float]:
    """One of the outcomes, by seed."""
    return lambda seed: outcomes(*setting, seed)[measure]


SETTINGS = [(garnet, 1000, 4), (garnet, 50, 200), (machines, 500, 4), (machines, 100, 60)]
GOALS = {
    "covered": {"at_least": 85},
    "worse called better": {"at_most": 5},
    "better called better": {},
}
CASES = [
    Case(
        "zoo eval",
        make.__name__,
        f"{episodes:,} episodes of {steps} steps",
        measure=measure,
        function=count(measure, make, episodes, steps),
        seeds=100,
        statistic=sum,
        **goal,
    )
    for make, episodes, steps in SETTINGS
    for measure, goal in GOALS.items()
]
