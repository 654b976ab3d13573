"""GTD, the original gradient TD (Sutton, Szepesvári and Maei 2008), with traces."""

from zoo_core.arrays import Array
from zoo_core.schedules import ScheduledShare
from zoo_value.gradient import GradientPrediction
from zoo_value.linear import correction_rate_setting, learning_rate_setting
from zoo_value.prediction import PredictionSettings
from zoo_value.traces import (
    Rates,
    Steps,
    Trace,
    accumulate,
    add,
    add_trace,
    dot,
    dot_trace,
    scale_trace,
    step_at,
    td_error,
)


class GTDSettings(PredictionSettings):
    """TD's settings and a second step size."""

    learning_rate: ScheduledShare = learning_rate_setting(0.3)
    correction_rate: ScheduledShare = correction_rate_setting(0.003)


def gtd_updates(weights: Array, secondary: Array, trace: Trace, steps: Steps, rates: Rates) -> None:
    """GTD2's step for w, and h += β (δ z - n h): h is the mean TD update, over n = max φ·φ.

    h is `scale` times `secondary`, so that a step never visits every weight.
    """
    scale = 1.0
    for time in range(len(steps.rewards)):
        step = step_at(steps, time)
        rate, error = accumulate(trace, step, rates.alpha), td_error(weights, step)
        correction = step.discount * (1 - step.decay) * dot_trace(secondary, trace)
        add(weights, rate * scale * dot(secondary, step.here), step.here)
        add(weights, -rate * scale * correction, step.ahead)
        scale *= 1 - rates.beta * rates.norm
        if scale < 1e-100:
            secondary *= scale
            scale = 1.0
        add_trace(secondary, rates.beta * error / scale, trace)
        scale_trace(trace, step.discount * step.decay)
    secondary *= scale


class GTD(GradientPrediction[GTDSettings]):
    """Descends the norm of the expected TD update. Stable off-policy, and slow."""

    settings_class = GTDSettings
    rule = gtd_updates
