"""Short ways to write down a tabular model and a policy for it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from zoo_core.arrays import Array, require_memory
from zoo_core.functions import Table
from zoo_core.model import Model
from zoo_core.policies import ProbabilityPolicy
from zoo_core.spaces import Spaces

BYTES_AN_OUTCOME = 120


def require_room(states: int, actions: int, outcomes: int) -> None:
    """Refuse a model too large to build."""
    what = f"A model of {states:,} states, {actions:,} actions and {outcomes:,} outcomes each"
    require_memory(states * actions * outcomes * BYTES_AN_OUTCOME, what)


def tabulate(
    next_state: ArrayLike,
    probability: ArrayLike,
    reward: ArrayLike,
    *,
    starts: ArrayLike | None = None,
    ends: ArrayLike = (),
    masks: Array | None = None,
) -> Model:
    """A model from three arrays that broadcast to `(states, actions, outcomes)`.

    Episodes begin in any of `starts`, by default anywhere, and stop on entering one of `ends`.
    """
    successors, probabilities, rewards = np.broadcast_arrays(next_state, probability, reward)
    n_states, n_actions, n_outcomes = successors.shape
    states = np.arange(n_states)
    terminal = np.isin(states, ends)
    idle = terminal[:, None, None]
    successors = np.where(idle, states[:, None, None], successors).ravel()
    initial = ~terminal if starts is None else np.isin(states, starts)
    return Model(
        n_states,
        n_actions,
        pair=np.arange(n_states * n_actions).repeat(n_outcomes),
        probability=probabilities.ravel(),
        next_state=successors,
        reward=np.where(idle, 0.0, rewards).ravel(),
        terminated=terminal[successors],
        initial=initial / initial.sum(),
        masks=masks,
    )


def matrix_features(matrix: Array) -> dict[str, Any]:
    """The setting that gives each state its row of a matrix."""
    return {"features": {"kind": "matrix", "matrix": matrix.tolist()}}


def table_policy(spaces: Spaces, probabilities: ArrayLike) -> ProbabilityPolicy:
    """A policy from the actions' probabilities: a row for each state, or one row for all."""
    shape = (spaces.observations.n_states or 0, spaces.actions.n_actions)
    table = np.broadcast_to(probabilities, shape).astype(np.float64)
    return ProbabilityPolicy(spaces, Table(spaces.observations, table))
