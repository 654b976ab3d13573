"""Watkins's Q(λ) (1989), with true online traces (van Seijen et al. 2016)."""

from zoo_value.compiling import compiled
from zoo_value.control import Choice, ControlSettings, LinearControl, off_policy
from zoo_value.linear import learning_rate_setting, trace_decay_setting
from zoo_value.traces import Step, true_online_update


class QLearningSettings(ControlSettings):
    """Traces are cut at every exploring action."""

    learning_rate: float = learning_rate_setting(0.3)
    trace_decay: float = trace_decay_setting(0.8)


class QLearning(LinearControl[QLearningSettings]):
    """δ = r + γ max Q(s', ·) - Q(s, a), over the allowed actions."""

    settings_class = QLearningSettings
    expected = 0.0

    def learn(self, step: Step, following: Choice) -> None:
        """Learn the values of the greedy policy."""
        estimate = self.estimate
        rate = estimate.step_size(self.settings.learning_rate)
        self.expected = compiled(true_online_update)(
            estimate.weights, estimate.trace, off_policy(step, following), rate, self.expected
        )
