"""TD(λ) (Sutton 1988), off-policy by per-decision importance ratios."""

from zoo_approx import compiled
from zoo_core.arrays import Array
from zoo_value.prediction import LinearPrediction, PredictionSettings
from zoo_value.traces import Steps, Trace, accumulate, add_trace, scale_trace, step_at, td_error


def td_updates(weights: Array, trace: Trace, steps: Steps, rate: float) -> None:
    """z = ρ (γλ z + φ),  w += α δ z."""
    for time in range(len(steps.rewards)):
        step = step_at(steps, time)
        safe_rate = accumulate(trace, step, rate)
        add_trace(weights, safe_rate * td_error(weights, step), trace)
        scale_trace(trace, step.discount * step.decay)


class TD(LinearPrediction[PredictionSettings]):
    """Semi-gradient TD, which can diverge off-policy."""

    settings_class = PredictionSettings
    divergence_advice = (
        "Off-policy TD with features can do this at any step size: use tdc or gtd2, which correct "
        "for it, or let the policy itself act (behaviour=none)."
    )

    def learn(self, steps: Steps) -> None:
        """One TD update for each step."""
        estimate = self.estimate
        compiled(td_updates)(estimate.weights, estimate.trace, steps, estimate.step_size)
