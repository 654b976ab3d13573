"""Greedy-GQ (Maei et al. 2010): TDC on state-action features, for the greedy policy."""

from collections.abc import Callable, Iterator

from zoo_approx import compilable, compiled
from zoo_core import OnlineSource
from zoo_core.arrays import Rng
from zoo_core.schedules import ScheduledShare
from zoo_value.acting import NORM, Choice, Learning, choose, loop_of, off_policy
from zoo_value.control import ControlSettings, LinearControl
from zoo_value.gradient import GradientEstimate
from zoo_value.linear import correction_rate_setting
from zoo_value.tdc import tdc_update
from zoo_value.traces import Rates, Step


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

    @staticmethod
    @compilable
    def learn(learning: Learning, step: Step, following: Choice) -> None:
        """Learn the values of the greedy policy."""
        (alpha, beta), norm = learning.rates, learning.numbers[NORM] or 1.0
        rates = Rates(alpha / norm, beta / norm, norm, learning.curvature)
        step = off_policy(step, following)
        tdc_update(learning.weights, learning.secondary, learning.trace, step, rates)

    def loop(self) -> Callable[..., Iterator[int]]:
        """Features in the user's units are rescaled around each update, which NumPy does."""
        if self.estimate.comparable:
            return super().loop()
        return loop_of(self._learn_in_units, compiled(choose))

    def _learn_in_units(self, learning: Learning, step: Step, following: Choice) -> None:
        self.estimate.learn(tdc_update, off_policy(step, following))
