"""Reads the action masks of an environment: from its info, its method or its observation."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from zoo_core.arrays import Array
from zoo_core.envs.wrappers import Env, layers
from zoo_core.errors import InputError
from zoo_core.spaces.masks import MASK_KEY, ObservedMasks
from zoo_core.spaces.pair import Spaces

METHOD = "action_masks()"
INFO_KEYS = (MASK_KEY, METHOD)


class _AskingForMasks(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds the method's answer to the info, with which it can come from another process."""

    def __init__(self, env: Env, method: Callable[[], Any]) -> None:
        super().__init__(env)
        self.method = method

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._with_mask(self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        return outcome if len(outcome) != 5 or outcome[2] else self._with_mask(outcome)

    def _with_mask(self, outcome: Any) -> Any:
        if not (isinstance(outcome, tuple | list) and isinstance(outcome[-1], Mapping)):
            return outcome
        return *outcome[:-1], {**outcome[-1], METHOD: self.method()}


def mask_method(env: Env) -> Callable[[], Any] | None:
    """The outermost `action_masks()`, if there are actions to choose between."""
    if isinstance(getattr(env, "action_space", None), gymnasium.spaces.Box):
        return None
    above: list[Env] = []
    for layer in layers(env):
        method: Callable[[], Any] | None = getattr(layer, "action_masks", None)
        if callable(method) and _needs_no_argument(method):
            for name in (type(each).__name__ for each in above if _renumbers(each)):
                raise InputError(
                    f"{name} changes the actions, and {METHOD} lies beneath it, so the mask is for "
                    f"other actions than the policy's. Give {name} an {METHOD} of its own."
                )
            return method
        above.append(layer)
    return None


def asking_for_masks(env: Env) -> Env:
    """The environment, in the form that `MaskReader` needs."""
    method = mask_method(env)
    return env if method is None else _AskingForMasks(env, method)


def _needs_no_argument(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    except ValueError:
        pass  # A compiled method may have no signature.
    return True


def _renumbers(layer: Env) -> bool:
    sticky = isinstance(layer, gymnasium.wrappers.StickyAction)
    return isinstance(layer, gymnasium.ActionWrapper) and not sticky


class MaskReader:
    """An action is allowed if each of the environment's masks allows it."""

    def __init__(self, spaces: Spaces) -> None:
        self._decoder = spaces.actions
        self._observed = ObservedMasks.of(spaces)
        self._keys: list[str] | None = None
        self.expected = True
        """False once the first reset has shown that there are no masks."""

    def at_reset(self, info: Mapping[str, Any], row: Array) -> Array | None:
        """The mask at the start of an episode, or None if the environment has none."""
        if self._keys is None:
            self._keys = [key for key in INFO_KEYS if info.get(key) is not None]
        mask = self.after_step(info, row, False, False)
        self.expected = mask is not None
        return mask

    def after_step(
        self, info: Mapping[str, Any], row: Array, terminated: bool, truncated: bool
    ) -> Array | None:
        """At an end, where no action follows, a mask may be missing or allow nothing."""
        if self._decoder.continuous:
            return None
        decoder, keys, mask = self._decoder, self._keys or (), None
        for key in INFO_KEYS:
            given = info.get(key)
            missing = given is None and key in keys and not terminated and not truncated
            if missing or (given is not None and key not in keys):
                where = "be in the info of" if key == MASK_KEY else "give a mask after"
                raise InputError(f"{key} must {where} every reset and every step, or of none")
            if given is not None and not terminated:
                allowed = decoder.read_mask(given, key)
                mask = allowed if mask is None else mask & allowed
        if self._observed is not None and not terminated:
            allowed = self._observed(row[None])[0]
            mask = allowed if mask is None else mask & allowed
        if mask is not None and decoder.allows_some(mask):
            return mask
        if mask is not None and not truncated:
            raise InputError(f"{MASK_KEY} allows no action")
        return np.ones(decoder.n_actions, bool) if keys or self._observed else None
