"""Problems with exact answers, that need prioritised replay or quantiles."""

import tempfile
from typing import Any

import numpy as np

import zoo_core
from zoo_core import Dataset, TabularMDP, Transitions
from zoo_core.model import Model

QUIET = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1, "progress": False}
ROUTES = np.array([[1.0, 1, 1, 1], [-2, 6, 6, 6], [-8, -8, 20, 20]])
"""Four equally likely payments of each route."""


def blind_cliffwalk(length: int, seed: int) -> tuple[TabularMDP, Dataset]:
    """Schaul et al. (2016): one action goes on and the other ends, and only the last step pays.

    The log holds every sequence of actions once.
    """
    right = np.random.default_rng(seed).integers(2, size=length)
    pairs = np.arange(2 * length)
    states, onward = pairs // 2, pairs % 2 == right[pairs // 2]
    won = onward & (states == length - 1)
    going = onward & ~won
    model = Model(
        length, 2, pairs, np.ones(2 * length), states + going, 1.0 * won, ~going, np.eye(length)[0]
    )
    mdp, sequences = TabularMDP(model), np.arange(2**length)[:, None] >> np.arange(length) & 1
    taken = 2 * np.arange(length) + sequences
    taken = taken[np.cumsum(~going[taken], axis=1) - ~going[taken] == 0]
    rows, ends = mdp.spaces.observations.rows(), ~going[taken]
    now, then = rows[taken // 2], rows[model.next_state[taken]]
    steps = Transitions(now, taken % 2, model.reward[taken], then, ends, np.zeros_like(ends))
    return mdp, Dataset(steps, mdp.spaces)


def cliffwalk_error(length: int, options: dict[str, Any], seed: int) -> float:
    """The root mean square error of the Q that `dqn` learns from that log."""
    mdp, log = blind_cliffwalk(length, seed)
    with tempfile.TemporaryDirectory() as scratch:
        zoo_core.train(
            "dqn", mdp, dataset=log, holdout=0, seed=seed, out=scratch, **QUIET, **options
        )
        critic = zoo_core.load_policy(scratch).critic
    assert critic is not None
    best = mdp.model.backup(mdp.discount ** np.arange(length)[::-1], mdp.discount)
    return float(
        np.sqrt(np.mean((critic.action_values(mdp.spaces.observations.rows()) - best) ** 2))
    )


def routes() -> TabularMDP:
    """The first step chooses one of three routes, and the second pays for it."""
    p, r = np.zeros((8, 3, 8)), np.zeros((8, 3, 8))
    p[0, :, 1:4], p[1:, :, 4:] = np.eye(3), 0.25
    r[1:4, :, 4:] = ROUTES[:, None]
    return TabularMDP(Model.from_arrays(p, r, np.eye(8)[0], np.arange(8) >= 4))


def worst_quarters(quarters: int, options: dict[str, Any], seed: int) -> float:
    """The exact mean of the worst `quarters` of four, on the route that `dqn` takes."""
    with tempfile.TemporaryDirectory() as scratch:
        zoo_core.train("dqn", routes(), steps=5000, seed=seed, out=scratch, **QUIET, **options)
        return float(ROUTES[zoo_core.load_policy(scratch)(0), :quarters].mean())
