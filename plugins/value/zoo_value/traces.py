"""Sparse feature vectors and eligibility traces: what the linear update rules are written in."""

import math
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from zoo_approx import compilable
from zoo_core.arrays import Array

Vector: TypeAlias = tuple[Array, Array]
"""The positions of the active features, all different, and their values."""
NEGLIGIBLE = 1e-7
"""An entry leaves a trace once it is this share of the largest."""


class Rates(NamedTuple):
    """The step sizes of a gradient method, and what its rule may adjust them by."""

    alpha: float
    beta: float
    norm: float
    """The largest φ·φ."""
    curvature: Array
    """Recent sums of (h·z) (h·φ - γ h·φ') and of (h·φ)², which estimate h·Ah and h·Ch."""


class Step(NamedTuple):
    """One transition in features."""

    here: Vector
    ahead: Vector
    reward: float
    discount: float
    """γ, or 0 on termination."""
    decay: float
    """λ, or 0 where the trace must not reach into the next step."""
    ratio: float
    """The importance ratio ρ."""


class Steps(NamedTuple):
    """Consecutive transitions: the fields of `Step`, with a first axis for time."""

    here: Vector
    ahead: Vector
    rewards: Array
    discounts: Array
    decays: Array
    ratios: Array


class Trace(NamedTuple):
    """A vector z that lists its non-zero entries, so that a step never visits every weight."""

    entries: Array
    active: Array
    n_active: Array
    """One number, in an array so that compiled code can change it."""

    @classmethod
    def zero(cls, size: int) -> Self:
        """Before any step."""
        return cls(np.zeros(size), np.zeros(size, np.int64), np.zeros(1, np.int64))


@compilable
def step_at(steps: Steps, time: int) -> Step:
    """One of the steps."""
    return Step(
        (steps.here[0][time], steps.here[1][time]),
        (steps.ahead[0][time], steps.ahead[1][time]),
        steps.rewards[time],
        steps.discounts[time],
        steps.decays[time],
        steps.ratios[time],
    )


@compilable
def dot(weights: Array, vector: Vector) -> float:
    """w · φ."""
    positions, values = vector
    total = 0.0
    for k in range(len(positions)):
        total += weights[positions[k]] * values[k]
    return total


@compilable
def add(weights: Array, factor: float, vector: Vector) -> None:
    """w += factor φ."""
    positions, values = vector
    for k in range(len(positions)):
        weights[positions[k]] += factor * values[k]


@compilable
def squared_norm(vector: Vector) -> float:
    """φ · φ."""
    total = 0.0
    for value in vector[1]:
        total += value * value
    return total


@compilable
def td_error(weights: Array, step: Step) -> float:
    """δ = r + γ w·φ' - w·φ."""
    return step.reward + step.discount * dot(weights, step.ahead) - dot(weights, step.here)


@compilable
def add_to_trace(trace: Trace, factor: float, vector: Vector) -> None:
    """z += factor φ. Call `scale_trace` before adding again."""
    positions, values = vector
    for k in range(len(positions)):
        if trace.entries[positions[k]] == 0:
            trace.active[trace.n_active[0]] = positions[k]
            trace.n_active[0] += 1
        trace.entries[positions[k]] += factor * values[k]


@compilable
def scale_trace(trace: Trace, factor: float) -> None:
    """z *= factor."""
    entries, largest, kept = trace.entries, 0.0, 0
    for position in trace.active[: trace.n_active[0]]:
        entries[position] *= factor
        largest = max(largest, abs(entries[position]))
    for position in trace.active[: trace.n_active[0]]:
        if abs(entries[position]) > NEGLIGIBLE * largest:
            trace.active[kept] = position
            kept += 1
        else:
            entries[position] = 0.0
    trace.n_active[0] = kept


@compilable
def dot_trace(weights: Array, trace: Trace) -> float:
    """w · z."""
    total = 0.0
    for position in trace.active[: trace.n_active[0]]:
        total += weights[position] * trace.entries[position]
    return total


@compilable
def add_trace(weights: Array, factor: float, trace: Trace) -> None:
    """w += factor z."""
    for position in trace.active[: trace.n_active[0]]:
        weights[position] += factor * trace.entries[position]


@compilable
def accumulate(trace: Trace, step: Step, rate: float) -> float:
    """z = ρ (z + φ). Gives the rate, lowered where a step along z could overshoot its target."""
    add_to_trace(trace, 1.0, step.here)
    scale_trace(trace, step.ratio)
    reach = math.sqrt(dot_trace(trace.entries, trace) * squared_norm(step.here))
    return rate / max(1.0, rate * reach)


@compilable
def true_online_update(
    weights: Array, trace: Trace, step: Step, rate: float, old_value: float
) -> float:
    """True online TD(λ) (van Seijen et al. 2016), which stays stable at large rates.

    z += (1 - α z·φ) φ,  w += α (δ + Δ) z - α Δ φ,  where Δ = w·φ - `old_value`.
    Gives w·φ' from before the update: the next step's `old_value`.
    """
    value, value_ahead = dot(weights, step.here), dot(weights, step.ahead)
    drift = value - old_value if trace.n_active[0] else 0.0
    add_to_trace(trace, 1 - rate * dot(trace.entries, step.here), step.here)
    add_trace(weights, rate * (step.reward + step.discount * value_ahead - value + drift), trace)
    add(weights, -rate * drift, step.here)
    scale_trace(trace, step.discount * step.decay)
    return value_ahead


@compilable
def correct(
    weights: Array,
    secondary: Array,
    trace: Trace,
    step: Step,
    error: float,
    rates: tuple[float, float],
) -> None:
    """The half of an update that GTD2 and TDC share (Maei 2011).

    w -= α γ (1 - λ) (h·z) φ',  h += β (δ z - (h·φ) φ).
    The secondary weights h track the part of the TD error δ that the features can fit.
    """
    rate, correction_rate = rates
    correction = step.discount * (1 - step.decay) * dot_trace(secondary, trace)
    add(weights, -rate * correction, step.ahead)
    add(secondary, -correction_rate * dot(secondary, step.here), step.here)
    add_trace(secondary, correction_rate * error, trace)
    scale_trace(trace, step.discount * step.decay)
