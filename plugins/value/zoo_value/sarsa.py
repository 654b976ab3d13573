"""Sarsa (Rummery and Niranjan 1994), with true online traces (van Seijen et al. 2016)."""

from zoo_value.compiling import compiled
from zoo_value.control import Choice, ControlSettings, LinearControl
from zoo_value.linear import learning_rate_setting, trace_decay_setting
from zoo_value.traces import Step, true_online_update


class SarsaSettings(ControlSettings):
    """Long traces suit an on-policy method."""

    learning_rate: float = learning_rate_setting(0.3)
    trace_decay: float = trace_decay_setting(0.8)


class Sarsa(LinearControl[SarsaSettings]):
    """δ = r + γ Q(s', a') - Q(s, a), for the action a' that is taken next."""

    settings_class = SarsaSettings
    expected = 0.0

    def learn(self, step: Step, following: Choice) -> None:
        """Learn the values of the exploring policy itself."""
        estimate = self.estimate
        rate = estimate.step_size(self.settings.learning_rate)
        self.expected = compiled(true_online_update)(
            estimate.weights, estimate.trace, step, rate, self.expected
        )
