"""What the policy under evaluation would do in each state of a log."""

from dataclasses import dataclass

import numpy as np

from zoo_core import InputError, Policy
from zoo_core.arrays import Array, Rng
from zoo_lab.offpolicy.log import Log, States

CHUNK_ROWS = 4096
UNLIKELY = 1e-9


@dataclass(frozen=True)
class Choices:
    """Parallel arrays: in this state, this action, with this probability."""

    states: Array
    actions: Array
    probabilities: Array

    @classmethod
    def of(cls, policy: Policy, states: States, rng: Rng) -> "Choices":
        """Every action, where they can be listed; otherwise one draw, which is unbiased too."""
        pieces = []
        for start in range(0, len(states.rows), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            rows = states.rows[chunk]
            masks = _allowed(policy, rows, states.masks, chunk)
            if policy.spaces.actions.sort == "discrete":
                table = policy.probabilities(rows, masks)
                at, actions = np.nonzero(table > UNLIKELY)
                pieces.append((start + at, actions, table[at, actions]))
            else:
                drawn = policy.act(rows, masks, rng)
                drawn = drawn.clip(-1, 1) if policy.spaces.actions.sort == "continuous" else drawn
                pieces.append((start + np.arange(len(rows)), drawn, np.ones(len(rows))))
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


def log_likelihoods(policy: Policy, log: Log, states: States, choices: Choices) -> Array | None:
    """log π(a|s) of each logged action; None for fixed real actions, which have no density."""
    steps, decoder = log.steps, policy.spaces.actions
    if decoder.sort == "discrete":
        listed = choices.states * decoder.n_actions + choices.actions
        wanted = states.here * decoder.n_actions + steps.actions
        at = np.searchsorted(listed, wanted).clip(max=len(listed) - 1)
        return np.where(listed[at] == wanted, np.log(choices.probabilities[at]), -np.inf)
    pieces = []
    for start in range(0, len(steps), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        rows = steps.observations[chunk]
        masks = _allowed(policy, rows, steps.masks, chunk)
        try:
            pieces.append(policy.log_likelihood(rows, steps.actions[chunk], masks))
        except InputError:
            return None
    return np.concatenate(pieces)


def _allowed(policy: Policy, rows: Array, masks: Array | None, chunk: slice) -> Array | None:
    return policy.allowed(rows) if masks is None else masks[chunk]
