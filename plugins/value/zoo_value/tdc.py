"""TD with gradient correction (Sutton et al. 2009); with λ, GTD(λ) of Maei (2011)."""

from zoo_approx import compilable
from zoo_core.arrays import Array
from zoo_core.schedules import ScheduledShare
from zoo_value.gradient import GradientPrediction
from zoo_value.linear import correction_rate_setting
from zoo_value.prediction import PredictionSettings
from zoo_value.traces import (
    Rates,
    Step,
    Steps,
    Trace,
    accumulate,
    add_trace,
    correct,
    dot,
    dot_trace,
    step_at,
    td_error,
)

MARGIN = 3.0
"""How many times larger β / α is kept than stability needs."""
CURVATURE_STEPS = 10_000
"""How far back the curvature is estimated."""


class TDCSettings(PredictionSettings):
    """TD's settings and a second step size."""

    correction_rate: ScheduledShare = correction_rate_setting(0.05)


@compilable
def stable_rates(
    secondary: Array, trace: Trace, step: Step, rate: float, rates: Rates
) -> tuple[float, float]:
    """α and β, with β raised as far as α, and then α lowered, where TD itself is unstable.

    With A = E[z (φ - γ φ')ᵀ] and C = E[φ φᵀ], TDC loses energy while β / α > -h·Ah / h·Ch.
    No fixed ratio ensures that. On-policy h·Ah is positive, and the rates stay as given.
    """
    sums, here = rates.curvature, dot(secondary, step.here)
    change = here - step.discount * dot(secondary, step.ahead)
    sums[0] += dot_trace(secondary, trace) * change - sums[0] / CURVATURE_STEPS
    sums[1] += here * here - sums[1] / CURVATURE_STEPS
    if not sums[0] < 0 < sums[1]:
        return rate, rates.beta
    needed = -MARGIN * sums[0] / sums[1]
    correction_rate = max(rates.beta, min(needed, 1.0) * rates.alpha)
    return min(rate, correction_rate / needed), correction_rate


@compilable
def tdc_update(weights: Array, secondary: Array, trace: Trace, step: Step, rates: Rates) -> None:
    """w += α (δ z - γ (1 - λ) (h·z) φ'): TD's step, and a correction that vanishes with h."""
    rate, error = accumulate(trace, step, rates.alpha), td_error(weights, step)
    rate, correction_rate = stable_rates(secondary, trace, step, rate, rates)
    add_trace(weights, rate * error, trace)
    correct(weights, secondary, trace, step, error, (rate, correction_rate))


def tdc_updates(weights: Array, secondary: Array, trace: Trace, steps: Steps, rates: Rates) -> None:
    """A TDC update for each step."""
    for time in range(len(steps.rewards)):
        tdc_update(weights, secondary, trace, step_at(steps, time), rates)


class TDC(GradientPrediction[TDCSettings]):
    """Stable off-policy, and nearly as quick as TD."""

    settings_class = TDCSettings
    rule = tdc_updates
