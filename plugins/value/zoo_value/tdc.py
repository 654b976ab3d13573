"""TD with gradient correction (Sutton et al. 2009); with λ, GTD(λ) of Maei (2011)."""

from zoo_core.arrays import Array
from zoo_core.schedules import ScheduledShare
from zoo_value.compiling import compilable
from zoo_value.linear import correction_rate_setting
from zoo_value.prediction import LinearPrediction, PredictionSettings
from zoo_value.traces import (
    Rates,
    Step,
    Steps,
    Trace,
    accumulate,
    add_trace,
    correct,
    step_at,
    td_error,
)


class TDCSettings(PredictionSettings):
    """TD's settings and a second step size."""

    correction_rate: ScheduledShare = correction_rate_setting(0.02)


@compilable
def tdc_update(weights: Array, secondary: Array, trace: Trace, step: Step, rates: Rates) -> None:
    """w += α (δ z - γ (1 - λ) (h·z) φ'): TD's step, and a correction that vanishes with h."""
    rate, error = accumulate(trace, step, rates[0]), td_error(weights, step)
    add_trace(weights, rate * error, trace)
    correct(weights, secondary, trace, step, error, (rate, rates[1]))


def tdc_updates(weights: Array, secondary: Array, trace: Trace, steps: Steps, rates: Rates) -> None:
    """A TDC update for each step."""
    for time in range(len(steps.rewards)):
        tdc_update(weights, secondary, trace, step_at(steps, time), rates)


class TDC(LinearPrediction[TDCSettings]):
    """Stable off-policy, and nearly as quick as TD."""

    settings_class = TDCSettings

    def learn(self, steps: Steps) -> None:
        """One TDC update for each step."""
        self.estimate.learn_by_gradient(tdc_updates, steps)
