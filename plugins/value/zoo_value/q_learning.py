"""Watkins's Q(λ) (1989), with true online traces (van Seijen et al. 2016)."""

from zoo_approx import compilable
from zoo_value.acting import Choice, Learning, learn_true_online, off_policy
from zoo_value.control import ControlSettings, LinearControl
from zoo_value.traces import Step


class QLearning(LinearControl[ControlSettings]):
    """δ = r + γ max Q(s', ·) - Q(s, a), over the allowed actions."""

    settings_class = ControlSettings

    @staticmethod
    @compilable
    def learn(learning: Learning, step: Step, following: Choice) -> None:
        """Learn the values of the greedy policy."""
        learn_true_online(learning, off_policy(step, following))
