"""Watkins's Q(λ) (1989), with true online traces (van Seijen et al. 2016)."""

from zoo_value.compiling import compiled
from zoo_value.control import Choice, ControlSettings, LinearControl, off_policy
from zoo_value.traces import Step, true_online_update


class QLearning(LinearControl[ControlSettings]):
    """δ = r + γ max Q(s', ·) - Q(s, a), over the allowed actions."""

    settings_class = ControlSettings
    expected = 0.0

    def learn(self, step: Step, following: Choice) -> None:
        """Learn the values of the greedy policy."""
        estimate = self.estimate
        rate = estimate.step_size(self.settings.learning_rate)
        self.expected = compiled(true_online_update)(
            estimate.weights, estimate.trace, off_policy(step, following), rate, self.expected
        )
