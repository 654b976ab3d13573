"""Propensities that the user states for the whole log: a number, or `uniform`."""

import contextlib
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from zoo_core import InputError, Transitions
from zoo_core.arrays import Array
from zoo_core.spaces import Decoder
from zoo_data.encoding import volume
from zoo_data.masks import action_labels

UNIFORM = "uniform"
TOLERANCE, DEVIATIONS = 0.1, 5
"""An action's count contradicts the propensities if it is off by this share, and beyond chance."""


def is_stated(text: str) -> bool:
    """Whether this is `uniform` or a number such as `0.25` or `1/3`."""
    return text.lower() == UNIFORM or _number(text) is not None


def stated(text: str, steps: Transitions, decoder: Decoder) -> Array:
    """The propensity of each step, as a density over learner actions if they are real."""
    if (number := _number(text)) is not None:
        if not 0 < number <= (math.inf if len(decoder.amount_columns) else 1):
            raise InputError(f"--propensity {text} cannot be the probability of a logged action.")
        return np.full(len(steps), number * volume(decoder))
    if decoder.sort == "mixed":
        halves = zip(decoder.split(steps.actions), (decoder.choices, decoder.amounts), strict=True)
        return np.asarray(
            np.prod([stated(text, replace(steps, actions=a), d) for a, d in halves], 0)
        )
    if decoder.sort == "unbounded":
        raise InputError("Unbounded actions cannot be uniform. Give --propensity a column.")
    if decoder.continuous:
        # A policy's bounds may be narrower than those of the log.
        widths = np.maximum(steps.actions.max(axis=0), 1) - np.minimum(
            steps.actions.min(axis=0), -1
        )
        return np.full(len(steps), 1 / np.prod(widths[decoder.radius > 0], dtype=np.float64))
    if steps.masks is None:
        return np.full(len(steps), 1 / math.prod(decoder.sizes))
    return np.asarray(1 / np.prod([steps.masks[:, at].sum(axis=1) for at in decoder.blocks], 0))


def contradiction(text: str, steps: Transitions, decoder: Decoder) -> list[str]:
    """A remark if some action was taken far more or less often than the propensities say."""
    if decoder.sort != "discrete" or steps.propensities is None:
        return []
    taken = np.bincount(steps.actions, minlength=decoder.n_actions)
    total = steps.propensities.sum()
    expected = (
        np.full(len(taken), total) if steps.masks is None else steps.propensities @ steps.masks
    )
    # With a number, an action that was never taken may never have been offered.
    gaps = abs(taken - expected) * (taken > 0 if text.lower() != UNIFORM else 1)
    excess = gaps - np.maximum(TOLERANCE * expected, DEVIATIONS * np.sqrt(expected))
    at = int(excess.argmax())
    remark = (
        f"--propensity {text} does not fit this log: it would take {action_labels(decoder)[at]} "
        f"about {expected[at]:,.0f} times, not {taken[at]:,}. Name a column, or give "
        "--propensity '' to have them estimated."
    )
    return [remark] if excess[at] > 0 else []


def _number(text: str) -> float | None:
    with contextlib.suppress(ValueError, ArithmeticError):
        return float(Fraction(text)) if "/" in text else float(text)
    return None
