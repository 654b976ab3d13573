"""Ordinary environments inside Gymnasium's `SyncVectorEnv` or `AsyncVectorEnv`."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import vector

from zoo_core.envs.adapter import Adapter
from zoo_core.envs.masks import INFO_KEYS
from zoo_core.envs.wrappers import Env, layers
from zoo_core.spaces.decoder import Decoder
from zoo_core.spaces.masks import MASK_KEY

OPTIONS = ("autoreset_mode", "observation_mode", "shared_memory", "context", "daemon", "worker")


def is_gathered(env: Any) -> bool:
    """Whether it is only Gymnasium's way of stepping several ordinary environments."""
    return type(env) in (vector.SyncVectorEnv, vector.AsyncVectorEnv)


def gathered_like(env: Any, makers: Sequence[Callable[[], Env]], count: int) -> Any:
    """A new one with the same options."""
    chosen = list(itertools.islice(itertools.cycle(makers), count))
    return type(env)(chosen, **{name: getattr(env, name) for name in OPTIONS if hasattr(env, name)})


def adapted(env: Any) -> Any:
    """With each ordinary environment in it treated as a lone one would be."""
    *wrappers, inner = layers(env)
    if type(inner) is vector.SyncVectorEnv:
        inner.envs = list(map(Adapted, inner.envs))
    elif is_gathered(inner):
        inner.close()
        makers = [partial(_make_adapted, each) for each in inner.env_fns]
        made = gathered_like(inner, makers, inner.num_envs)
        if not wrappers:
            return made
        wrappers[-1].env = made
    return env


def _make_adapted(make: Callable[[], Env]) -> Env:
    return Adapted(make())


class Adapted(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`Adapter` as a wrapper. Its masks come as one flat `info["action_mask"]`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._adapter, self._decoder = Adapter(env), Decoder(env.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """It gets no options, where Gymnasium would leave it an empty dict."""
        return self._flat(*self._adapter.reset(seed=seed))

    def step(self, action: Any) -> Any:
        """No action follows a termination, so it needs no mask."""
        *outcome, info = self._adapter.step(action)
        return self._flat(*outcome, info or {}, masked=not outcome[2])

    def _flat(self, *outcome: Any, masked: bool = True) -> Any:
        *rest, info = outcome
        given = {key: info[key] for key in INFO_KEYS if info.get(key) is not None}
        info = {key: value for key, value in info.items() if key not in INFO_KEYS}
        if given and masked and self._decoder.n_actions:
            masks = [self._decoder.read_mask(mask, name) for name, mask in given.items()]
            info[MASK_KEY] = np.logical_and.reduce(masks).astype(np.int8)
        return *rest, info


class Variants(gymnasium.Env[Any, Any]):
    """Each episode is in one of several environments, by its seed."""

    def __init__(self, makers: Sequence[Callable[[], Env]]) -> None:
        self._makers, self._made = makers, {0: Adapted(makers[0]())}
        self._env = first = self._made[0]
        self.observation_space, self.action_space = first.observation_space, first.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """It is made on first use."""
        super().reset(seed=seed)
        if (at := int(self.np_random.integers(len(self._makers)))) not in self._made:
            self._made[at] = Adapted(self._makers[at]())
        self._env = self._made[at]
        return self._env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        """In this episode's."""
        return self._env.step(action)

    def close(self) -> None:
        """Close them all."""
        for each in self._made.values():
            each.close()
