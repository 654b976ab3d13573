"""A Gymnasium `VectorEnv`, or a function that makes one, as an MDP."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import vector as vector_wrappers

from zoo_core.envs.global_generators import Streams
from zoo_core.envs.gym_mdp import step_limit
from zoo_core.envs.vector_adapter import VectorAdapter, autoreset_mode, is_gathered
from zoo_core.envs.wrappers import Env, layers, refuse_running_statistics, running_statistics
from zoo_core.errors import EnvironmentFault, InputError
from zoo_core.mdp import MDP
from zoo_core.spaces.masks import MASK_KEY

SIZE = "num_envs"
NORMALISERS = (vector_wrappers.NormalizeObservation, vector_wrappers.NormalizeReward)
UNDECLARED = (
    'The VectorEnv has no metadata["autoreset_mode"], so it was taken to reset in the step after '
    "an episode's end, as Gymnasium's default is. If it resets in the same step, declare that."
)


class VectorMDP(MDP):
    """With a `resizable` factory, each use takes the number of environments that suits it."""

    def __init__(self, factory: Callable[..., Any], env: Any, resizable: bool) -> None:
        self.factory, self.resizable = factory, resizable
        self.num_envs = int(env.num_envs)
        """As it was given."""
        self.is_sized = self.num_envs > 1 or not resizable
        """Whether that number is the user's choice, and not left to the learner."""
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        autoreset_mode(env)
        self.notes = [] if "autoreset_mode" in env.metadata else [UNDECLARED]
        self.is_loop = is_gathered(env.unwrapped)
        """Whether it only gathers ordinary environments, so that each one costs as much."""
        self._single: Callable[[], Env] | None = env.env_fns[0] if is_gathered(env) else None
        found = [each for each in layers(env) if isinstance(each, NORMALISERS)]
        if found := [each for each in found if each.update_running_mean]:
            raise running_statistics(found)
        if self.is_loop:
            with contextlib.closing(env.unwrapped.env_fns[0]()) as one:
                refuse_running_statistics(env.unwrapped.env_fns[0], one)
                self.max_episode_steps = step_limit(one)
        else:
            stated = getattr(env.unwrapped, "max_episode_steps", None)
            self.max_episode_steps = stated if type(stated) is int and stated > 0 else None

    def make_vector_env(self, count: int, **options: Any) -> Any:
        """A new one, with `count` environments if it is resizable."""
        env = self.factory(**({SIZE: count} if self.resizable else {}), **options)
        if env.num_envs < count:
            env.close()
            raise InputError(f"it has {env.num_envs} environments, where {SIZE} is {count}")
        return env

    def make_env(self, render_mode: str | None = None) -> Env:
        """Its first environment alone."""
        if self._single is not None and not render_mode:
            return self._single()
        options = {"render_mode": render_mode} if render_mode else {}
        return First(self.make_vector_env(1, **options), self)


class First(gymnasium.Env[Any, Any]):
    """The first environment of a `VectorEnv`."""

    def __init__(self, env: Any, mdp: MDP) -> None:
        self.observation_space, self.action_space = mdp.observation_space, mdp.action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self._spaces = mdp.spaces
        self._envs = VectorAdapter(env, mdp.spaces, Streams(0, active=False), [])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset them all."""
        super().reset(seed=seed)
        with _causes():
            self._envs.reset(int(self.np_random.integers(2**31)) if seed is None else seed)
        return self._spaces.observations.decode(self._envs.rows[0]), _info({}, self._envs.masks)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The others take any allowed action."""
        actions = self._envs.idle_actions()
        actions[:1] = self._spaces.actions.encode([action])
        with _causes():
            outcome = self._envs.step(actions)
        ends = bool(outcome.terminated[0]), bool(outcome.truncated[0])
        observation = self._spaces.observations.decode(outcome.successors[0])
        return observation, float(outcome.rewards[0]), *ends, _info(outcome.info, outcome.masks)

    def render(self) -> Any:
        """Its picture."""
        return self._envs.env.render()[0]

    def close(self) -> None:
        """Close them all."""
        self._envs.env.close()


def _info(info: Mapping[str, Any], masks: Any) -> dict[str, Any]:
    own = {
        key: values[0]
        for key, values in info.items()
        if np.ndim(values) == 1 and str(key)[:1] != "_" and info.get(f"_{key}", [True])[0]
    }
    return own | ({} if masks is None else {MASK_KEY: masks[0].astype(np.int8)})


@contextlib.contextmanager
def _causes() -> Any:
    """Whoever steps one environment says where it failed."""
    try:
        yield
    except EnvironmentFault as fault:
        raise fault.__cause__ or fault from None


def copies_of(env: Any) -> Callable[..., Any]:
    """A factory for a `VectorEnv` that was given itself: learning and evaluation each need one."""
    if is_gathered(env):
        return lambda num_envs=env.num_envs: _gathered_like(env, num_envs)

    def factory() -> Any:
        inner = env.unwrapped
        made = {id(inner): _gathered_like(inner, inner.num_envs)} if is_gathered(inner) else {}
        try:
            return copy.deepcopy(env, made)
        except Exception as error:
            raise InputError(
                f"This {type(inner).__name__} cannot be copied ({error}), and learning and "
                "evaluation each need their own. Give a function that makes it."
            ) from error

    return factory


def _gathered_like(env: Any, count: int) -> Any:
    makers = list(itertools.islice(itertools.cycle(env.env_fns), count))
    names = ("autoreset_mode", "observation_mode", "shared_memory", "context", "daemon", "worker")
    return type(env)(makers, **{name: getattr(env, name) for name in names if hasattr(env, name)})
