"""What Q is fitted on, and its simplest form: a table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from zoo_core.arrays import Array
from zoo_lab.offpolicy.behaviour import MOST_RATIO, Behaviour
from zoo_lab.offpolicy.log import Choices

RIDGE = 1e-2


@dataclass(frozen=True)
class Design:
    """Features, dense or sparse. A table's column 0 is for what the log has too little of."""

    taken: Any
    """φ(s, a) of each step."""
    chosen: Any
    """The policy's mean φ(s, ·) in each state."""
    stopped: Any
    """`chosen` with the clocks put back by a step, if any matter."""
    weights: Array
    numbers: Array
    """The row of `chosen` for each state of the log."""

    def logged(self) -> "Design":
        """For the logged policy, whatever that was: the state alone, with every step alike."""
        count, chosen = len(self.weights), self.chosen
        if sparse.issparse(chosen):
            chosen = sparse.eye_array(chosen.shape[0], chosen.shape[0] + 1, k=1, format="csr")
        taken = chosen[self.numbers[:count]] if sparse.issparse(chosen) else chosen[:count]
        return replace(self, taken=taken, chosen=chosen, weights=np.ones(count))


def table(behaviour: Behaviour, choices: Choices) -> Design:
    """A cell for each state and action. Within one, logged propensities undo an unlogged cause."""
    columns, log = behaviour.columns, behaviour.log
    states, size = columns.states, len(columns.logged_actions) + 1
    known, cells = np.unique(states.numbers[log.here] * size + columns.actions + 1, False, True)
    wanted = choices.states * size + behaviour.numbers(choices.actions) + 1
    found = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    places = (choices.states, np.where(known[found] == wanted, found + 1, 0))
    chosen = sparse.csr_array((choices.probabilities, places), (len(states.rows), len(known) + 1))
    entries = (np.ones(len(cells)), cells + 1, np.arange(len(cells) + 1))
    assert behaviour.propensities is not None
    weights = 1 / behaviour.propensities.clip(min=1 / MOST_RATIO)
    return Design(sparse.csr_array(entries), chosen, None, weights, states.numbers)


def ridge(size: int) -> Array:
    """A trace of shrinkage for all but the intercept, since features may repeat."""
    return np.diag(np.where(np.arange(size) > 0, RIDGE, 1e-12))
