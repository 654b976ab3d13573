"""Greedy-GQ (Maei et al. 2010): TDC on state-action features, for the greedy policy."""

from zoo_core import OnlineSource
from zoo_core.arrays import Rng
from zoo_core.schedules import ScheduledShare
from zoo_value.control import Choice, ControlSettings, LinearControl, off_policy
from zoo_value.gradient import GradientEstimate
from zoo_value.linear import correction_rate_setting
from zoo_value.tdc import tdc_update
from zoo_value.traces import Step


class GQSettings(ControlSettings):
    """Q-learning's settings and a second step size."""

    correction_rate: ScheduledShare = correction_rate_setting(0.01)


class GQ(LinearControl[GQSettings]):
    """Q-learning's step, corrected so that it descends the projected Bellman error."""

    settings_class = GQSettings
    divergence_advice = "Try a smaller learning_rate, and a correction_rate above it."
    estimate: GradientEstimate

    def __init__(self, settings: GQSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.estimate = GradientEstimate(self.estimate.weights, self.pairs.features)

    def learn(self, step: Step, following: Choice) -> None:
        """Learn the values of the greedy policy."""
        self.estimate.learn(tdc_update, off_policy(step, following))
