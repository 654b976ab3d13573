"""Watkins's Q(λ) (1989), with true online traces (van Seijen et al. 2016)."""

from zoo_value.control import Choice, ControlSettings, LinearControl, off_policy
from zoo_value.traces import Step


class QLearning(LinearControl[ControlSettings]):
    """δ = r + γ max Q(s', ·) - Q(s, a), over the allowed actions."""

    settings_class = ControlSettings

    def learn(self, step: Step, following: Choice) -> None:
        """Learn the values of the greedy policy."""
        self.estimate.learn_true_online(off_policy(step, following))
