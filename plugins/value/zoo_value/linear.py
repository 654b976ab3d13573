"""What linear prediction and linear control share."""

from typing import Any, ClassVar

import numpy as np

from zoo_approx import Features, FeatureSettings, Linear, Tabular, features_setting
from zoo_core import Learner, Range, Settings, Stateful, setting
from zoo_core.arrays import Array, require_memory
from zoo_core.functions import Function, Table
from zoo_core.schedules import ScheduledShare
from zoo_core.storage import renamed
from zoo_value.traces import Trace


def learning_rate_setting(default: float) -> Any:
    """The field `learning_rate` of a linear method."""
    description = "The step size α, times the largest φ·φ so far: 1 jumps to the target"
    return setting(default, description, search=Range(0.01, 1, log=True))


def correction_rate_setting(default: float) -> Any:
    """The field `correction_rate` of a gradient method."""
    description = "The step size β of the secondary weights, scaled like learning_rate"
    return setting(default, description, search=Range(0.001, 1, log=True))


class LinearSettings(Settings):
    """What every method with linear features and small steps has."""

    features: FeatureSettings = features_setting()
    learning_rate: ScheduledShare = learning_rate_setting(0.1)
    trace_decay: float = setting(
        0.8,
        "λ: 0 looks one step ahead, and 1 to the end of the episode",
        ge=0,
        le=1,
        search=Range(0, 0.95),
    )
    anneal: bool = setting(True, "Lower a step size that has no schedule linearly, to zero")


class Estimate(Stateful):
    """Weights and a trace, with step sizes that suit any scale.

    The trace is empty between iterations, so it is not remembered.
    """

    remembers: ClassVar[tuple[str, ...]] = ("weights", "secondary", "max_squared_norm")
    migrations: ClassVar = {"names": renamed(helpers="secondary", longest="max_squared_norm")}
    fixed_shapes = ("weights", "secondary")

    def __init__(self, size: int) -> None:
        require_memory(64 * size, f"Weights and traces for {size:,} features")
        self.weights = np.zeros(size)
        self.secondary = np.zeros(size)
        """The secondary weights h of the gradient methods."""
        self.trace = Trace.zero(size)
        self.max_squared_norm = 0.0
        """The largest φ·φ so far."""
        self.rates = (0.0, 0.0)
        """`learning_rate` and any `correction_rate`, in this iteration."""
        self.curvature = np.zeros(2)
        """As in `Rates`, for the gradient methods."""

    def take_rates(self, learner: Learner[Any, Any]) -> None:
        """Those that hold at this point of the run."""
        corrects = hasattr(learner.settings, "correction_rate")
        self.rates = (
            learner.scheduled("learning_rate", "linear"),
            learner.scheduled("correction_rate", "linear") if corrects else 0.0,
        )

    @property
    def step_size(self) -> float:
        """α, for these features."""
        return self.rates[0] / (self.max_squared_norm or 1.0)


def weights_on(features: Features, function: Function | None) -> tuple[Features, Array] | None:
    """A saved function's own features and weights, if it is linear in features like these."""
    if isinstance(function, Table) and isinstance(features, Tabular):
        return features, function.values.astype(np.float64)
    if isinstance(function, Linear) and not np.any(function.bias):
        theirs = function.features
        if type(theirs) is type(features) and theirs.size == features.size:
            return theirs, function.weights.astype(np.float64)
    return None
