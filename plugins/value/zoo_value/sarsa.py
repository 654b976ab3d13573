"""Sarsa (Rummery and Niranjan 1994), with true online traces (van Seijen et al. 2016)."""

from zoo_value.control import Choice, ControlSettings, LinearControl
from zoo_value.traces import Step


class Sarsa(LinearControl[ControlSettings]):
    """δ = r + γ Q(s', a') - Q(s, a), for the action a' that is taken next."""

    settings_class = ControlSettings

    def learn(self, step: Step, following: Choice) -> None:
        """Learn the values of the exploring policy itself."""
        self.estimate.learn_true_online(step)
