"""A Gymnasium `VectorEnv`, or a function that makes one, as an MDP."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import vector as vector_wrappers

from zoo_core.envs.gathered import Variants, adapted, gathered_like, is_gathered
from zoo_core.envs.global_generators import Streams
from zoo_core.envs.gym_mdp import step_limit
from zoo_core.envs.masks import refuse_renumbering
from zoo_core.envs.vector_adapter import VectorAdapter, autoreset_mode
from zoo_core.envs.vector_masks import refuse_hidden_masks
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
    """A `resizable` factory takes the number of environments. They are `alike` if known to be."""

    def __init__(
        self, factory: Callable[..., Any], env: Any, resizable: bool, alike: bool = False
    ) -> None:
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
        self._makers: list[Callable[[], Env]] = list(env.env_fns) if is_gathered(env) else []
        alike = alike or (self.is_loop and len(set(map(id, env.unwrapped.env_fns))) == 1)
        self.population = None if resizable and (alike or not self.is_sized) else self.num_envs
        """The size that evaluation keeps, since each environment may be another store or level."""
        refuse_hidden_masks(env)
        found = [each for each in layers(env) if isinstance(each, NORMALISERS)]
        if found := [each for each in found if each.update_running_mean]:
            raise running_statistics(found)
        if self.is_loop:
            with contextlib.closing(env.unwrapped.env_fns[0]()) as one:
                refuse_running_statistics(env.unwrapped.env_fns[0], one)
                refuse_renumbering(one)
                self.max_episode_steps = step_limit(one)
        else:
            stated = getattr(env.unwrapped, "max_episode_steps", None)
            self.max_episode_steps = stated if type(stated) is int and stated > 0 else None

    def make_vector_env(self, count: int, **options: Any) -> Any:
        """A new one, with `count` environments if it is resizable."""
        env = self.factory(**({SIZE: count} if self.resizable else {}), **options)
        if env.num_envs != count:
            env.close()
            raise InputError(f"it has {env.num_envs} environments, where {SIZE} is {count}")
        return adapted(env)

    def make_env(self, render_mode: str | None = None) -> Env:
        """One environment at a time: any of them, anew for each episode."""
        if self._makers and not render_mode:
            return Variants(self._makers) if self.population else self._makers[0]()
        options = {"render_mode": render_mode} if render_mode else {}
        return OneOf(self.make_vector_env(self.population or 1, **options), self)


class OneOf(gymnasium.Env[Any, Any]):
    """Each episode is in one environment of a `VectorEnv`, by its seed."""

    def __init__(self, env: Any, mdp: MDP) -> None:
        self.observation_space, self.action_space = mdp.observation_space, mdp.action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self._spaces, self._at = mdp.spaces, 0
        self._envs = VectorAdapter(env, mdp.spaces, Streams(0, active=False), [])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset them all."""
        super().reset(seed=seed)
        with _causes():
            self._envs.reset(int(self.np_random.integers(2**31)) if seed is None else seed)
        at = self._at = int(self.np_random.integers(self._envs.count))
        return self._spaces.observations.decode(self._envs.rows[at]), _info(
            {}, self._envs.masks, at
        )

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The others take any allowed action."""
        at, actions = self._at, self._envs.idle_actions()
        actions[at : at + 1] = self._spaces.actions.encode([action])
        with _causes():
            outcome = self._envs.step(actions)
        ends = bool(outcome.terminated[at]), bool(outcome.truncated[at])
        observation = self._spaces.observations.decode(outcome.successors[at])
        return (
            observation,
            float(outcome.rewards[at]),
            *ends,
            _info(outcome.info, outcome.masks, at),
        )

    def render(self) -> Any:
        """Its picture."""
        return self._envs.env.render()[self._at]

    def close(self) -> None:
        """Close them all."""
        self._envs.env.close()


def _info(info: Mapping[str, Any], masks: Any, at: int) -> dict[str, Any]:
    own = {
        key: values[at]
        for key, values in info.items()
        if getattr(values, "ndim", 0) == 1 and at < len(values) and str(key)[:1] != "_"
        if f"_{key}" not in info or info[f"_{key}"][at]
    }
    return own | ({} if masks is None else {MASK_KEY: masks[at].astype(np.int8)})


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
        return lambda num_envs=env.num_envs: gathered_like(env, env.env_fns, num_envs)

    def factory() -> Any:
        inner = env.unwrapped
        made = {}
        if is_gathered(inner):
            made[id(inner)] = gathered_like(inner, inner.env_fns, inner.num_envs)
        try:
            return copy.deepcopy(env, made)
        except Exception as error:
            raise InputError(
                f"This {type(inner).__name__} cannot be copied ({error}), and learning and "
                "evaluation each need their own. Give a function that makes it."
            ) from error

    return factory
