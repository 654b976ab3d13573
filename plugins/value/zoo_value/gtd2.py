"""GTD2 (Sutton et al. 2009), with the traces of Maei (2011)."""

from zoo_core.arrays import Array
from zoo_core.schedules import ScheduledShare
from zoo_value.gradient import GradientPrediction
from zoo_value.linear import correction_rate_setting
from zoo_value.prediction import PredictionSettings
from zoo_value.traces import Rates, Steps, Trace, accumulate, add, correct, dot, step_at, td_error


class GTD2Settings(PredictionSettings):
    """TD's settings and a second step size."""

    correction_rate: ScheduledShare = correction_rate_setting(0.05)


def gtd2_updates(
    weights: Array, secondary: Array, trace: Trace, steps: Steps, rates: Rates
) -> None:
    """w += α ((h·φ) φ - γ (1 - λ) (h·z) φ'): the TD error moves w only by way of h."""
    for time in range(len(steps.rewards)):
        step = step_at(steps, time)
        rate, error = accumulate(trace, step, rates.alpha), td_error(weights, step)
        add(weights, rate * dot(secondary, step.here), step.here)
        correct(weights, secondary, trace, step, error, (rate, rates.beta))


class GTD2(GradientPrediction[GTD2Settings]):
    """Stable off-policy, and slower than TDC."""

    settings_class = GTD2Settings
    rule = gtd2_updates
