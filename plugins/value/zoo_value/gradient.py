"""What keeps the gradient methods stable off-policy, whatever the ratios and the features."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from zoo_approx import Features, compiled
from zoo_core import DatasetSource, OnlineSource
from zoo_core.arrays import Array, Rng
from zoo_core.storage import added
from zoo_value.linear import Estimate
from zoo_value.prediction import LinearPrediction, PredictionSettingsT
from zoo_value.traces import Rates, Step, Steps

OUTGROWN = 4.0
"""What a weight has learned is scaled down once its feature is this many times larger."""


class GradientEstimate(Estimate):
    """Also the statistics that scale the two step sizes."""

    remembers = ("curvature", "ratio_sums", "columns", "scaled_norm")
    migrations: ClassVar = {
        "stable": added(
            curvature=np.zeros(2), ratio_sums=np.zeros(2), columns=None, scaled_norm=0.0
        )
    }

    def __init__(self, weights: Array, features: Features) -> None:
        super().__init__(len(weights))
        self.weights, self.comparable = weights, features.comparable
        self.ratio_sums = np.zeros(2)
        """Σ ρ², and the number of steps."""
        self.columns: Array | None = None
        """For features in the user's units: each one's largest size, that size when its weight
        was last scaled down, and its weight before it was first seen."""
        self.scaled_norm = 0.0
        """The largest φ·φ, with each feature in units of its largest size."""

    @property
    def norm(self) -> float:
        """The largest φ·φ, as the rule sees the features."""
        return (self.max_squared_norm if self.comparable else self.scaled_norm) or 1.0

    def learn(self, rule: Callable[..., None], steps: Step | Steps) -> None:
        """Apply a rule. Both rates are divided by φ·φ and by the mean ρ², as its noise grows so."""
        units = None
        if not self.comparable:
            units = self._units(steps)
            here, ahead = ((at, values / units[at]) for at, values in (steps.here, steps.ahead))
            steps = steps._replace(here=here, ahead=ahead)
            self.scaled_norm = max(self.scaled_norm, largest_norm(steps))
            self.weights *= units
            self.secondary *= units
        total, count = self.ratio_sums.tolist()
        scale = self.norm * max(total / (count or 1), 1.0)
        rates = Rates(self.rates[0] / scale, self.rates[1] / scale, self.norm, self.curvature)
        compiled(rule)(self.weights, self.secondary, self.trace, steps, rates)
        if units is not None:
            self.weights /= units
            self.secondary /= units

    def _units(self, steps: Step | Steps) -> Array:
        """The largest size of each feature so far, or 1."""
        if self.columns is None:
            self.columns = np.array([*np.zeros((2, len(self.weights))), self.weights])
        largest, anchors, first = self.columns
        for at, values in (steps.here, steps.ahead):
            np.maximum.at(largest, at.ravel(), abs(values).ravel())
        if (grown := largest > OUTGROWN * anchors).any():
            # A weight that was fitted to tiny values would make large ones explode.
            share = anchors[grown] / largest[grown]
            self.weights[grown] = first[grown] + share * (self.weights[grown] - first[grown])
            self.secondary[grown] *= share
            anchors[grown], self.scaled_norm = largest[grown], 0.0
        return np.where(largest > 0, largest, 1.0)


def largest_norm(steps: Step | Steps) -> float:
    """Of φ·φ at either end, since the correction steps along φ'."""
    return max(float((values**2).sum(axis=-1).max()) for _, values in (steps.here, steps.ahead))


class GradientPrediction(LinearPrediction[PredictionSettingsT]):
    """Learns by a `rule` of the weights, the secondary weights, the trace, steps and rates."""

    rule: ClassVar[Callable[..., None]]
    estimate: GradientEstimate

    def __init__(
        self, settings: PredictionSettingsT, source: OnlineSource | DatasetSource, rng: Rng
    ) -> None:
        super().__init__(settings, source, rng)
        self.estimate = GradientEstimate(self.estimate.weights, self.features)

    def learn(self, steps: Steps) -> None:
        """λ is lowered to 1 / (γ ρ) where a trace would grow, so that its variance is finite."""
        estimate = self.estimate
        estimate.ratio_sums += (steps.ratios**2).sum(), len(steps.ratios)
        estimate.max_squared_norm = max(estimate.max_squared_norm, largest_norm(steps))
        growth = steps.discounts * steps.decays * steps.ratios
        decays = steps.decays / np.maximum(growth, 1.0)
        estimate.learn(type(self).rule, steps._replace(decays=decays))
