"""Sarsa (Rummery and Niranjan 1994), with true online traces (van Seijen et al. 2016)."""

from zoo_value.compiling import compiled
from zoo_value.control import Choice, ControlSettings, LinearControl
from zoo_value.traces import Step, true_online_update


class Sarsa(LinearControl[ControlSettings]):
    """δ = r + γ Q(s', a') - Q(s, a), for the action a' that is taken next."""

    settings_class = ControlSettings
    expected = 0.0

    def learn(self, step: Step, following: Choice) -> None:
        """Learn the values of the exploring policy itself."""
        estimate = self.estimate
        rate = estimate.step_size(self.settings.learning_rate)
        self.expected = compiled(true_online_update)(
            estimate.weights, estimate.trace, step, rate, self.expected
        )
