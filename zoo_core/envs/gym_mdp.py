"""Any Gymnasium environment as an MDP; a tabular one if its `P` table can be trusted."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from gymnasium import wrappers

from zoo_core.envs.adapter import seed_spaces
from zoo_core.envs.gym_model import read_model
from zoo_core.envs.masks import refuse_renumbering
from zoo_core.envs.wrappers import Env, layers, refuse_running_statistics
from zoo_core.mdp import MDP, TabularMDP

if TYPE_CHECKING:
    from zoo_core.model import Model

Factory = Callable[..., Env]


def step_limit(env: Env) -> int | None:
    """That of its tightest `TimeLimit`."""
    timers = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min((timer._max_episode_steps for timer in timers), default=None)  # noqa: SLF001 - no public name.


class GymMDP(MDP):
    """An MDP known only through its environments."""

    def __init__(self, factory: Factory, env: Env) -> None:
        self.factory = factory
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.max_episode_steps = step_limit(env)

    def make_env(self, render_mode: str | None = None) -> Env:
        """Call the factory."""
        return self.factory(render_mode=render_mode) if render_mode else self.factory()


class TabularGymMDP(GymMDP, TabularMDP):
    """A Gymnasium environment beside the model read from it."""

    def __init__(self, factory: Factory, env: Env, model: "Model", sampled_starts: int) -> None:
        TabularMDP.__init__(self, model)
        GymMDP.__init__(self, factory, env)
        self.sampled_starts = sampled_starts


def from_environment(factory: Factory, env: Env, other: Env) -> MDP:
    """The MDP of a factory, given two environments that it made."""
    refuse_running_statistics(factory, env)
    seed_spaces(env)
    refuse_renumbering(env)
    read = read_model(env, other)
    return GymMDP(factory, env) if read is None else TabularGymMDP(factory, env, *read)
