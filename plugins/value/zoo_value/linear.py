"""What linear prediction and linear control share."""

from typing import Any

import numpy as np

from zoo_approx import Features, FeatureSettings, Linear, Tabular, features_setting
from zoo_core import Range, Settings, Source, Stateful, setting
from zoo_core.arrays import Array, require_memory
from zoo_core.functions import Function, Table
from zoo_value.compiling import compiled
from zoo_value.traces import Rates, Step, Trace, true_online_update


def learning_rate_setting(default: float) -> Any:
    """The field `learning_rate` of a linear method."""
    description = "The step size α, times the largest φ·φ so far: 1 jumps to the target"
    return setting(default, description, gt=0, le=1, search=Range(0.01, 1, log=True))


def correction_rate_setting(default: float) -> Any:
    """The field `correction_rate` of a gradient method."""
    description = "The step size β of the second weights, scaled like learning_rate"
    return setting(default, description, gt=0, le=1, search=Range(0.001, 1, log=True))


class LinearSettings(Settings):
    """What every method with linear features and small steps has."""

    features: FeatureSettings = features_setting()
    learning_rate: float = learning_rate_setting(0.1)
    trace_decay: float = setting(
        0.8,
        "λ: 0 looks one step ahead, and 1 to the end of the episode",
        ge=0,
        le=1,
        search=Range(0, 0.95),
    )
    anneal: bool = setting(True, "Lower the step sizes linearly, to zero at the end of the budget")


class Estimate(Stateful):
    """Weights and a trace, with step sizes that suit any scale.

    The trace is empty between iterations, so it is not remembered.
    """

    remembers = ("weights", "helpers", "longest")
    fixed_shapes = ("weights", "helpers")

    def __init__(self, size: int, source: Source, anneal: bool) -> None:
        require_memory(64 * size, f"Weights and traces for {size:,} features")
        self.source = source
        self.anneal = anneal
        self.helpers = np.zeros(size)
        """The second weights h of the gradient methods."""
        self.trace = Trace.zero(size)
        self._expected = 0.0
        self.longest = 0.0
        """The largest φ·φ so far."""
        self.begin_with(np.zeros(size))

    def begin_with(self, weights: Array) -> None:
        """Set the weights before the first step."""
        self.weights = weights.astype(np.float64).ravel()

    def step_size(self, rate: float) -> float:
        """A setting's rate for these features, at this point of the run."""
        share = 1 - self.source.progress if self.anneal else 1.0
        return rate * share / (self.longest or 1.0)

    def step_sizes(self, rate: float, correction_rate: float) -> Rates:
        """The same for both rates of a gradient method."""
        return self.step_size(rate), self.step_size(correction_rate)

    def learn_true_online(self, step: Step, rate: float) -> None:
        """One update of true online TD(λ), at a setting's rate."""
        self._expected = compiled(true_online_update)(
            self.weights, self.trace, step, self.step_size(rate), self._expected
        )


def weights_on(features: Features, function: Function | None) -> tuple[Features, Array] | None:
    """A saved function's own features and weights, if it is linear in features like these."""
    if isinstance(function, Table) and isinstance(features, Tabular):
        return features, function.values
    if isinstance(function, Linear) and not np.any(function.bias):
        theirs = function.features
        if type(theirs) is type(features) and theirs.size == features.size:
            return theirs, function.weights
    return None
