"""Sarsa (Rummery and Niranjan 1994), with true online traces (van Seijen et al. 2016)."""

from zoo_approx import compilable
from zoo_value.acting import Choice, Learning, learn_true_online
from zoo_value.control import ControlSettings, LinearControl
from zoo_value.traces import Step


class Sarsa(LinearControl[ControlSettings]):
    """δ = r + γ Q(s', a') - Q(s, a), for the action a' that is taken next."""

    settings_class = ControlSettings

    @staticmethod
    @compilable
    def learn(learning: Learning, step: Step, following: Choice) -> None:
        """Learn the values of the exploring policy itself."""
        learn_true_online(learning, step)
